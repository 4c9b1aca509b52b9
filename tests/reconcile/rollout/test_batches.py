from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from api.v1alpha1.names import Reason
from reconcile.outcome import Standing, Verdict
from reconcile.rollout.batches import (
    AT_THE_END,
    ClusterView,
    Deliver,
    Halt,
    Judge,
    JudgeAgain,
    Position,
    Prepare,
    Review,
    Stop,
    next_batch,
)

NOW = datetime(2026, 1, 1, tzinfo=UTC)
GOOD = Verdict(Standing.READY, Reason.SUCCEEDED, "")
BAD = Verdict(Standing.FAILED, Reason.HEALTH_CHECK_FAILED, "")
ROLLED_BACK = Verdict(Standing.READY, Reason.ROLLED_BACK, "")
NEW = {"starts_content": True, "is_new": True}
JUDGED = {"position": Position.JUDGED}
STATES = {
    "unseen": {},
    "ended": {"position": Position.ENDED},
    "planned": {"position": Position.PLANNED, **NEW},
    "new": {"position": Position.CLEARED, **NEW},
    "begun": {"position": Position.CLEARED},
    "working": {"position": Position.WORKING, **NEW},
    "retrying": {"position": Position.WORKING},
    "failing": {"position": Position.WORKING, "verdict": BAD, **NEW},
    "undoing": {"position": Position.WORKING, "is_rolling_back": True, **NEW},
    "healthy": {**JUDGED, "verdict": GOOD, "ready_since": NOW},
    "upgraded": {**JUDGED, "verdict": GOOD, "has_worked": True},
    "failed": {**JUDGED, "verdict": BAD},
    "rolledback": {**JUDGED, "verdict": ROLLED_BACK},
    "unable": {**JUDGED, "verdict": BAD, "stop": Stop.UNABLE},
    "held": {**JUDGED, "verdict": BAD, "stop": Stop.HELD},
}


def fleet(text):
    """Clusters a, b, c… in those states, with a bar between groups."""
    names = iter("abcdef")
    return [
        ClusterView(next(names), str(group), judged_for=str(group), **STATES[state])
        for group, states in enumerate(text.split("|"))
        for state in states.split()
    ]


def behind(cause, names):
    message = f"waiting for cluster {cause} to be healthy on this revision"
    return Halt(dict.fromkeys(names, Verdict(Standing.WAITING, Reason.PROGRESSING, message)))


@pytest.mark.parametrize(
    ("clusters", "max_parallel", "batch"),
    [
        ("unseen unseen | unseen", 1, Prepare(("a", "b"))),
        ("ended planned", 1, Judge(("a",))),
        ("healthy planned planned", 1, Review(("b", "c"))),
        ("new new new", 2, Deliver(("a", "b"))),
        ("working upgraded new new", 2, Deliver(("c",))),
        ("working working new", 2, Deliver(())),
        ("new begun", 2, Deliver(("b",))),
        ("new retrying", 2, Deliver(())),
        ("failing new", 2, behind("a", "b")),
        ("undoing new", 2, behind("a", "b")),
        ("new failed begun", 1, behind("b", "a")),
        ("failed | begun", 1, Deliver(("b",))),
        ("failed | unseen", 1, Prepare(("b",))),
        ("rolledback | planned", 1, behind("a", "b")),
        ("held failed | planned", 1, behind("b", "c")),
        ("planned unable planned", 1, behind("b", "c")),
        ("unable planned planned", 2, behind("a", "c")),
        ("held begun", 1, Deliver(("b",))),
        ("upgraded healthy | planned", 1, JudgeAgain(("a", "b"), "1")),
        ("healthy | planned", 1, Review(("b",))),
        ("upgraded | healthy failed", 1, None),
        ("healthy | upgraded", 1, JudgeAgain(("a", "b"), AT_THE_END)),
        ("healthy | healthy", 1, None),
        ("upgraded", 1, None),
    ],
)
def test_what_a_fleet_does_next(clusters, max_parallel, batch):
    assert next_batch(fleet(clusters), max_parallel, timedelta(), NOW) == batch


def test_earlier_groups_are_judged_again_once_for_each_group():
    earlier, later = fleet("upgraded | planned")
    clusters = [replace(earlier, judged_for="1"), later]
    assert next_batch(clusters, 1, timedelta(), NOW) == Review(("b",))


def test_soak_holds_the_next_group_until_it_is_over():
    clusters, soak = fleet("healthy | planned"), timedelta(hours=1)
    verdict = next_batch(clusters, 1, soak, NOW + soak).verdicts["b"]
    assert (verdict.reason, verdict.until) == (Reason.SOAKING, NOW + soak + timedelta(seconds=1))
    assert next_batch(clusters, 1, soak, verdict.until) == Review(("b",))
