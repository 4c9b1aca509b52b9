"""Which artifact of a source with `verify` may be used."""

import pytest

from reconcile.source import status
from reconcile.source.errors import FetchError

OLD, NEW = "1.0.0@sha256:" + "a" * 64, "1.1.0@sha256:" + "b" * 64
COMMIT = "c" * 40


def source(revision, message, state="True", kind="OCIRepository", generation=1, **spec):
    verdict = {"type": "SourceVerified", "status": state, "observedGeneration": 1}
    return {
        "kind": kind,
        "metadata": {"uid": "u", "generation": generation},
        "spec": {"verify": {}} | spec,
        "status": {
            "artifact": {"revision": revision, "digest": "sha256:" + "f" * 64},
            "conditions": [verdict | {"message": message}] if state else [],
        },
    }


def git(name, message):
    return source(f"{name}@sha1:{COMMIT}", message, kind="GitRepository", generation=2)


def is_usable(obj, seen=None):
    try:
        return bool(status.usable_artifact(obj, {} if seen is None else seen))
    except FetchError as exc:
        assert "is not verified" in str(exc)
        return False


@pytest.mark.parametrize(
    ("obj", "usable"),
    [
        (source(OLD, f"verified signature of revision {OLD}"), True),
        (source(OLD, "", state=None, verify=None), True),
        (source(OLD, "", state=None), False),
        (source(OLD, f"no signature for {OLD}", state="False"), False),
        (source(NEW, f"verified signature of revision {OLD}"), False),
        (source(OLD, f"verified signature of revision {OLD}", generation=2), False),
        (source(OLD, f"verified signature of revision {OLD}", generation=2, suspend=True), True),
        (git("main", f"verified signature of\n\t- commit '{COMMIT}' with key 'K'"), True),
        (git("main", f"verified signature of\n\t- commit '{'d' * 40}' with key 'K'"), False),
        (git("v1", "verified signature of\n\t- tag 'v1@ab' with key 'K'"), True),
        (git("refs/tags/app/v1", "verified signature of\n\t- tag 'app/v1@ab' with key 'K'"), True),
        (git("v1", "verified signature of\n\t- tag 'v1.1@ab' with key 'K'"), False),
    ],
)
def test_only_a_verified_revision_is_usable(obj, usable):
    assert is_usable(obj) == usable


def test_a_verified_artifact_stays_usable_while_its_successor_is_stored():
    seen = {}
    assert is_usable(source(OLD, f"verified signature of revision {OLD}"), seen)
    assert is_usable(source(OLD, f"verified signature of revision {NEW}"), seen)
    assert not is_usable(source(OLD, f"no signature for {NEW}", state="False"), seen)
    assert not is_usable(source(NEW, f"verified signature of revision {OLD}"), seen)
    assert not is_usable(source(OLD, f"verified signature of revision {OLD}", generation=2), seen)


@pytest.mark.parametrize(
    ("conditions", "outdated"),
    [
        ({"Ready": ("True", 2)}, False),
        ({"Ready": ("False", 2), "ArtifactInStorage": ("True", 2)}, False),
        ({"Ready": ("False", 2), "ArtifactInStorage": ("True", 1)}, True),
        ({"Ready": ("True", 1)}, True),
        ({}, True),
    ],
)
def test_an_artifact_of_an_earlier_spec_is_outdated(conditions, outdated):
    listed = [{"type": t, "status": s, "observedGeneration": g} for t, (s, g) in conditions.items()]
    obj = {"metadata": {"generation": 2}, "status": {"conditions": listed}}
    assert status.is_outdated(obj) == outdated


def test_conditions_that_are_ahead_of_the_artifact_do_not_make_it_current():
    ready = {"type": "Ready", "status": "True", "observedGeneration": 2}
    obj = {
        "metadata": {"generation": 2},
        "status": {"conditions": [ready], "observedGeneration": 1},
    }
    assert status.is_outdated(obj)
