from datetime import UTC, datetime, timedelta

import pytest

from api.v1alpha1 import Bundle, BundleStatus, names
from api.v1alpha1.names import Reason
from reconcile.errors import NoArtifactError
from reconcile.outcome import Outcome, Standing, Verdict
from reconcile.status import summarize
from tests.e2e.app import check_conditions
from tests.reconcile.revisions import bundle

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def conclude(standing, reason, before=None, after=0, marks=None, until=None, **outcome):
    subject = bundle(marks, before.status if before else BundleStatus())
    ended = Outcome(Verdict(standing, reason, "why", until), "v1", **outcome)
    summary = summarize(subject, subject.status, ended, NOW + timedelta(seconds=after))
    check_conditions({"metadata": {"generation": 1}, "status": summary.status.dump()})
    return summary


def truths(summary):
    return {c.type: c.status for c in summary.status.conditions}


WAITS = {"Ready": "False", "Reconciling": "True"}


@pytest.mark.parametrize(
    ("standing", "reason", "conditions", "observed", "retry", "warns"),
    [
        (Standing.READY, Reason.SUCCEEDED, {"Ready": "True"}, True, False, False),
        (Standing.READY, Reason.ROLLED_BACK, {"Ready": "True"}, True, False, False),
        (Standing.WAITING, Reason.APPROVAL_REQUIRED, WAITS, True, False, False),
        (Standing.WAITING, Reason.WINDOW_CLOSED, WAITS, True, False, False),
        (Standing.WAITING, Reason.DEPENDENCY_NOT_READY, WAITS, False, False, False),
        (Standing.FAILED, Reason.HOOK_FAILED, WAITS, False, True, True),
        (
            Standing.STALLED,
            Reason.ROLLED_BACK,
            {"Ready": "False", "Stalled": "True"},
            True,
            False,
            True,
        ),
    ],
)
def test_verdict_becomes_conditions_and_one_event(
    standing, reason, conditions, observed, retry, warns
):
    first = conclude(standing, reason)
    assert truths(first) == conditions
    assert first.status.condition("Ready").reason == reason
    assert (first.status.observed_generation == 1, first.retry) == (observed, retry)
    assert [(n.reason, n.error) for n in first.notices if not n.commit_status] == [(reason, warns)]
    assert bool(first.status.last_applied_revision) == (reason is Reason.SUCCEEDED)

    again = conclude(standing, reason, first, after=60)
    assert (again.status, again.notices) == (first.status, ())


def test_closed_window_is_due_when_it_opens():
    waiting = conclude(Standing.WAITING, Reason.WINDOW_CLOSED, until=NOW + timedelta(hours=1))
    assert (waiting.status.next_window, waiting.due_in) == ("2026-01-01T01:00:00Z", 3600)
    assert conclude(Standing.READY, Reason.SUCCEEDED, waiting).status.next_window is None


def test_object_that_turns_unhealthy_has_the_timeout_to_recover():
    def degraded(before, after):
        return conclude(Standing.DEGRADED, Reason.HEALTH_CHECK_FAILED, before, after, healthy=False)

    first = degraded(conclude(Standing.READY, Reason.SUCCEEDED, healthy=True), 1000)
    assert truths(first) == {"Ready": "Unknown", "Reconciling": "True", "Healthy": "False"}
    assert (first.due_in, degraded(first, 1200).due_in) == (300, 100)
    late = degraded(first, 1300)
    assert truths(late)["Ready"] == "False" and late.notices[0].error


def test_drift_leaves_the_bundle_ready_and_a_request_is_echoed():
    drift, marks = (Reason.DRIFT_DETECTED, "what"), {names.REQUESTED_AT: "now"}
    summary = conclude(Standing.READY, Reason.SUCCEEDED, marks=marks, drift=drift)
    assert truths(summary) == {"Ready": "True", "Drifted": "True"}
    assert summary.status.last_handled_reconcile_at == "now"


def test_fleet_that_has_lost_its_last_cluster_makes_no_dependent_wait_for_a_source():
    before = BundleStatus(source_revisions={"GitRepository/apps/shop": "v1"})
    subject = bundle(status=before, clusterSelectors=[{"selector": {"matchLabels": {"a": "b"}}}])
    ready = Outcome(Verdict(Standing.READY, Reason.SUCCEEDED, "no cluster matches"))
    assert summarize(subject, before, ready, NOW).status.source_revisions is None


def alerts(summary):
    return [(n.reason, n.commit_status) for n in summary.notices if n.alert]


def after(before, standing, reason, message, revision, **fields):
    bundle = Bundle.model_validate(
        {"metadata": {"name": "a", "generation": 1}, "spec": {"instances": []}}
    )
    if before:
        bundle = bundle.model_copy(update={"status": before.status})
    outcome = Outcome(Verdict(standing, reason, message), revision, **fields)
    return summarize(bundle, bundle.status, outcome, NOW)


def test_a_commit_that_changes_nothing_gets_a_status_and_no_alert():
    def applied(before, revision, **fields):
        return after(before, Standing.READY, Reason.SUCCEEDED, revision, revision, **fields)

    first = applied(None, "a", warnings=("old",))
    assert alerts(applied(first, "b", warnings=("old",))) == [(Reason.SUCCEEDED, True)]
    assert (Reason.WARNING, False) in alerts(applied(first, "b", warnings=("new",)))
    assert (Reason.SUCCEEDED, False) in alerts(applied(first, "b", changes=("x created",)))
    failed = after(first, Standing.FAILED, Reason.BUILD_FAILED, "no", "b")
    assert (Reason.SUCCEEDED, False) in alerts(applied(failed, "c"))


def test_each_commit_that_fails_alike_is_reported_once():
    first = after(None, Standing.FAILED, Reason.BUILD_FAILED, "no", "a")
    assert alerts(after(first, Standing.FAILED, Reason.BUILD_FAILED, "no", "a")) == []
    assert [
        n.revision for n in after(first, Standing.FAILED, Reason.BUILD_FAILED, "no", "b").notices
    ] == ["b"]


def test_a_source_without_an_artifact_is_waited_for_quietly():
    verdict = Verdict.of(NoArtifactError(Reason.ARTIFACT_FAILED, "none yet"))
    summary = after(None, verdict.standing, verdict.reason, verdict.message, "")
    assert truths(summary) == WAITS and summary.retry
    assert [(n.error, n.alert) for n in summary.notices] == [(False, False)]


def test_a_commit_that_changes_no_input_gets_its_status_in_the_same_pass():
    first = after(None, Standing.READY, Reason.SUCCEEDED, "same", "a")
    second = after(first, Standing.READY, Reason.SUCCEEDED, "same", "b")
    assert [(n.revision, n.commit_status) for n in second.notices if n.alert] == [("b", True)]
