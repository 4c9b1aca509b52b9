"""What a fleet does next. Pure.

Groups go one after the other. Within its group, each cluster moves through these positions:

    UNSEEN ─Prepare─► PLANNED ─Review─► CLEARED ─Deliver─► WORKING ─► JUDGED
                 └───────┴────────────────┴─ nothing to do, or held ─► ENDED ─Judge─► JUDGED

A cluster that is not healthy on this revision halts the rollout: nothing new starts after it. What
has begun is still finished, and rollbacks still go ahead. The exception is a straggler: one of the
few unreachable clusters that `maxUnavailable` lets the rollout pass.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from api.duration import parse_duration
from api.v1alpha1 import Rollout
from api.v1alpha1.names import Reason
from reconcile.errors import own_words
from reconcile.outcome import Standing, Verdict
from reconcile.text.messages import timestamp


class Position(Enum):
    UNSEEN = auto()
    PLANNED = auto()
    CLEARED = auto()
    WORKING = auto()
    ENDED = auto()
    JUDGED = auto()


class Stop(Enum):
    """Why a cluster did not get to its work."""

    # It could not be reached or planned for, or its dependencies are not ready.
    UNABLE = auto()
    # It waits for an approval, or for another cluster.
    HELD = auto()


@dataclass(frozen=True, slots=True)
class ClusterView:
    """All that the order of a rollout depends on."""

    name: str
    group: str = ""
    position: Position = Position.UNSEEN
    verdict: Verdict | None = None
    stop: Stop | None = None
    # Its work puts content there that no earlier pass has begun.
    starts_content: bool = False
    # The same, but true also for new inputs that render the same.
    is_new: bool = False
    has_worked: bool = False
    # Its revision has failed, and the verdict waits for the way back.
    is_rolling_back: bool = False
    # The group that was having its turn when the verdict was reached.
    judged_for: str = ""
    ready_since: datetime | None = None
    # It is ready on the inputs, but for instances that every other cluster holds back too.
    held_like_the_rest: bool = False
    # The pass could not connect to it.
    unreachable: bool = False
    # Fingerprints of the inputs that all clusters share: those that it is to get, and those with
    # which it was last seen to be unhealthy.
    shared_inputs: str | None = None
    failed_inputs: str | None = None

    @property
    def is_healthy(self) -> bool:
        """On this revision, which a cluster that is held on an older one is not."""
        succeeded = self.verdict is not None and self.verdict.reason is Reason.SUCCEEDED
        return succeeded or self.held_like_the_rest


@dataclass(frozen=True, slots=True)
class Prepare:
    """Connect, resolve the inputs, and plan."""

    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Judge:
    """Check the applied objects, and reach a verdict."""

    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class JudgeAgain:
    """Clusters may have fallen ill while later ones were waited for."""

    names: tuple[str, ...]
    group: str


@dataclass(frozen=True, slots=True)
class Halt:
    verdicts: Mapping[str, Verdict]


@dataclass(frozen=True, slots=True)
class Review:
    """Put these clusters' plans before the approval gate, as one plan."""

    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Deliver:
    """Start these clusters. With no names, only wait for one that is working."""

    names: tuple[str, ...]


Batch = Prepare | Judge | JudgeAgain | Halt | Review | Deliver


_NO_SETTINGS = Rollout()
# Stands for a group, and can be no group's name.
AT_THE_END = "(the end)"


def next_batch(
    clusters: Sequence[ClusterView],
    max_parallel: int,
    soak: timedelta,
    now: datetime,
    rollout: Rollout = _NO_SETTINGS,
) -> Batch | None:
    """None once every cluster has its verdict. A group of `rollout` may have a pace of its own."""
    passed = stragglers(clusters, rollout)
    earlier: list[ClusterView] = []
    halt = None
    for group, everyone in _by_group(clusters).items():
        own = rollout.of_group(group)
        members = [m for m in everyone if m.name not in passed or m.position is not Position.JUDGED]
        if any(member.position is not Position.JUDGED for member in members):
            return _in_group(members, earlier, halt, own.max_parallel or max_parallel)
        causes = sorted(members, key=lambda m: (m.stop is Stop.HELD, m.stop is Stop.UNABLE))
        lasts = soak if own.soak is None else timedelta(seconds=parse_duration(own.soak))
        halt = halt or _behind_unhealthy(causes) or _soaking(members, lasts, now)
        earlier += members
    return _last_look(clusters)


def stragglers(clusters: Sequence[ClusterView], rollout: Rollout) -> set[str]:
    """The unreachable clusters of each group that has no more of them than it may."""
    unreachable = _by_group(cluster for cluster in clusters if cluster.unreachable)
    wanted = {cluster.shared_inputs for cluster in clusters} - {None} if unreachable else set()
    passed: set[str] = set()
    for group, members in unreachable.items():
        own = rollout.of_group(group).max_unavailable
        if len(members) <= (rollout.max_unavailable if own is None else own):
            # Going silent does not take back what a cluster has shown of this revision.
            passed.update(m.name for m in members if m.failed_inputs not in wanted)
    return passed


def _by_group(clusters: Iterable[ClusterView]) -> dict[str, list[ClusterView]]:
    groups: dict[str, list[ClusterView]] = {}
    for cluster in clusters:
        groups.setdefault(cluster.group, []).append(cluster)
    return groups


def _in_group(
    members: list[ClusterView], earlier: list[ClusterView], halt: Verdict | None, max_parallel: int
) -> Batch:
    def at(*positions: Position) -> list[ClusterView]:
        return [member for member in members if member.position in positions]

    if unseen := at(Position.UNSEEN):
        return Prepare(_names(unseen))
    if ended := at(Position.ENDED):
        return Judge(_names(ended))
    decided = (m for m in members if (m.verdict or m.is_rolling_back) and m.stop is None)
    halt = halt or _behind_unhealthy(decided)
    new = [member for member in at(Position.PLANNED, Position.CLEARED) if member.is_new]
    if new and not halt and any(cluster.has_worked for cluster in earlier):
        group = members[0].group
        if outdated := [cluster for cluster in earlier if cluster.judged_for != group]:
            return JudgeAgain(_names(outdated), group)
    halts = dict.fromkeys(_names(members), halt) if halt else _behind_unable(members, max_parallel)
    if halted := {member.name: halts[member.name] for member in new if member.name in halts}:
        return Halt(halted)
    if planned := at(Position.PLANNED):
        return Review(_names(planned))
    # What has begun goes first and alone: if it fails again, nothing new is started.
    begun = [
        member for member in at(Position.CLEARED, Position.WORKING) if not member.starts_content
    ]
    waiting = [member for member in begun or members if member.position is Position.CLEARED]
    return Deliver(_names(waiting[: max_parallel - len(at(Position.WORKING))]))


def _last_look(clusters: Sequence[ClusterView]) -> JudgeAgain | None:
    """Promotion, dependents and removals go by a Ready fleet, so no verdict in it may be old."""
    if len(clusters) < 2 or not all(cluster.is_healthy for cluster in clusters):
        return None
    outdated = [cluster for cluster in clusters if cluster.judged_for != AT_THE_END]
    has_waited = any(cluster.has_worked for cluster in clusters)
    return JudgeAgain(_names(outdated), AT_THE_END) if outdated and has_waited else None


def _behind_unhealthy(members: Iterable[ClusterView]) -> Verdict | None:
    return next((_waiting_for(member) for member in members if not member.is_healthy), None)


def _behind_unable(members: list[ClusterView], max_parallel: int) -> dict[str, Verdict]:
    """A cluster that cannot start keeps its place in line, and halts those whose turn is later."""
    for index, member in enumerate(members):
        if member.stop is Stop.UNABLE:
            next_turn = (index // max_parallel + 1) * max_parallel
            return dict.fromkeys(_names(members[next_turn:]), _waiting_for(member))
    return {}


def _soaking(members: list[ClusterView], soak: timedelta, now: datetime) -> Verdict | None:
    moments = [member.ready_since for member in members if member.ready_since]
    if not (soak and moments):
        return None
    # Status keeps whole seconds, so one more is added: the soak must not fall short.
    until = max(moments) + soak + timedelta(seconds=1)
    if until <= now:
        return None
    message = f"group {members[0].group or '(unnamed)'} is soaking until {timestamp(until)}"
    return Verdict(Standing.WAITING, Reason.SOAKING, own_words(message), until)


def _waiting_for(member: ClusterView) -> Verdict:
    message = f"waiting for cluster {member.name} to be healthy on this revision"
    return Verdict(Standing.WAITING, Reason.PROGRESSING, own_words(message))


def _names(members: Iterable[ClusterView]) -> tuple[str, ...]:
    return tuple(member.name for member in members)
