"""One pass over one Bundle, from its spec to its status. Start reading here.

    observe → decide → Plan → gates → execute → Outcome → status

`rollout/fleet.py` takes the Bundle's clusters through those steps, and `rollout/uninstall.py` does
so for a Bundle that is deleted. `status.py` then turns the Outcome into conditions and events.
"""

import asyncio
from datetime import UTC, datetime

from api.v1alpha1 import Bundle
from reconcile.concurrency import end_all
from reconcile.context import PassContext
from reconcile.errors import ReconcileError, bookkeeping, error_context
from reconcile.outcome import Outcome, Verdict
from reconcile.promotion import publisher
from reconcile.rollout import uninstall
from reconcile.rollout.fleet import FleetRollout
from reconcile.rollout.membership import Selection, with_whole_status
from reconcile.rollout.pinned_inputs import PinnedInputs
from reconcile.state.checkpoint import Checkpoint
from reconcile.state.secrets import StateStore
from reconcile.state.summaries import as_last_selected
from reconcile.status import Summary, cut_short, summarize
from ssa.cancellation import uninterrupted


async def run_pass(bundle: Bundle, context: PassContext) -> Summary | None:
    """None once a deleted Bundle is cleaned up.

    Raises Superseded if the inputs changed meanwhile, and ReconcileError if status or the stored
    state could not be written or a summary's not read. Any other failure is in the summary.
    """
    services = context.services
    store = StateStore(services.client, bundle, services.stored, services.state_lists)
    bundle = await with_whole_status(bundle, context, store)
    selection = await _selection(bundle, context)
    if isinstance(selection, Selection):
        bundle = bundle.with_selected(list(selection.clusters.values()))
    else:
        bundle = as_last_selected(bundle)
    checkpoint = Checkpoint(bundle, store, context.write_status, context.write_progress)
    try:
        return await _run(bundle, context, checkpoint, selection)
    finally:
        checkpoint.release()


async def _run(
    bundle: Bundle,
    context: PassContext,
    checkpoint: Checkpoint,
    selection: Selection | ReconcileError | None,
) -> Summary | None:
    try:
        with error_context(""):
            if selection is not None:
                outcome = await _until_superseded(bundle, context, checkpoint, selection)
            elif verdict := await uninstall.finalize(bundle, context, checkpoint):
                outcome = Outcome(verdict)
            else:
                return None
    except ReconcileError as exc:
        outcome = Outcome(Verdict.of(exc))
    # The Bundle may be edited or suspended at this moment. What was done is reported all the same.
    return await uninterrupted(_conclude(bundle, context, checkpoint, outcome))


async def _selection(bundle: Bundle, context: PassContext) -> Selection | ReconcileError | None:
    """A deleted Bundle needs none: status knows every cluster that it is on."""
    if bundle.metadata.deletion_timestamp:
        return None
    try:
        return await Selection.of(bundle, context)
    except ReconcileError as exc:
        return exc


async def _conclude(
    bundle: Bundle, context: PassContext, checkpoint: Checkpoint, outcome: Outcome
) -> Summary:
    try:
        summary = summarize(bundle, await checkpoint.current(), outcome, datetime.now(UTC))
        await checkpoint.write(summary.status)
    except Exception:
        _report_changes(context, outcome)
        raise
    for notice in summary.notices:
        context.notify(notice)
    with bookkeeping("removing old state"):
        await checkpoint.tidy()
    return summary


async def _until_superseded(
    bundle: Bundle,
    context: PassContext,
    checkpoint: Checkpoint,
    selection: Selection | ReconcileError,
) -> Outcome:
    if isinstance(selection, ReconcileError):
        fleet = FleetRollout(bundle, context, checkpoint, PinnedInputs(bundle, context))
        return await fleet.stand_still(selection)
    checkpoint.note_selected(selection.clusters)
    pinned = PinnedInputs(bundle, context, selection)
    fleet = FleetRollout(bundle, context, checkpoint, pinned)
    rollout, watch = asyncio.create_task(fleet.run()), asyncio.create_task(pinned.watch())
    try:
        await asyncio.wait((rollout, watch), return_when=asyncio.FIRST_COMPLETED)
        outcome = rollout.result() if rollout.done() else await watch
        await end_all([watch])
        return await publisher.conclude(bundle, context, checkpoint, pinned.promotion, outcome)
    except BaseException:
        # A write may be under way. It lands, and is reported, before the next pass starts.
        await end_all([rollout])
        _report_changes(context, fleet.so_far())
        raise
    finally:
        await end_all([watch])


def _report_changes(context: PassContext, outcome: Outcome) -> None:
    for notice in cut_short(outcome):
        context.notify(notice)
