"""How a pass ended, as data. `reconcile.status` turns it into conditions, events and a requeue."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from typing import Self

from api.v1alpha1 import PlanStatus
from api.v1alpha1.names import Reason
from reconcile.errors import Masked, NoArtifactError, ReconcileError, TerminalError, own_words


class Standing(IntEnum):
    """In rising order of what a reader should hear first."""

    READY = 0
    # Held back by a gate; nothing is wrong.
    WAITING = 1
    # Applied, but an object is no longer ready and may yet recover.
    DEGRADED = 2
    STALLED = 3
    FAILED = 4


@dataclass(frozen=True, slots=True)
class Verdict:
    standing: Standing
    reason: Reason
    message: Masked
    # When a gate opens by itself.
    until: datetime | None = None

    @classmethod
    def of(cls, error: ReconcileError, mask: Callable[[str], Masked] = own_words) -> Self:
        """An error that may quote a cluster needs that cluster's `mask`."""
        if isinstance(error, NoArtifactError):
            return cls(Standing.WAITING, error.reason, mask(error.message))
        standing = Standing.STALLED if isinstance(error, TerminalError) else Standing.FAILED
        return cls(standing, error.reason, mask(error.message))


@dataclass(frozen=True, slots=True)
class Notice:
    """An event."""

    reason: Reason
    message: Masked
    error: bool = False
    revision: str = ""
    origin_revision: str = ""
    # For Git commit statuses alone.
    commit_status: bool = False
    # Whether notification-controller hears of it, and not only Kubernetes.
    alert: bool = True


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Verdict
    # Of the sources, if they could be resolved.
    revision: str = ""
    origin_revision: str = ""
    source_revisions: Mapping[str, str] = field(default_factory=dict)
    # None when no object is waited for.
    healthy: bool | None = None
    unhealthy: str = ""
    drift: tuple[Reason, str] | None = None
    plan: PlanStatus | None = None
    changes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # Whether the rollout went on without clusters, which are tried again whatever the verdict.
    has_stragglers: bool = False
    has_unreachable: bool = False
    # How promotion.publish stands. It has a condition of its own, and no say in Ready.
    publication: Verdict | None = None
