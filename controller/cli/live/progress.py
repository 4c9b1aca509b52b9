"""Follows a run that was asked for to its own result."""

import contextlib

from api.v1alpha1 import Bundle, Phase
from api.v1alpha1.names import Reason
from controller.cli import terminal
from controller.cli.errors import UserError
from controller.cli.live.watching import states
from controller.inspection import verdict
from controller.inspection.verdict import RunState, parse_bundle
from controller.steering.patches import ReconcileRequest
from reconcile.conditions import UNDER_WAY, current_ready
from ssa.client import Client
from ssa.objects import Object


class ProgressPrinter:
    """Prints what differs between one state of a Bundle and the next."""

    def __init__(self, start: Bundle) -> None:
        self._seen = _stages(start)
        self._activity = ""
        self.last = start

    def show(self, bundle: Bundle) -> None:
        stages, activity = _stages(bundle), _activity(bundle)
        for where, (phase, message) in stages.items():
            if self._seen.get(where) != (phase, message):
                _print(where, phase, message)
        if activity and activity != self._activity:
            terminal.waiting(activity)
        self._seen, self._activity, self.last = stages, activity or self._activity, bundle


def _stages(bundle: Bundle) -> dict[str, tuple[Phase, str]]:
    return {
        verdict.place(cluster, instance.name, stage.name): (stage.phase, stage.message or "")
        for cluster, target in verdict.targets(bundle).items()
        if not target.removing
        for instance in target.instances or ()
        for stage in instance.stages
    }


def _activity(bundle: Bundle) -> str:
    """What the run is waiting for; the stages tell what it applies."""
    ready = current_ready(bundle)
    if ready is None or ready.reason not in UNDER_WAY:
        return ""
    # While a stage is applied, Ready's message repeats the line that is printed for the stage.
    applying = any(phase is Phase.APPLYING for phase, _ in _stages(bundle).values())
    return "" if applying else ready.message


def _print(where: str, phase: Phase, message: str) -> None:
    if phase is Phase.APPLYING:
        terminal.action(f"{where}: applying")
    elif phase is Phase.APPLIED:
        terminal.action(f"{where}: applied")
    elif phase is Phase.READY:
        terminal.success(f"{where}: ready")
    elif phase in verdict.BROKEN:
        terminal.failure(f"{where}: {message or phase.lower()}")


async def follow(client: Client, requested: Object, progress: ProgressPrinter) -> Bundle:
    """The Bundle once the requested run has made it ready; raises UserError otherwise."""
    ours = ReconcileRequest(requested)
    async with contextlib.aclosing(states(client, requested)) as stream:
        while True:
            obj = await anext(stream)
            bundle = parse_bundle(obj)
            progress.show(bundle)
            if bundle.metadata.deletion_timestamp:
                raise UserError(f"Bundle {bundle.name} is being deleted")
            if bundle.spec.suspend:
                raise UserError(f"Bundle {bundle.name} was suspended meanwhile")
            outcome = verdict.verdict(bundle) if ours.answered(obj) else RunState.RUNNING
            if outcome is RunState.READY:
                return bundle
            if outcome is not RunState.RUNNING:
                raise UserError(_why_not_ready(bundle, outcome))


def _why_not_ready(bundle: Bundle, outcome: RunState) -> str:
    if outcome is RunState.HELD:
        lines = [f"Bundle {bundle.name} is waiting: {verdict.ready_message(bundle)}"]
        if (ready := current_ready(bundle)) and ready.reason == Reason.APPROVAL_REQUIRED:
            lines.append(f"review the plan with {verdict.command('approve', bundle)}")
    else:
        lines = [
            f"Bundle {bundle.name} failed: {verdict.ready_message(bundle)}",
            *verdict.last_changes(bundle),
            f"see each object with {verdict.command('tree', bundle)}",
        ]
    return "\n".join(lines)
