"""Two rounds of what `make soak` plays many of."""

import pytest

from api.v1alpha1 import BundleSpec
from hack.storm import fleet, moves, rig, rounds

SEED = 0


@pytest.mark.timeout(1200)
def test_random_edits_and_faults_break_no_rule(tmp_path):
    with rig.started(tmp_path) as running:
        result = rounds.play(running, SEED)
        assert not result.breaches, str(result)
        assert running.weather.faults["traps"]
        kills = running.replicas.upsets["kills"]
        result = rounds.play(running, SEED + 1, kills=1)
        assert not result.breaches, str(result)
        assert running.replicas.upsets["kills"] > kills + 1


def test_every_field_of_the_spec_is_edited():
    brought_along = {"sourceRef", "clusterSelectors"}
    fields = {field.alias for field in BundleSpec.model_fields.values()}
    assert fields == {*moves.SPEC, *fleet.SPEC, *brought_along}
