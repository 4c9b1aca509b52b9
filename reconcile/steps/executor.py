"""Carries out the steps of a Plan on one cluster, and decides nothing."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime

from api.v1alpha1 import Phase, names
from api.v1alpha1.names import HookEvent, Reason
from reconcile import plan as steps
from reconcile import removal_plan
from reconcile.cluster.context import ClusterContext
from reconcile.cluster.deletion_gate import DeletionGate
from reconcile.cluster.deletion_rules import Consent, Fate, Purpose, Ruling
from reconcile.cluster.ownership import is_waited_for
from reconcile.errors import ReconcileError, error_context
from reconcile.kinds import VOLUMES
from reconcile.lean import lean
from reconcile.plan import InstancePlan, Plan, Step
from reconcile.render.namespaces import undeclared_kinds
from reconcile.rendered import Stage
from reconcile.revision import InstanceRevision, digest_of
from reconcile.state.progress import Progress, delete_run_id, head
from reconcile.steps import expiring_jobs, timoni_record, waiting
from reconcile.steps.applier import Applier, commit_before_write, ensure_namespace
from reconcile.steps.deleter import Deleter
from reconcile.steps.handover import hand_over
from reconcile.steps.hook_runs import run_hooks
from reconcile.text.messages import annotate_advice, join_first
from ssa.objects import Ref

_SKIP_HINT = f"to go on without delete hooks, {annotate_advice(names.SKIP_DELETE_HOOKS, 'true')}"


@dataclass(slots=True)
class Executor:
    cluster: ClusterContext
    progress: Progress
    consent: Consent = field(default_factory=Consent)
    changes: list[tuple[Ref, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The instances whose steps failed, and the stale objects that are annotated to be left alone.
    failed: list[str] = field(default_factory=list)
    left_alone: list[Ref] = field(default_factory=list)
    _plan: Plan | None = field(default=None, init=False)
    _rendered: frozenset[Ref] = field(default=frozenset(), init=False)
    _late_kinds: set[tuple[str, str]] = field(default_factory=set, init=False)

    def summary(self, since: int) -> str:
        """Counts of the changes from that index on."""
        counts = Counter(action for _, action in self.changes[since:])
        return ", ".join(f"{n} {action}" for action, n in counts.items()) or "no object changed"

    def changed(self, ref: Ref, action: str) -> None:
        self.changes.append((ref, action))

    async def roll_out(self, plan: Plan) -> None:
        """Run each instance once those before it are complete. A failure stops only those after."""
        self._plan, self._late_kinds = plan, undeclared_kinds(plan.revision)
        self._rendered = frozenset(map(Ref.of, plan.revision.objects()))
        tasks: dict[str, asyncio.Task[bool]] = {}
        errors: dict[int, Exception] = {}

        async def run(index: int, item: InstancePlan) -> bool:
            if not all([await tasks[name] for name in item.after]):
                return False
            try:
                await self._instance(plan, item)
            except Exception as exc:
                errors[index] = exc
                self.failed.append(item.instance.name)
            return index not in errors

        async with asyncio.TaskGroup() as group:
            for index, item in enumerate(plan.instances):
                tasks[item.instance.name] = group.create_task(run(index, item))
        if errors:
            raise _as_one([errors[index] for index in sorted(errors)])
        self.cluster.observed.recorded = lean(())

    async def confirm_ready(self, plan: Plan) -> None:
        """Repeat the plan's waits. They cost no request while the watches show no change."""
        for item in plan.instances:
            for step in item.steps:
                if isinstance(step, steps.Wait):
                    with error_context(where := _where(item.instance, step)):
                        await self._wait(item.instance, step.stage, where, again=True)

    async def remove(self, plan: Plan) -> None:
        """Run the steps that delete. The caller has made sure that the plan is still wanted."""
        cluster, progress = self.cluster, self.progress
        purpose = Purpose.UNINSTALL if plan.is_uninstall else Purpose.PRUNE
        rendered = plan.last_rendered
        gate = DeletionGate(
            cluster.clients,
            cluster.owner,
            purpose,
            doomed=[
                ref for s in plan.removal if isinstance(s, removal_plan.Delete) for ref in s.refs
            ],
            staying=plan.staying,
            rendered=rendered,
            lists=cluster.dependents,
        )
        deleter = Deleter(cluster, progress, self.changed, gate, self._removal_consent(plan))
        if plan.is_uninstall and cluster.bundle.spec.deletion_policy == "WaitForTermination":
            deleter.propagation = "Foreground"
        for step in plan.removal:
            match step:
                case removal_plan.HandOver():
                    await hand_over(cluster, progress, step, rendered, self.changed)
                case removal_plan.Delete(refs):
                    await deleter.remove(refs)
                case removal_plan.RunDeleteHooks(instance, event):
                    await self._delete_hooks(instance, event)
                case removal_plan.NoteUninstalled(key):
                    progress.instance_uninstalled(key)
                    await progress.commit()
                case removal_plan.DeleteRecord(key):
                    await timoni_record.delete_record(cluster, key)
                case removal_plan.ForgetInstance(key):
                    progress.instance_removed(key)
                case removal_plan.StopForLostHooks(error):
                    cause = f"the delete hooks cannot be read ({_SKIP_HINT}): {error.message}"
                    raise error.reworded(cause)
        deleter.release()
        self.left_alone = [ruling.ref for ruling in deleter.ruled(Fate.LEAVE)]
        self.warnings += [
            f"{ruling.ref} was not deleted, since {ruling.why}"
            for ruling in deleter.ruled(Fate.RELEASE)
            if ruling.why
        ]
        deleter.require_nothing_held()

    def _removal_consent(self, plan: Plan) -> Consent:
        """A rollback deletes only what the rejected revision created, and needs no approval."""
        if plan.rollback and plan.new_content:
            return Consent()
        # What the plan's own delete hooks create was not there to be listed. A volume among that
        # may hold the backup, so pruning it needs a yes of its own.
        hooks = (Ref.of(obj) for objects in plan.hook_groups for obj in objects)
        own = {
            t
            for ref in hooks
            if ref not in plan.stale and (plan.is_uninstall or ref.group_kind not in VOLUMES)
            for t in Ruling(ref, Fate.DELETE).tokens("delete")
        }
        approved = self.consent.approved
        return replace(self.consent, approved=None if approved is None else approved | own)

    async def _delete_hooks(self, instance: InstanceRevision, event: HookEvent) -> None:
        run = delete_run_id(instance.digest)
        step = steps.RunHooks(event, instance.hook_objects(event), run)
        try:
            with error_context(f"instance {instance.name}, {event} hook"):
                await run_hooks(self._applier(instance), instance.key, step)
        except ReconcileError as exc:
            raise exc.reworded(f"{exc.message} ({_SKIP_HINT})") from exc

    def _applier(self, instance: InstanceRevision) -> Applier:
        plan = self._plan
        restores = (
            any(item.restores and item.instance is instance for item in plan.instances)
            if plan
            else False
        )
        return Applier(
            self.cluster,
            self.progress,
            instance.health_checks,
            Consent() if restores and plan and plan.rollback else self.consent,
            self.changed,
            self._late_kinds,
            restores,
            self.warnings.append,
            self._rendered,
        )

    async def _instance(self, plan: Plan, item: InstancePlan) -> None:
        for step in item.steps:
            with error_context(where := _where(item.instance, step)):
                await self._step(plan, item.instance, step, where)
        if plan.new_content:
            self.progress.instance_completed(item.instance)

    async def _step(self, plan: Plan, instance: InstanceRevision, step: Step, where: str) -> None:
        cluster, progress = self.cluster, self.progress
        match step:
            case steps.EnsureNamespace(name):
                await ensure_namespace(cluster, name, lambda ref: self._namespace_labels(plan, ref))
            case steps.Inherit(refs):
                progress.track(refs)
                await commit_before_write(cluster, progress)
                await timoni_record.inherit(cluster, instance.key, refs)
            case steps.RunHooks():
                progress.announce(cluster.mask(where))
                await run_hooks(self._applier(instance), instance.key, step)
            case steps.Apply(stage):
                await self._apply(instance, stage, where)
            case steps.ApplyObjects(objects):
                await self._applier(instance).apply(objects)
            case steps.Wait(stage):
                await self._wait(instance, stage, where)
            case steps.ReleaseJobs(stage):
                expiring = list(filter(steps.expires, stage.objects))
                progress.jobs_finished({Ref.of(job).id: digest_of(job) for job in expiring})
                await progress.commit()
                for job in expiring:
                    await expiring_jobs.restore_ttl(cluster, job)
            case steps.Record():
                await self._record(plan, instance)

    async def _record(self, plan: Plan, instance: InstanceRevision) -> None:
        cluster, newest = self.cluster, head(self.progress.state)
        assert newest is not None
        name, at = plan.revision.bundle_name, newest.started_at
        record = digest_of([newest.digest, at, instance.key])
        if plan.new_content and record in cluster.observed.recorded:
            return
        if warning := await timoni_record.write_record(cluster, name, instance, at):
            self.warnings.append(cluster.mask(warning))
        elif plan.new_content:
            cluster.observed.recorded |= {record}

    async def _namespace_labels(self, plan: Plan, ref: Ref) -> dict[str, str]:
        """A Namespace that is also rendered is the Bundle's from its creation."""
        if ref not in map(Ref.of, plan.revision.objects()):
            return {}
        self.progress.track([ref])
        await self.progress.commit()
        return self.cluster.owner.labels

    async def _apply(self, instance: InstanceRevision, stage: Stage, where: str) -> None:
        cluster, progress = self.cluster, self.progress
        progress.announce(cluster.mask(f"{where}: applying"))
        progress.stage(instance.key, stage.name, Phase.APPLYING)
        try:
            await self._applier(instance).apply(
                expiring_jobs.still_to_run(progress.state, stage.objects)
            )
        except ReconcileError as exc:
            progress.stage(
                instance.key, stage.name, Phase.FAILED, cluster.mask(exc.message), exc.refs
            )
            # Somebody may delete the object to get past an immutable field: retry when they do.
            for ref in exc.refs:
                if seen := cluster.observer.peek(ref):
                    cluster.observed.obstacles[ref] = seen
            raise
        progress.stage(instance.key, stage.name, Phase.APPLIED)

    async def _wait(
        self, instance: InstanceRevision, stage: Stage, where: str, again: bool = False
    ) -> None:
        cluster, progress = self.cluster, self.progress

        async def report(what: str) -> None:
            progress.announce(cluster.mask(f"{where}: waiting for {what}"))
            await progress.commit()

        objects = expiring_jobs.still_to_run(progress.state, stage.objects)
        refs = [Ref.of(obj) for obj in objects if is_waited_for(obj)]
        not_undone = (progress.state.hold and progress.state.hold.left) or {}
        applied = {Ref.of(obj): obj for obj in objects if Ref.of(obj).id not in not_undone}
        newest = head(progress.state)
        since = datetime.fromisoformat(newest.started_at) if newest else None
        try:
            await waiting.ready(
                cluster, refs, instance.health_checks, report, since, applied, again
            )
        except ReconcileError as exc:
            if exc.reason is Reason.HEALTH_CHECK_FAILED:
                progress.stage(instance.key, stage.name, Phase.UNHEALTHY, cluster.mask(exc.message))
            raise
        progress.stage(instance.key, stage.name, Phase.READY)


def _where(instance: InstanceRevision, step: Step) -> str:
    where = f"instance {instance.name}"
    if isinstance(step, steps.RunHooks):
        return f"{where}, {step.event} hook"
    if isinstance(step, steps.Apply | steps.Wait | steps.ReleaseJobs):
        return f"{where}, stage {step.stage.name}"
    return where


def _as_one(errors: list[Exception]) -> Exception:
    """One error for instances that failed side by side; anything unexpected comes first."""
    known = [error for error in errors if isinstance(error, ReconcileError)]
    if len(known) < len(errors):
        return next(error for error in errors if not isinstance(error, ReconcileError))
    return known[0].reworded(join_first([error.message for error in known], 3))
