"""Turns an Outcome into conditions, events and the next requeue, in the manner of Flux. Pure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from api.v1alpha1 import Bundle, BundleStatus, Condition, names
from api.v1alpha1.names import ConditionType, Reason
from reconcile.conditions import AT_GATE, current_ready
from reconcile.errors import own_words
from reconcile.outcome import Notice, Outcome, Standing, Verdict
from reconcile.text.messages import clip, join_first, timestamp

Truth = Literal["True", "False", "Unknown"]
Wanted = dict[ConditionType, tuple[Truth, Reason, str]]

_MESSAGE_LENGTH = 4096
_CHANGES_SHOWN = 50
_ROUTINE = (Reason.SUCCEEDED, Reason.DEPENDENCY_NOT_READY)


@dataclass(frozen=True, slots=True)
class Summary:
    status: BundleStatus
    notices: tuple[Notice, ...]
    # Seconds until the next pass is due at the latest, beside the interval.
    due_in: float | None
    # Whether to try again with backoff.
    retry: bool


def in_progress(
    status: BundleStatus,
    generation: int,
    message: str,
    now: datetime,
    reason: Reason = Reason.PROGRESSING,
) -> BundleStatus:
    """The status while a run is under way."""
    wanted: Wanted = {
        ConditionType.RECONCILING: ("True", Reason.PROGRESSING, message),
        ConditionType.READY: ("Unknown", reason, message),
    }
    conditions = _conditions(status, wanted, generation, now)
    return status.model_copy(update={"conditions": conditions, "plan": None, "next_window": None})


def summarize(bundle: Bundle, status: BundleStatus, outcome: Outcome, now: datetime) -> Summary:
    """`bundle` is as the pass found it, and `status` as its steps left it."""
    verdict, grace = _after_grace(bundle, status, outcome.verdict, now)
    generation = bundle.metadata.generation
    fields: dict[str, object] = {
        "conditions": _conditions(status, _wanted(verdict, outcome), generation, now),
        "plan": outcome.plan,
        "next_window": None,
        "last_handled_reconcile_at": handled_request(bundle),
    }
    # A source that fails for a moment withdraws no plan, and the plan's id may depend on that.
    interrupted = verdict.reason is Reason.ARTIFACT_FAILED or (
        verdict.standing is Standing.FAILED and not outcome.revision
    )
    if interrupted and outcome.plan is None and current_ready(bundle):
        fields["plan"] = status.plan
    if verdict.reason is Reason.WINDOW_CLOSED and verdict.until:
        fields["next_window"] = timestamp(verdict.until)
    applied = outcome.verdict.standing in (Standing.READY, Standing.DEGRADED)
    if applied or verdict.standing is Standing.STALLED or verdict.reason in AT_GATE:
        fields["observed_generation"] = generation
    if outcome.revision and verdict.standing is not Standing.WAITING:
        fields["last_attempted_revision"] = outcome.revision
    # A fleet whose selectors match no cluster has applied nothing.
    if verdict.reason is Reason.SUCCEEDED and (status.clusters or not bundle.spec.is_fleet):
        fields["last_applied_revision"] = outcome.revision
    if verdict.reason is Reason.SUCCEEDED:
        fields["source_revisions"] = dict(outcome.source_revisions) or None
    status = status.model_copy(update=fields)
    due_in = (verdict.until - now).total_seconds() if verdict.until else grace
    analysis = bundle.spec.analysis
    if analysis and any(cluster.reason == Reason.ANALYZING for cluster in status.clusters or ()):
        # The verdict may be another cluster's, and this one's next check is due all the same.
        due_in = min(analysis.interval_seconds, math.inf if due_in is None else due_in)
    retry = outcome.verdict.standing is Standing.FAILED or verdict.reason is Reason.ARTIFACT_FAILED
    notices = _notices(bundle, status, verdict, outcome)
    if publication := outcome.publication:
        retry |= publication.standing is Standing.FAILED
        if publication.until:
            wait = (publication.until - now).total_seconds()
            due_in = wait if due_in is None else min(due_in, wait)
        notices += _publication_notices(bundle, publication, outcome)
    retry |= outcome.has_stragglers
    return Summary(status, tuple(notices), due_in, retry)


def while_suspended(bundle: Bundle) -> BundleStatus:
    """As in Flux, a request is answered, and suspending what is ready leaves it ready."""
    status, generation = bundle.status, bundle.metadata.generation
    fields: dict[str, object] = {"last_handled_reconcile_at": handled_request(bundle)}
    if (ready := status.condition(ConditionType.READY)) and ready.status == "True":
        seen = {"observed_generation": generation}
        fields |= seen | {
            "conditions": [c.model_copy(update=seen) for c in status.conditions or ()]
        }
    return status.model_copy(update=fields)


def cut_short(outcome: Outcome) -> list[Notice]:
    """The events of a pass that was superseded, and so writes no status of its own."""
    changes = _listed(outcome.changes)
    notice = Notice(
        Reason.PROGRESSING, own_words(changes), False, outcome.revision, outcome.origin_revision
    )
    return [notice] if changes else []


def _listed(changes: Sequence[str]) -> str:
    return join_first(changes, _CHANGES_SHOWN, "\n")


def handled_request(bundle: Bundle) -> str | None:
    marks = bundle.metadata.annotations
    return marks.get(names.REQUESTED_AT, bundle.status.last_handled_reconcile_at)


def is_requested(bundle: Bundle) -> bool:
    return handled_request(bundle) != bundle.status.last_handled_reconcile_at


def _after_grace(
    bundle: Bundle, status: BundleStatus, verdict: Verdict, now: datetime
) -> tuple[Verdict, float | None]:
    """An object that stops being ready, as in a scale-up, has `timeout` before it is a failure."""
    if verdict.standing is not Standing.DEGRADED:
        return verdict, None
    healthy = status.condition(ConditionType.HEALTHY)
    since = now
    if healthy is not None and healthy.status == "False":
        since = datetime.fromisoformat(healthy.last_transition_time)
    left = bundle.spec.timeout_seconds - (now - since).total_seconds()
    if left > 0:
        return verdict, left
    return Verdict(Standing.FAILED, verdict.reason, verdict.message), None


def _wanted(verdict: Verdict, outcome: Outcome) -> Wanted:
    reason, message = verdict.reason, verdict.message
    wanted: Wanted = {}
    match verdict.standing:
        case Standing.READY:
            note = f"; warning: {join_first(outcome.warnings)}" if outcome.warnings else ""
            wanted[ConditionType.READY] = "True", reason, message + note
        case Standing.DEGRADED:
            wanted[ConditionType.RECONCILING] = "True", Reason.PROGRESSING, message
            wanted[ConditionType.READY] = "Unknown", Reason.PROGRESSING, message
        case Standing.STALLED:
            wanted[ConditionType.STALLED] = "True", reason, message
            wanted[ConditionType.READY] = "False", reason, message
        case Standing.WAITING | Standing.FAILED:
            wanted[ConditionType.RECONCILING] = "True", Reason.PROGRESSING_WITH_RETRY, message
            wanted[ConditionType.READY] = "False", reason, message
    if reason is Reason.HEALTH_CHECK_FAILED or outcome.healthy is False:
        why = outcome.unhealthy or message
        wanted[ConditionType.HEALTHY] = "False", Reason.HEALTH_CHECK_FAILED, why
    elif outcome.healthy:
        wanted[ConditionType.HEALTHY] = "True", Reason.HEALTHY, "every checked object is ready"
    if outcome.drift:
        wanted[ConditionType.DRIFTED] = "True", *outcome.drift
    if publication := outcome.publication:
        truth: Truth = "True" if publication.standing is Standing.READY else "False"
        wanted[ConditionType.PUBLISHED] = truth, publication.reason, publication.message
    return wanted


def _publication_notices(bundle: Bundle, publication: Verdict, outcome: Outcome) -> list[Notice]:
    """A failure is reported once. A push has its event as soon as it has arrived."""
    before = bundle.status.condition(ConditionType.PUBLISHED)
    is_known = before is not None and before.message == clip(publication.message, _MESSAGE_LENGTH)
    if is_known or publication.standing <= Standing.WAITING:
        return []
    return [Notice(publication.reason, publication.message, True, outcome.revision)]


def _conditions(
    before: BundleStatus, wanted: Wanted, generation: int, now: datetime
) -> list[Condition]:
    conditions = []
    for type_, (truth, reason, message) in wanted.items():
        old = before.condition(type_)
        since = old.last_transition_time if old and old.status == truth else timestamp(now)
        conditions.append(
            Condition(
                type=type_.value,
                status=truth,
                reason=reason.value,
                message=clip(message, _MESSAGE_LENGTH),
                observed_generation=generation,
                last_transition_time=since,
            )
        )
    return conditions


def _notices(
    bundle: Bundle, status: BundleStatus, verdict: Verdict, outcome: Outcome
) -> list[Notice]:
    """Events for what is new. A pass that ends as the one before did has none."""

    def notice(
        reason: Reason, text: str, error: bool = False, commit: bool = False, alert: bool = True
    ) -> Notice:
        return Notice(
            reason, own_words(text), error, outcome.revision, outcome.origin_revision, commit, alert
        )

    before, after = (s.condition(ConditionType.READY) for s in (bundle.status, status))
    assert after is not None
    news = before is None or (before.reason, before.message) != (after.reason, after.message)
    # A new commit needs a status of its own, even if it ends in the same words as the last one.
    news |= status.last_attempted_revision != bundle.status.last_attempted_revision
    changes = _listed(outcome.changes)
    notices = []
    if verdict.standing is Standing.READY:
        if news or changes:
            # A commit that changes no object gets its status, but chat has nothing to learn.
            routine = bool(before and before.reason in _ROUTINE and verdict.reason in _ROUTINE)
            alert = bool(changes) or not routine
            text = f"{verdict.message}\n{changes}".strip()
            notices.append(notice(verdict.reason, text, alert=alert))
            for warning in outcome.warnings[:5]:
                is_new = before is None or warning not in before.message
                notices.append(notice(Reason.WARNING, warning, error=True, alert=alert or is_new))
        if verdict.reason is Reason.SUCCEEDED and (news or changes or is_requested(bundle)):
            notices.append(notice(verdict.reason, verdict.message, commit=True))
        return notices
    if changes:
        notices.append(notice(Reason.PROGRESSING, changes))
    if news and verdict.standing is not Standing.DEGRADED:
        error = verdict.standing > Standing.WAITING
        # As in Flux, a source that cannot fetch has an alert of its own.
        alert = error or verdict.reason is not Reason.ARTIFACT_FAILED
        notices.append(notice(verdict.reason, after.message, error, alert=alert))
    return notices
