"""What is known of a Bundle on one cluster: its inventory, its history, and how far a rollout is.

Each method of `Progress` is one transition, named after what happened. None of them outlives the
process until `commit` has returned.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from api.v1alpha1 import (
    AnalysisStatus,
    Clearance,
    DriftIgnore,
    HistoryEntry,
    Hold,
    InstanceStatus,
    Inventory,
    ModuleStatus,
    Phase,
    Result,
    StageStatus,
    TargetStatus,
)
from api.v1alpha1.names import Reason
from reconcile.errors import Masked, TerminalError
from reconcile.revision import InstanceRevision, Revision, digest_of
from reconcile.text import selector
from reconcile.text.masking import NO_TEXT
from reconcile.text.messages import clip
from ssa.objects import Ref

InstanceKey = tuple[str, str]

HISTORY_LENGTH = 5
MESSAGE_LENGTH = 512
_REFUSED_LISTED = 10
_BROKEN = (Phase.FAILED, Phase.UNHEALTHY)


def refs(inventory: Inventory | None) -> list[Ref]:
    return [Ref.parse(entry.id, entry.v) for entry in inventory.entries] if inventory else []


def head(state: TargetStatus) -> HistoryEntry | None:
    """The revision that was last started."""
    return state.history[0] if state.history else None


def entry(state: TargetStatus, revision_id: str | None) -> HistoryEntry | None:
    return next((e for e in state.history or () if e.id == revision_id), None)


def is_applied(state: TargetStatus, revision_id: str) -> bool:
    """Whether that content was applied in full and nothing else has been started since."""
    newest = head(state)
    return bool(newest and newest.id == revision_id and newest.result is Result.SUCCEEDED)


def instances(state: TargetStatus) -> dict[InstanceKey, InstanceStatus]:
    return {(status.namespace, status.name): status for status in state.instances or ()}


def hook_run_id(applied: str | None, wanted: str) -> str:
    """Names one install or upgrade of an instance. Every retry of it has the same name."""
    return digest_of([applied, wanted])


def delete_run_id(installed: str) -> str:
    return digest_of(["delete", installed])


def installed_digest(status: InstanceStatus) -> str | None:
    """What a hook run starts from. Adopted content has no digest, and goes under one name."""
    if status.uninstalled:
        return None
    return "adopted" if status.adopted else status.applied


class Progress:
    def __init__(
        self, state: TargetStatus, inventory: Iterable[Ref], commit: Callable[[], Awaitable[None]]
    ) -> None:
        self.state = state
        self.commit = commit
        # What the pass is doing, for the conditions. While it repeats a failed attempt this is
        # empty, so that the failure stays in sight and a retry that fails alike writes nothing.
        self.activity = ""
        self.activity_reason = Reason.PROGRESSING
        self.inventory_changed = False
        self._repeating = False
        self._inventory = {ref: ref for ref in inventory}

    @property
    def inventory(self) -> list[Ref]:
        return list(self._inventory.values())

    def tracks(self, ref: Ref) -> bool:
        return ref in self._inventory

    def track(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            known = self._inventory.get(ref)
            if known is None or known.version != ref.version:
                self._inventory[ref] = ref
                self.inventory_changed = True

    def untrack(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            if self._inventory.pop(ref, None) is not None:
                self.inventory_changed = True

    def approve(self, revision_id: str) -> None:
        """The approval is noted, but checked against the annotation until a Clearance has it."""
        self._set(approved=revision_id)

    def record_clearance(self, clearance: Clearance | None) -> None:
        approved = clearance.id if clearance and clearance.approved else None
        self._set(clearance=clearance, approved=approved)

    def revoke_approval(self) -> None:
        """The plan turned out to destroy more than its approver was shown."""
        before = self.state.clearance
        self.record_clearance(before and Clearance(id=before.id, terms=before.terms))

    def plan_done(self) -> None:
        self.record_clearance(None)

    def applied_under(self, rules: Iterable[DriftIgnore]) -> None:
        self._set(ignored=list(filter(_holds_back_changes, rules)) or None)

    def also_under(self, rules: Iterable[DriftIgnore]) -> None:
        before = self.state.ignored or []
        self.applied_under([*before, *(rule for rule in rules if rule not in before)])

    def rollback_asked_at(self, shared_inputs: str | None) -> None:
        self._set(rollback_to_inputs=shared_inputs)

    def skip(self, refs: Iterable[Ref]) -> None:
        self._set(skipped=sorted({*(self.state.skipped or ()), *(r.id for r in refs)}) or None)

    def caught_up(self, refs: Iterable[Ref]) -> None:
        rest = set(self.state.skipped or ()).difference(ref.id for ref in refs)
        self._set(skipped=sorted(rest) or None)

    @property
    def skipped(self) -> list[Ref]:
        ids = set(self.state.skipped or ())
        return [ref for ref in self._inventory.values() if ref.id in ids] if ids else []

    def could_not_undo(self, ref: Ref, cause: Masked) -> None:
        if (hold := self.state.hold) is not None:
            left = {**(hold.left or {}), ref.id: clip(cause, MESSAGE_LENGTH // 2)}
            self._set(hold=hold.model_copy(update={"left": left}))

    def hold(self, hold: Hold) -> None:
        """A rollback starts, or goes on under new inputs."""
        self._set(hold=hold)

    def end_hold(self) -> None:
        self._set(hold=None)
        analysis, newest = self.state.analysis, head(self.state)
        if analysis and newest and analysis.id != newest.id:
            self._set(analysis=None)

    def rollback_handled(self, rollback_to: str | None, release: str | None = None) -> None:
        self._set(last_handled_rollback_to=rollback_to, last_handled_release=release)

    def start_removal(self, clearance: Clearance | None = None) -> None:
        """The cluster left the list. Should it return half cleaned, it is rolled out to again."""
        self._set(removing=True, approved=None, clearance=clearance, analysis=None)
        self._head(result=Result.SUPERSEDED)
        for key, status in instances(self.state).items():
            stages = [StageStatus(name=s.name, phase=Phase.APPLYING) for s in status.stages]
            self._instance(key, stages=stages)

    def cancel_removal(self) -> None:
        if self.state.removing:
            self._set(removing=None, clearance=None)

    def take_over(self, former: "Progress") -> None:
        """The cluster was listed under another name before, whose objects are this one's now."""
        self.track(former.inventory)
        if not self.state.history:
            self._set(**{name: getattr(former.state, name) for name in TargetStatus.model_fields})
            return
        mine = instances(self.state)
        # An instance without stages is one that has left, and is pruned as such.
        left = [
            status.model_copy(update={"stages": []})
            for key, status in instances(former.state).items()
            if key not in mine
        ]
        self._set(instances=[*mine.values(), *left])

    def correct_namespaces(self, old: Revision, new: Revision, digest: str) -> None:
        """The newest revision is stored anew as `new`, with the scopes of kinds that came late.

        It is the same rollout, so its approval and the hooks that have run still count.
        """

        def renamed(revision_id: str | None) -> str | None:
            return new.id if revision_id == old.id else revision_id

        for before, after in zip(old.refs(), new.refs(), strict=True):
            if before != after and self.tracks(before):
                self.untrack([before])
                self.track([after])
        for was, now in zip(old.instances, new.instances, strict=True):
            status = instances(self.state)[was.key]
            start = installed_digest(status)
            if status.hook_run == hook_run_id(start, was.digest):
                self._instance(was.key, hook_run=hook_run_id(start, now.digest))
            if status.applied == was.digest:
                self._instance(was.key, applied=now.digest)
        newest, *older = self.state.history or []
        hold, clearance = self.state.hold, self.state.clearance
        self._set(
            clearance=clearance and clearance.model_copy(update={"id": renamed(clearance.id)}),
            history=[
                newest.model_copy(update={"id": new.id, "digest": digest}),
                *(other for other in older if other.id != new.id),
            ],
            last_applied_id=renamed(self.state.last_applied_id),
            approved=renamed(self.state.approved),
            hold=hold and hold.model_copy(update={"id": renamed(hold.id)}),
        )

    def fall_silent(self) -> None:
        self.activity = ""

    def repeat_failure(self) -> None:
        """What failed or found no data is tried again. Status goes on showing that."""
        self._repeating = True

    def announce(self, activity: Masked) -> None:
        newest = head(self.state)
        if not self._repeating and (newest is None or newest.result is not Result.FAILED):
            self.activity, self.activity_reason = activity, Reason.PROGRESSING

    def announce_analysis(self, activity: Masked) -> None:
        self.activity, self.activity_reason, self._repeating = activity, Reason.ANALYZING, False

    def analyzed(self, analysis: AnalysisStatus) -> None:
        self._set(analysis=analysis)
        if analysis.phase != "Failed":
            self.moved_on()

    def begin(self, new: HistoryEntry, revision: Revision, adopted: Iterable[InstanceKey]) -> None:
        """Make `new` the head of the history; content that already is keeps its progress."""
        newest = head(self.state)
        resumed = newest is not None and newest.id == new.id
        if newest is not None and resumed:
            kept = ("result", "summary", "message", "started_at", "finished_at")
            new = new.model_copy(update={name: getattr(newest, name) for name in kept})
        older = [_superseded(e) for e in self.state.history or () if e.id != new.id]
        applied, hold = self.state.last_applied_id, self.state.hold
        if new.rollback and not (hold and hold.trigger == "Failure"):
            older = [
                e.model_copy(update={"rejected": True}) if e.id == applied else e for e in older
            ]
        known = instances(self.state)
        for key in adopted:
            known[key] = InstanceStatus(namespace=key[0], name=key[1], adopted=True)
        current = [_started(i, known.pop(i.key, None), resumed) for i in revision.instances]
        leaving = [_leaving(status, newest) for status in known.values()]
        # However many revisions follow, the way back and the delete hooks to come must stay.
        room = HISTORY_LENGTH - 1 - any(e.id == applied for e in older[HISTORY_LENGTH - 1 :])
        needed = {applied, *(status.last_rendered_in for status in leaving)}
        older[room:] = [e for e in older[room:] if e.id in needed]
        self._set(
            history=[new.model_copy(update={"rejected": None}), *older],
            instances=current + leaving,
            last_attempted_revision=new.revision,
            approved=new.id if self.state.approved == new.id else None,
        )
        if self.state.clearance and self.state.clearance.id != new.id:
            self._set(clearance=None)
        if (analysis := self.state.analysis) and not resumed:
            # A failed analysis says why a rollback is held, so it stays in sight that long.
            explains = new.rollback and analysis.phase == "Failed" and analysis.id != new.id
            self._set(analysis=analysis if explains else None)
        if self.state.hold and not resumed:
            self._set(hold=self.state.hold.model_copy(update={"left": None}))

    def finish(self, revision: Revision, summary: str, now: str) -> None:
        """Every stage is applied and ready. What is stale may still be in the inventory."""
        newest = head(self.state)
        assert newest is not None
        if newest.result is not Result.SUCCEEDED:
            self._head(result=Result.SUCCEEDED, summary=summary, message=None, finished_at=now)
        analysis = self.state.analysis
        if analysis and analysis.id == newest.id and analysis.phase != "Passed":
            # It was called off before its end.
            self._set(analysis=None)
        for key, status in instances(self.state).items():
            # A stage that never got ready is done with once it is no longer waited for.
            stages = [
                StageStatus(name=s.name, phase=Phase.APPLIED) if s.phase in _BROKEN else s
                for s in status.stages
            ]
            self._instance(key, stages=stages)
        wanted = [ref for ref in revision.refs() if ref in self._inventory]
        ordered = {ref: ref for ref in wanted} | self._inventory
        self.inventory_changed |= list(ordered) != list(self._inventory)
        self._inventory = ordered
        ids = {ref.id for ref in wanted}
        self._set(skipped=[id_ for id_ in self.state.skipped or () if id_ in ids] or None)
        jobs = {job: mark for job, mark in (self.state.finished_jobs or {}).items() if job in ids}
        self._set(
            last_applied_id=newest.id,
            last_applied_revision=newest.revision,
            finished_jobs=jobs or None,
        )

    def summarize(self, summary: str) -> None:
        self._head(summary=summary)

    def fail(self, message: Masked, now: str) -> None:
        newest = head(self.state)
        assert newest is not None
        if newest.result is Result.SUCCEEDED:
            return
        since = newest.finished_at if newest.result is Result.FAILED else now
        self._head(result=Result.FAILED, message=clip(message, MESSAGE_LENGTH), finished_at=since)

    def moved_on(self) -> None:
        """A retry got past what stopped the attempt."""
        if (newest := head(self.state)) and newest.result is Result.FAILED:
            self._head(result=Result.PROGRESSING, message=None, finished_at=None)

    def stage(
        self,
        key: InstanceKey,
        name: str,
        phase: Phase,
        message: Masked = NO_TEXT,
        refused: Sequence[Ref] = (),
    ) -> None:
        stages = list(instances(self.state)[key].stages)
        index = next(i for i, stage in enumerate(stages) if stage.name == name)
        before = stages[index].phase
        # A retry passes through the same phases again, which is no news.
        if phase is Phase.APPLYING and before is not Phase.PENDING:
            return
        if phase is Phase.APPLIED and before in (Phase.READY, Phase.UNHEALTHY):
            return
        if before in _BROKEN and phase not in _BROKEN:
            self.moved_on()
        stages[index] = StageStatus(
            name=name,
            phase=phase,
            message=clip(message, MESSAGE_LENGTH) or None,
            refused=[ref.id for ref in sorted(refused)[:_REFUSED_LISTED]] or None,
        )
        self._instance(key, stages=stages)

    def hooks_done(self, key: InstanceKey, run: str) -> list[str]:
        status = instances(self.state)[key]
        return (status.hooks_done or []) if status.hook_run == run else []

    def hooks_cut_short(self, key: InstanceKey, by: str) -> None:
        """The run before is over, and must not find its Jobs if it returns."""
        count = (instances(self.state)[key].hook_runs or 0) + 1
        self._instance(key, hook_run=by, hooks_done=None, hook_runs=count)

    def hook_started(self, key: InstanceKey, run: str) -> None:
        self._instance(key, hook_run=run, hooks_done=self.hooks_done(key, run) or None)

    def hook_succeeded(self, key: InstanceKey, run: str, hook: str) -> None:
        self._instance(key, hook_run=run, hooks_done=[*self.hooks_done(key, run), hook])
        self.moved_on()

    def jobs_finished(self, jobs: Mapping[str, str]) -> None:
        self._set(finished_jobs={**(self.state.finished_jobs or {}), **jobs})

    def instance_completed(self, instance: InstanceRevision) -> None:
        if (status := instances(self.state)[instance.key]).hook_run:
            self._instance(instance.key, hook_runs=(status.hook_runs or 0) + 1)
        self._instance(
            instance.key,
            applied=instance.digest,
            adopted=None,
            hook_run=None,
            hooks_done=None,
            uninstalled=None,
        )

    def instance_uninstalled(self, key: InstanceKey) -> None:
        self._instance(key, uninstalled=True)

    def instance_removed(self, key: InstanceKey) -> None:
        rest = [status for other, status in instances(self.state).items() if other != key]
        self._set(instances=rest or None)

    def _set(self, **fields: Any) -> None:
        self.state = self.state.model_copy(update=fields)

    def _instance(self, key: InstanceKey, **fields: Any) -> None:
        known = instances(self.state)
        known[key] = known[key].model_copy(update=fields)
        self._set(instances=list(known.values()))

    def _head(self, **fields: Any) -> None:
        newest, *older = self.state.history or []
        self._set(history=[newest.model_copy(update=fields), *older])


def _holds_back_changes(rule: DriftIgnore) -> bool:
    """One for a whole object does not, and an invalid one must not outlast its correction."""
    try:
        selector.check(rule.target)
    except TerminalError:
        return False
    return any(rule.paths)


def _superseded(old: HistoryEntry) -> HistoryEntry:
    unfinished = old.result is Result.PROGRESSING
    return old.model_copy(update={"result": Result.SUPERSEDED}) if unfinished else old


def _leaving(status: InstanceStatus, newest: HistoryEntry | None) -> InstanceStatus:
    if status.stages and status.applied and newest and newest.delete_hooks:
        status = status.model_copy(update={"last_rendered_in": newest.id})
    return status.model_copy(update={"stages": []})


def _started(
    instance: InstanceRevision, before: InstanceStatus | None, resumed: bool
) -> InstanceStatus:
    status = before or InstanceStatus(name=instance.name, namespace=instance.namespace)
    module = instance.module
    pending = [StageStatus(name=stage.name, phase=Phase.PENDING) for stage in instance.stages]
    return status.model_copy(
        update={
            "module": ModuleStatus(
                repository=module.repository or None, version=module.version, digest=module.digest
            ),
            "last_rendered_in": None,
            "depends_on": list(instance.depends_on) or None,
            "stages": status.stages if resumed and status.stages else pending,
        }
    )
