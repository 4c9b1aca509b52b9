import pytest

from api.v1alpha1 import BundleStatus, ClusterStatus, HeldInstance, Hold, Result, names
from controller.errors import UserError
from controller.inspection.verdict import last_good_before
from controller.steering import rollback
from controller.web.modules import placements
from tests.reconcile.revisions import bundle, config_map, entry_for, revision

A, B, OLD = (
    entry_for(revision(main=[config_map(name)]), result=Result.SUCCEEDED) for name in "abo"
)
REJECTED = B.model_copy(update={"rejected": True})


def fleet(annotations=None, **clusters):
    listed = [{"name": name, "kubeConfig": {"secretRef": {"name": name}}} for name in clusters]
    status = BundleStatus(clusters=[ClusterStatus(name=n, **more) for n, more in clusters.items()])
    return bundle(annotations, status, clusters=listed)


def hold(**fields):
    return Hold(id=A.id, trigger="Annotation", inputs="i", rejected=B.id, message="", **fields)


def asked(patch):
    return patch["metadata"]["annotations"][names.ROLLBACK_TO]


def test_rollback_is_shown_for_a_cluster_on_which_it_changes_something():
    subject = fleet(staging={"history": [A]}, production={"history": [B, A]})
    assert rollback.state_with(subject, rollback.choose(subject, A.id)).name == "production"


def test_default_is_no_revision_that_was_rolled_back_from():
    subject = bundle(status=BundleStatus(history=[A, REJECTED, OLD]))
    assert rollback.choose(subject, None) == OLD
    assert rollback.choose(subject, B.id) == REJECTED
    assert last_good_before([A, REJECTED], REJECTED) == A
    assert last_good_before([OLD, REJECTED, A], REJECTED) == A


def test_one_instance_is_not_rolled_back_out_of_a_pin_on_the_whole():
    status = BundleStatus(history=[A, OLD], hold=hold(pinned=True))
    subject = bundle({names.ROLLBACK_TO: f"{A.id}:pinned"}, status)
    with pytest.raises(UserError, match="pinned as a whole"):
        rollback.going_back(subject, OLD, "web", pin=False)


@pytest.mark.parametrize("is_released", [True, False])
def test_hold_that_only_an_unreachable_cluster_still_shows_is_not_asked_for_again(is_released):
    held = HeldInstance(name="web", id=A.id, trigger="Annotation", pinned=True)
    request = f"web={A.id}:pinned"
    down = {"history": [A], "hold": hold(instances=[held]), "last_handled_rollback_to": request}
    subject = fleet({} if is_released else {names.ROLLBACK_TO: request}, down=down)
    assert (request in asked(rollback.going_back(subject, OLD, "db", pin=False))) != is_released


def test_cluster_that_is_being_removed_is_not_said_to_roll_out():
    instance = {"name": "web", "stages": [{"name": "main", "phase": "Applying"}]}
    [place] = placements({"clusters": [{"name": "eu", "removing": True, "instances": [instance]}]})
    assert place.remark == "being removed"
