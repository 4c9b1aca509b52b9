import pytest

from api.v1alpha1 import names
from reconcile.errors import TerminalError
from reconcile.rendered import ModuleInfo, Rendered, RenderedInstance, Stage
from reconcile.revision import Owner, seal
from reconcile.rollback_request import RollbackRequest, format_requests, parse_requests
from reconcile.rollout import rollback
from tests.reconcile.revisions import begin, bundle, complete, config_map, no_progress, numbered

V1, V2, V3 = map(numbered, (1, 2, 3))


def shop(**instances):
    """Each instance is given as its objects, or as the version of its one ConfigMap."""
    rendered = tuple(
        RenderedInstance(
            name,
            "apps",
            ModuleInfo(),
            (Stage("main", tuple([config_map(name, c)] if isinstance(c, str) else c)),),
        )
        for name, c in instances.items()
    )
    return seal(Rendered("shop", rendered), Owner("apps", "shop"))


@pytest.fixture
def progress():
    return complete(complete(no_progress(), V1), V2)


@pytest.mark.parametrize(
    ("value", "requests"),
    [
        ("a", [RollbackRequest("a")]),
        ("a:pinned", [RollbackRequest("a", None, True)]),
        ("web=a,db=b:pinned", [RollbackRequest("a", "web"), RollbackRequest("b", "db", True)]),
    ],
)
def test_annotation_is_read_and_written(value, requests):
    assert parse_requests(value) == parse_requests(value.replace(",", " , ")) == requests
    assert format_requests(requests) == value


@pytest.mark.parametrize("value", ["a,b", "a,web=b", "web=a,web=b"])
def test_annotation_that_asks_for_two_things_is_refused(value):
    with pytest.raises(TerminalError, match="once for each instance"):
        parse_requests(value)


def test_annotation_holds_against_the_present_inputs_or_else_the_last_known(progress):
    hold = rollback.on_request(progress.state, V1.id, False, "now")
    assert (hold.id, hold.rejected, hold.inputs) == (V1.id, V2.id, "now")
    assert rollback.on_request(progress.state, V1.id, False, None).inputs == f"inputs-{V2.id}"


def test_unknown_id_lists_the_stored_ones(progress):
    with pytest.raises(TerminalError, match=f"'nope'.*{V2.id}, {V1.id}"):
        rollback.find_target(RollbackRequest("nope"), progress.state, [progress.state])


def test_without_history_only_a_pinned_annotation_still_counts():
    assert rollback.find_target(RollbackRequest("old"), no_progress().state, []) is None
    with pytest.raises(TerminalError):
        rollback.find_target(RollbackRequest("old", pinned=True), no_progress().state, [])


def test_another_clusters_id_names_what_this_one_made_of_the_same_inputs(progress):
    other = complete(no_progress(), V3, shared_inputs=f"shared-{V1.id}").state
    assert rollback.find_target(RollbackRequest(V3.id), progress.state, [other]).id == V1.id
    unrelated = complete(no_progress(), V3).state
    assert rollback.find_target(RollbackRequest(V3.id), progress.state, [unrelated]) is None


def test_failure_goes_back_to_the_last_applied_revision_if_there_is_one():
    assert rollback.after_failure(begin(no_progress(), V1).state, "why") is None
    progress = begin(begin(complete(no_progress(), V1), V2), V3)
    hold = rollback.after_failure(progress.state, "why")
    assert (hold.id, hold.rejected, hold.inputs) == (V1.id, V3.id, f"inputs-{V3.id}")
    assert rollback.after_failure(begin(progress, V1).state, "why") is None


def test_failure_does_not_go_back_to_what_somebody_was_rolling_back_from():
    progress = begin(complete(complete(no_progress(), V1), V2), V1, rollback=True)
    assert rollback.after_failure(begin(progress, V1).state, "why") is None
    assert rollback.after_failure(begin(progress, V3).state, "why") is None
    assert rollback.after_failure(begin(complete(progress, V2), V3).state, "why").id == V2.id


@pytest.mark.parametrize(
    ("annotations", "on_failure", "released"),
    [
        ({names.ROLLBACK_TO: "a"}, True, set()),
        ({}, True, {"Annotation"}),
        ({names.ROLLBACK_TO: "a"}, False, {"Failure"}),
        ({names.ROLLBACK_TO: "a", names.RELEASE_ROLLBACK: "new"}, True, {"Failure"}),
        ({names.ROLLBACK_TO: "a", names.RELEASE_ROLLBACK: "spent"}, True, set()),
    ],
)
def test_hold_lasts_while_the_bundle_asks_for_it(progress, annotations, on_failure, released):
    progress.rollback_handled("a", "spent")
    subject = bundle(annotations, rollback={"onFailure": on_failure})
    assert set(rollback.released_triggers(subject, progress.state)) == released


GOOD, BAD = shop(web="1", db="1", old="1"), shop(web="2", db="1", new="1")


@pytest.mark.parametrize(
    ("rendered", "pinned", "held"),
    [
        (shop(web="2", db="2", new="1"), False, {"web", "old", "new"}),
        (shop(web="3", db="1", new="1"), False, {"old", "new"}),
        (GOOD, False, set()),
        (GOOD, True, {"web", "old", "new"}),
    ],
)
def test_instance_is_held_while_it_renders_what_was_rejected(progress, rendered, pinned, held):
    hold = rollback.on_request(progress.state, GOOD.id, pinned, "now")
    changed = rollback.changed_instances(hold, GOOD, BAD)
    assert {h.name for h in rollback.still_held(changed, rendered, False)} == held
    assert rollback.still_held(changed, rendered, until_released=True) == changed


@pytest.mark.parametrize(("failed", "held"), [(["web"], {"web"}), (["db"], {"web", "old", "new"})])
def test_failure_holds_what_failed_or_else_all_that_changed(progress, failed, held):
    hold = rollback.on_request(progress.state, GOOD.id, False, "now")
    changed = rollback.changed_instances(hold, GOOD, BAD)
    assert {h.name for h in rollback.at_fault(changed, failed)} == held


def test_held_instances_replace_rejoin_and_leave():
    web, _, old = GOOD.instances
    mixed = rollback.composed(
        shop(web="2", db="2", new="1"), {"web": web, "old": old, "new": None}, ()
    )
    assert mixed.id == shop(web="1", db="2", old="1").id


def test_object_that_moved_stays_with_the_instance_that_is_held():
    shared = config_map("shared")
    before, after = shop(web=[shared], db="1"), shop(web="2", db=[config_map("db"), shared])
    assert rollback.composed(after, {"web": before.instances[0]}, ()).id == before.id
