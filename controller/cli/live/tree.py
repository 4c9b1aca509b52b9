"""`tree`: prints the clusters, instances, stages and objects that `survey.py` gathers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from api.v1alpha1 import (
    AnalysisStatus,
    Bundle,
    ClusterStatus,
    HistoryEntry,
    Phase,
    Result,
    TargetStatus,
)
from api.v1alpha1.names import ConditionType
from controller.cli import terminal
from controller.cli.changes import text
from controller.cli.live import fleet_digest
from controller.cli.live.session import CommandSession
from controller.cli.terminal import BOLD, DIM, GREEN, RED, YELLOW, Styled, one_line, say
from controller.inspection import signs, verdict
from controller.inspection.signs import Sign
from controller.inspection.stored import changes_of, read_revisions
from controller.inspection.survey import (
    ABSENT,
    PENDING,
    UNKNOWN,
    ClusterSurvey,
    InstanceSurvey,
    ObjectHealth,
    StageSurvey,
    survey,
)
from controller.inspection.verdict import RunState
from reconcile import steering_notes
from reconcile.concurrency import each
from reconcile.conditions import current_ready
from reconcile.diff.report import Report
from reconcile.state.summaries import FLEET_IN_FULL, is_failing
from reconcile.text.messages import join_first, short_digests
from ssa.health import State
from ssa.objects import Object

_SYMBOLS = {
    Sign.GOOD: Styled("✔", GREEN),
    Sign.BAD: Styled("✗", RED),
    Sign.BUSY: Styled("◎", YELLOW),
    Sign.IDLE: Styled("·", DIM),
    Sign.UNKNOWN: Styled("?", YELLOW),
}
_OF_RUN = {RunState.READY: Sign.GOOD, RunState.FAILED: Sign.BAD}
_CHANGE_LINES = 40


@dataclass(frozen=True, slots=True)
class _ClusterView:
    name: str
    status: TargetStatus
    survey: ClusterSurvey
    # What the revision under suspicion changed.
    change: Report | None
    unreadable: str


@dataclass(slots=True)
class _Node:
    sign: Sign
    label: str
    state: str = ""
    children: list["_Node"] = field(default_factory=list)


async def show(
    session: CommandSession, name: str, cluster: str | None, output: str | None, *, compact: bool
) -> None:
    bundle = await session.bundle(name)

    async def look(item: tuple[str, TargetStatus]) -> _ClusterView:
        where, target = item
        stored = await read_revisions(session.client, bundle, target)
        entry, change = _suspect(bundle, target), None
        compared = entry and verdict.last_good_before(target.history or [], entry)
        if entry and compared:
            change = changes_of(bundle, where, target, entry, stored)
        found = await survey(session.client, bundle, target, stored)
        return _ClusterView(where, target, found, change, stored.problem)

    targets, rest = verdict.targets(bundle, cluster), list[ClusterStatus]()
    if len(targets) > FLEET_IN_FULL and not output:
        rest = [target for target in targets.values() if isinstance(target, ClusterStatus)]
        chosen = {"", *fleet_digest.worth_a_look(rest)}
        targets = {where: target for where, target in targets.items() if where in chosen}
        rest = [target for target in rest if target.name not in chosen]
    clusters = await each(list(targets.items()), look)
    if problem := next((c.unreadable for c in clusters if c.unreadable), ""):
        terminal.warning(f"objects may not be placed in their stages: {problem}")
    if caveat := next((c.survey.caveat for c in clusters if c.survey.caveat), ""):
        terminal.warning(caveat)
    for found in clusters:
        if found.survey.problem:
            terminal.warning(f"cannot look into cluster {found.name}: {found.survey.problem}")
    if output:
        return terminal.print_data(_as_data(bundle, clusters), output)
    _print_head(bundle)
    nodes = [node for found in clusters for node in _cluster_nodes(found, compact)]
    _print_nodes([*nodes, *map(_summary_node, fleet_digest.alike(rest))])
    if rest:
        say(f"{verdict.command('tree --cluster NAME', bundle)} shows one cluster's objects")
    for found in clusters:
        _print_change(bundle, found)
    return None


def _suspect(bundle: Bundle, target: TargetStatus) -> HistoryEntry | None:
    """The revision to blame. One that succeeded may explain bad health, but not a failed build."""
    entry = None if target.removing else verdict.suspect(target)
    healthy = bundle.status.condition(ConditionType.HEALTHY)
    fine = isinstance(target, ClusterStatus) and target.ready
    unhealthy = healthy is not None and healthy.status == "False" and not fine
    return entry if entry and (unhealthy or entry.result is not Result.SUCCEEDED) else None


def _print_head(bundle: Bundle) -> None:
    title = Styled(f"Bundle/{bundle.namespace}/{bundle.name}", BOLD)
    state = short_digests(verdict.ready_message(bundle)).replace("\n", "\n│   ")
    say(_SYMBOLS[_OF_RUN.get(verdict.verdict(bundle), Sign.BUSY)], " ", title, f"  {state}")
    for remark in _remarks(bundle):
        say(f"│ {short_digests(one_line(remark))}")


def _remarks(bundle: Bundle) -> Iterator[str]:
    status, ready = bundle.status, bundle.status.condition(ConditionType.READY)
    if bundle.metadata.deletion_timestamp:
        yield f"being deleted since {bundle.metadata.deletion_timestamp}"
    if held := steering_notes.held(raw := bundle.dump()):
        yield held
    if bundle.spec.suspend:
        yield steering_notes.suspension(raw)
    elif ready and not current_ready(bundle):
        yield "the controller has not reported on the last edit yet"
    if status.last_attempted_revision not in (None, status.last_applied_revision):
        applied = status.last_applied_revision or "none"
        yield f"revision attempted: {status.last_attempted_revision}, last applied: {applied}"
    if (drift := status.condition(ConditionType.DRIFTED)) and drift.status == "True":
        yield f"{drift.reason}: {drift.message}"
    if status.plan:
        yield f"{verdict.command('diff', bundle)} shows the plan that is waiting"


def _cluster_nodes(cluster: _ClusterView, compact: bool) -> list[_Node]:
    found, status = cluster.survey, cluster.status
    nodes = [_instance_node(instance, compact) for instance in found.instances]
    nodes += _item_nodes(found.others, compact)
    if status.analysis and not (compact and status.analysis.phase == "Passed"):
        nodes.append(_analysis_node(status.analysis))
    if found.stale:
        nodes.append(
            _Node(Sign.IDLE, "no longer rendered", children=_item_nodes(found.stale, False))
        )
    if not isinstance(status, ClusterStatus):
        return nodes
    label = f"cluster {status.name}" + f" (group {status.group})" * bool(status.group)
    stages = (stage for instance in found.instances for stage in instance.stages)
    message = "" if any(stage.message for stage in stages) else status.message or ""
    state = _state(status.reason or "", short_digests(message))
    return [_Node(_cluster_sign(status), label, state, nodes)]


def _summary_node(clusters: Sequence[ClusterStatus]) -> _Node:
    first, names = clusters[0], join_first([cluster.name for cluster in clusters], 3, ", ")
    label = f"{len(clusters)} cluster{'s' * (len(clusters) > 1)}"
    label += f" (group {first.group})" * bool(first.group) + f": {names}"
    state = _state(first.reason or "", short_digests(first.message or ""))
    return _Node(_cluster_sign(first), label, state)


def _cluster_sign(status: ClusterStatus) -> Sign:
    return Sign.GOOD if status.ready else Sign.BAD if is_failing(status) else Sign.BUSY


def _analysis_node(analysis: AnalysisStatus) -> _Node:
    signs = {"Passed": Sign.GOOD, "Failed": Sign.BAD}
    nodes = [
        _Node(
            signs.get(metric.result, Sign.BUSY),
            f"metric {metric.name}",
            _state(metric.result, metric.message or metric.value or ""),
        )
        for metric in analysis.metrics or ()
    ]
    state = _state(analysis.phase, f"{analysis.passed} passed, {analysis.failed} failed")
    return _Node(signs.get(analysis.phase, Sign.BUSY), f"analysis of {analysis.id}", state, nodes)


def _instance_node(instance: InstanceSurvey, compact: bool) -> _Node:
    status = instance.status
    nodes = [_stage_node(stage, compact) for stage in instance.stages]
    if hooks := _item_nodes(instance.hooks, compact):
        nodes.append(_Node(_worst(hooks), "hooks", children=hooks))
    nodes += _item_nodes(instance.others, compact)
    facts = [f"namespace {status.namespace}"]
    if module := ":".join(filter(None, (status.module.repository, status.module.version))):
        facts.append(f"module {module}")
    if status.depends_on:
        facts.append(f"after {' and '.join(status.depends_on)}")
    return _Node(_worst(nodes), f"instance {status.name} ({', '.join(facts)})", children=nodes)


def _stage_node(stage: StageSurvey, compact: bool) -> _Node:
    overdue = stage.phase is Phase.UNHEALTHY
    explained = overdue and any(item.message and item.state != UNKNOWN for item in stage.items)
    state = _state(stage.phase, "" if explained else stage.message)
    nodes = _item_nodes(stage.items, compact, signs.of_unready_in(stage))
    return _Node(signs.of_stage(stage), f"stage {stage.name}", state, nodes)


def _item_nodes(
    items: Sequence[ObjectHealth], compact: bool, unready: Sign = Sign.BUSY
) -> list[_Node]:
    return [
        _Node(signs.of_object(i, unready), str(i.ref), _state(i.state, i.message))
        for i in items
        if not (compact and i.state in (State.CURRENT, ABSENT, PENDING))
    ]


def _state(word: str, message: str) -> str:
    return f"{word}: {message}" if message else word


def _worst(nodes: Sequence[_Node]) -> Sign:
    return signs.worst([node.sign for node in nodes])


def _print_nodes(nodes: Sequence[_Node], indent: str = "") -> None:
    for node in nodes:
        branch, stem = ("└── ", "    ") if node is nodes[-1] else ("├── ", "│   ")
        text = f" {one_line(node.label)}  {one_line(node.state)}".rstrip()
        say(indent + branch, _SYMBOLS[node.sign], text)
        _print_nodes(node.children, indent + stem)


def _print_change(bundle: Bundle, cluster: _ClusterView) -> None:
    if (entry := _suspect(bundle, cluster.status)) is None:
        return
    where = f" on cluster {cluster.name}" if cluster.name else ""
    say()
    title = Styled(f"Last change{where}: ", BOLD)
    say(title, one_line(verdict.describe_change(cluster.status, entry)))
    if cluster.change is None:
        return
    # Whole new objects would crowd out the changed fields, which are the likelier cause.
    lines = text.lines(cluster.change, contents=False)
    for line in islice(lines, _CHANGE_LINES):
        say(line)
    if next(lines, None):
        more = f"history {bundle.name} {entry.id} -n {bundle.namespace}"
        say(f"... `timoni-controller {more}` shows the rest")


def _as_data(bundle: Bundle, clusters: Sequence[_ClusterView]) -> Object:
    ready = bundle.status.condition(ConditionType.READY)
    return {
        "name": bundle.name,
        "namespace": bundle.namespace,
        "ready": ready.status if ready else "Unknown",
        "reason": ready.reason if ready else "",
        "message": ready.message if ready else "",
        "clusters": [
            {
                "name": cluster.name,
                "error": cluster.survey.problem,
                "instances": [_instance_data(instance) for instance in cluster.survey.instances],
                "stale": _items_data(cluster.survey.stale),
                "objects": _items_data(cluster.survey.others),
                "analysis": cluster.status.analysis and cluster.status.analysis.dump(),
                "lastChange": text.as_data(cluster.change) if cluster.change else None,
            }
            for cluster in clusters
        ],
    }


def _instance_data(instance: InstanceSurvey) -> Object:
    return {
        "name": instance.status.name,
        "namespace": instance.status.namespace,
        "module": instance.status.module.model_dump(mode="json", exclude_none=True),
        "stages": [
            {
                "name": stage.name,
                "phase": str(stage.phase),
                "message": stage.message,
                "objects": _items_data(stage.items),
            }
            for stage in instance.stages
        ],
        "hooks": _items_data(instance.hooks),
        "objects": _items_data(instance.others),
    }


def _items_data(items: Sequence[ObjectHealth]) -> list[Object]:
    return [
        {
            "apiVersion": item.ref.api_version,
            "kind": item.ref.kind,
            "namespace": item.ref.namespace,
            "name": item.ref.name,
            "health": str(item.state),
            "message": item.message,
        }
        for item in items
    ]
