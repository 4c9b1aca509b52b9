"""`history`: lists the stored revisions, or shows what one of them changed."""

from api.v1alpha1 import HistoryEntry, Result, TargetStatus
from controller.cli import terminal
from controller.cli.changes import text
from controller.cli.errors import UserError
from controller.cli.live.session import CommandSession
from controller.cli.terminal import GREEN, RED, Styled, Table, one_line, say
from controller.inspection import verdict
from controller.inspection.promotion import origin_of
from controller.inspection.stored import changes_of, read_revisions
from reconcile.text.messages import age, short_digests
from ssa.objects import Object

_HEADER = ("cluster", "id", "age", "revision", "result", "message")
_COLOURS = {Result.SUCCEEDED: GREEN, Result.FAILED: RED}


async def show(
    session: CommandSession, name: str, cluster: str | None, output: str | None, *, header: bool
) -> None:
    bundle = await session.bundle(name)
    targets = verdict.targets(bundle, cluster)
    entries = [(where, t, entry) for where, t in targets.items() for entry in t.history or ()]
    if output:
        terminal.print_data([_as_data(*item) for item in entries], output)
    elif entries:
        first = 0 if any(targets) else 1
        Table(_HEADER[first:], show_header=header).print([_row(*item)[first:] for item in entries])
    else:
        terminal.warning(f"Bundle {bundle.name} has no revision: {verdict.ready_message(bundle)}")


def _row(cluster: str, target: TargetStatus, entry: HistoryEntry) -> list[str | Styled]:
    remarks = {
        "applied": entry.id == target.last_applied_id,
        "rollback": entry.rollback,
        "rejected": entry.rejected,
        "held": target.hold and target.hold.id == entry.id,
    }
    remark = ", ".join(word for word, applies in remarks.items() if applies)
    return [
        cluster,
        entry.id,
        age(entry.started_at),
        short_digests(entry.revision),
        Styled(entry.result + f" ({remark})" * bool(remark), _COLOURS.get(entry.result, "")),
        "; ".join(filter(None, [entry.message or entry.summary, origin_of(entry)])),
    ]


def _as_data(cluster: str, target: TargetStatus, entry: HistoryEntry) -> Object:
    fields = entry.model_dump(mode="json", by_alias=True, exclude_none=True)
    return {"cluster": cluster, "applied": entry.id == target.last_applied_id, **fields}


async def show_one(
    session: CommandSession, name: str, wanted: str, cluster: str | None, output: str | None
) -> None:
    bundle = await session.bundle(name)
    for where, target in verdict.targets(bundle, cluster).items():
        if entry := verdict.find_entry(target.history or [], wanted):
            stored = await read_revisions(session.client, bundle, target)
            if (report := changes_of(bundle, where, target, entry, stored)) is None:
                raise UserError(f"cannot show revision {entry.id}: {stored.problem}")
            if output:
                data = _as_data(where, target, entry) | {"diff": text.as_data(report)}
                return terminal.print_data(data, output)
            say(f"Revision {one_line(verdict.describe_change(target, entry))}")
            if origin := origin_of(entry):
                say(one_line(origin))
            if entry.message:
                say(Styled(one_line(entry.message), RED))
            return text.print_reports([report])
    see = verdict.command("history", bundle)
    raise UserError(f"Bundle {bundle.name} has no stored revision {wanted!r}; see {see}")
