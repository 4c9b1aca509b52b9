"""Ends a pass of a Bundle that has spec.promotion: reports what it follows, and publishes.

    remember the release → wait for `after` → note the push in status → push → note that it arrived

The process may be killed between any two of these. A push that status has noted, and not seen
arrive, is looked for in the registry by the next pass.

A failure here leaves the Bundle Ready: its objects are healthy, and dependents should go on.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from api.v1alpha1 import (
    AppliedRecord,
    Bundle,
    PendingRecord,
    PromotionStatus,
    Publish,
    PublishedRecord,
    TargetStatus,
)
from api.v1alpha1.names import ConditionType, Reason
from reconcile.context import PassContext
from reconcile.errors import ReconcileError, StateError, error_context, own_words
from reconcile.inputs.model import PromotionInputs
from reconcile.inputs.record import RecordError, merged
from reconcile.outcome import Notice, Outcome, Standing, Verdict
from reconcile.promotion import releases
from reconcile.promotion.artifact import PUBLISHED_BY, artifact_of
from reconcile.promotion.releases import NotRunError, Release, Running
from reconcile.source.digest import Digest
from reconcile.source.errors import FetchError
from reconcile.source.oci.push import Pusher
from reconcile.state.checkpoint import OWN, Checkpoint
from reconcile.state.format import pack, unpack
from reconcile.state.progress import head
from reconcile.text.messages import timestamp

# The pass says that the Bundle is Ready only afterwards, so a silent registry gets little time.
_REGISTRY_SECONDS = 20


async def conclude(
    bundle: Bundle,
    context: PassContext,
    checkpoint: Checkpoint,
    inputs: Mapping[str, PromotionInputs],
    outcome: Outcome,
) -> Outcome:
    """`inputs` has each cluster whose inputs were resolved."""
    promotion = bundle.spec.promotion
    if promotion is None:
        checkpoint.promotion = None
        return outcome
    states = {name: checkpoint.state(name) for name in checkpoint.clusters or [OWN]}
    before = checkpoint.promotion or PromotionStatus()
    followed = before.from_ if promotion.from_ else None
    if promotion.from_ and outcome.verdict.standing is Standing.READY:
        followed = _applied_record(followed, inputs, states)
        if followed and followed != before.from_ and followed.bundle:
            text = f"promoted {followed.revision} from Bundle {followed.bundle}, in {followed.url}"
            context.notify(_notice(Reason.PROMOTED, text, outcome, alert=bool(outcome.changes)))
    kept = before if promotion.publish else PromotionStatus()
    checkpoint.promotion = kept.model_copy(update={"from_": followed})
    if promotion.publish:
        publisher = _Publisher(bundle, promotion.publish, context, checkpoint, outcome)
        outcome = replace(outcome, publication=await publisher.run(inputs, states))
    if checkpoint.promotion == PromotionStatus():
        checkpoint.promotion = None
    return outcome


def _applied_record(
    before: AppliedRecord | None,
    inputs: Mapping[str, PromotionInputs],
    states: Mapping[str, TargetStatus],
) -> AppliedRecord | None:
    current = next((each.pinned_to for each in inputs.values()), None)
    rolled_back = next((s for s in states.values() if s.hold and not s.hold.following), None)
    if (known := current or before) is None:
        return None
    if rolled_back and (entry := head(rolled_back)):
        # A rollback restores what an earlier record chose, or what no record did.
        if entry.promoted_from is None:
            return None
        known = known.model_copy(update={"revision": entry.promoted_from})
    # A source that is pointed elsewhere has its new URL before it has fetched from there.
    is_same = before and (before.source, before.revision) == (known.source, known.revision)
    return before if is_same else known


class _Publisher:
    def __init__(
        self,
        bundle: Bundle,
        publish: Publish,
        context: PassContext,
        checkpoint: Checkpoint,
        outcome: Outcome,
    ) -> None:
        self._bundle = bundle
        self._publish = publish
        self._context = context
        self._checkpoint = checkpoint
        self._outcome = outcome
        self._where = f"{publish.url}:{publish.tag}"
        # A pass waits for a silent registry only once.
        self._silence: FetchError | None = None

    async def run(
        self, inputs: Mapping[str, PromotionInputs], states: Mapping[str, TargetStatus]
    ) -> Verdict | None:
        """How publishing stands; None while the Bundle is not Ready."""
        outcome = self._outcome
        if outcome.verdict.standing is not Standing.READY:
            # A source that fails for a moment, or a plan at a gate, says nothing about health.
            has_failed = outcome.verdict.standing is Standing.FAILED and outcome.revision
            if outcome.healthy is False or has_failed or outcome.has_unreachable:
                self._start_over()
            self._note(pending=None)
            with suppress(ReconcileError, FetchError):
                await self._look_for_lost_push()
            return None
        if self._bundle.spec.is_fleet and not self._checkpoint.clusters:
            self._start_over()
            text = f"nothing is published to {self._where} while no cluster matches"
            return Verdict(Standing.WAITING, Reason.PROGRESSING, own_words(text))
        if behind := [c.name for c in self._checkpoint.clusters.values() if not c.ready]:
            self._start_over()
            text = f"nothing is published to {self._where} while cluster {behind[0]} is not ready"
            return Verdict(Standing.WAITING, Reason.PROGRESSING, own_words(text))
        try:
            return await self._publish_running(inputs, Running.on(list(states.values())))
        except NotRunError as exc:
            self._start_over()
            text = f"nothing is published to {self._where}: {exc}"
            return Verdict(Standing.WAITING, Reason.PROGRESSING, own_words(text))
        except RecordError as exc:
            self._start_over()
            return self._failure(Standing.STALLED, str(exc))
        except FetchError as exc:
            return self._failure(Standing.FAILED, str(exc))
        except ReconcileError as exc:
            return self._failure(max(Verdict.of(exc).standing, Standing.STALLED), exc.message)

    async def _publish_running(
        self, inputs: Mapping[str, PromotionInputs], running: Running
    ) -> Verdict:
        records = [each.record for each in inputs.values() if each.record]
        known = await self._stored_releases()
        with suppress(ReconcileError, FetchError):
            await self._look_for_lost_push()
        status = self._status
        at_tag = status.published.digest if status.published else None
        found = releases.candidate(running, merged(records) if records else None, known, at_tag)
        release, now = found.release, datetime.now(UTC)

        key = releases.lasting_key(release, self._checkpoint.identities().rollouts)
        since = (status.healthy_key == key and status.healthy_since) or timestamp(now)
        self._note(healthy_key=key, healthy_since=since, pending=None)
        due = releases.due_at(since, self._publish.after_seconds)
        has_qualified = release.digest in (at_tag, status.pushing and status.pushing.digest)
        is_due = has_qualified or found.takes_back or due <= now
        # A rollback leaves the order of the releases as it is. A new mix joins them when it is due.
        is_new = [release] != known[:1] if running.held is None else is_due and release not in known
        if is_new:
            await self._store(releases.remembered(known, release, at_tag))
        if is_due:
            return await self._move_tag(release)
        revision = release.record.revision
        self._note(pending=PendingRecord(revision=revision, due_at=timestamp(due)))
        text = f"{revision} will be published to {self._where} at {timestamp(due)}"
        return Verdict(Standing.WAITING, Reason.SOAKING, own_words(text), due)

    async def _move_tag(self, release: Release) -> Verdict:
        tag, upload = self._publish.tag, artifact_of(release.record)
        text = f"published {release.record.revision} as {self._where}@{release.digest}"
        done = Verdict(Standing.READY, Reason.PUBLISHED, own_words(text))
        last = self._status.published
        is_repeat = last is not None and self._is_here(last) and last.digest == release.digest
        is_repeat &= self._status.pushing is None
        condition = self._bundle.status.condition(ConditionType.PUBLISHED)
        if is_repeat and condition and condition.status == "True" and not self._context.refresh:
            return done
        async with self._registry() as registry:
            if not await registry.is_at(tag, upload.digest):
                found = await registry.manifest(tag)
                holder = found.annotations.get(PUBLISHED_BY) if found else release.record.bundle
                if holder is None:
                    cause = "the tag holds something that is no promotion record, and is left alone"
                    return self._failure(Standing.STALLED, f"{cause}; choose another tag")
                # Two Bundles that each put their own record back would do so for ever.
                if is_repeat and holder != release.record.bundle:
                    cause = "another Bundle has published to the tag since"
                    return self._failure(Standing.STALLED, f"{cause}; give each a tag of its own")
                if found is None or found.digest != upload.digest:
                    await self._announce(release)
                    await registry.push(tag, upload)
                    if is_repeat:
                        text = f"{self._where} had been moved or deleted, and was put back"
                        self._notify(Reason.WARNING, text, error=True)
                    is_repeat = False
        if not is_repeat:
            self._arrived(self._described(release))
        return done

    async def _announce(self, release: Release) -> None:
        """Make sure that nobody has asked for a rollback meanwhile, and note the push."""
        await self._context.confirm_current()
        noted = self._status.pushing
        if not (noted and noted.digest == release.digest and self._is_here(noted)):
            self._note(pushing=self._described(release))
        await self._checkpoint.commit()

    async def _look_for_lost_push(self) -> None:
        """The process may have been killed, or the answer lost, after the tag had moved."""
        if (pushing := self._status.pushing) is None:
            return
        if not self._is_here(pushing):
            self._note(pushing=None)
            return
        async with self._registry() as registry:
            found = await registry.manifest(pushing.tag)
        if found and found.digest == Digest.parse(pushing.digest):
            self._arrived(pushing)

    def _arrived(self, record: PublishedRecord) -> None:
        self._note(published=record, pushing=None)
        text = f"published {record.revision} as {self._where}@{record.digest}"
        self._notify(Reason.PUBLISHED, text)

    @asynccontextmanager
    async def _registry(self) -> AsyncIterator[Pusher]:
        if self._silence:
            raise self._silence
        context = self._context
        await context.pause(0)
        try:
            async with asyncio.timeout(_REGISTRY_SECONDS):
                with error_context(""):
                    yield await context.services.resolver.pusher(self._bundle, context.reader)
        except TimeoutError:
            self._silence = FetchError(f"the registry took over {_REGISTRY_SECONDS}s")
            raise self._silence from None

    async def _stored_releases(self) -> list[Release]:
        """If they are lost, only a rollback to one of them is the worse for it."""
        with suppress(StateError):
            if digest := self._status.releases_digest:
                stored = await self._checkpoint.store.load(digest, unpack)
                return list(map(Release.load, stored["releases"]))
        return []

    async def _store(self, kept: list[Release]) -> None:
        packed = pack({"releases": [release.dump() for release in kept]})
        await self._checkpoint.store.save(packed)
        self._note(releases_digest=packed.digest)

    def _described(self, release: Release) -> PublishedRecord:
        return PublishedRecord(
            url=self._publish.url,
            tag=self._publish.tag,
            digest=release.digest,
            revision=release.record.revision,
            published_at=timestamp(datetime.now(UTC)),
        )

    def _is_here(self, record: PublishedRecord) -> bool:
        return (record.url, record.tag) == (self._publish.url, self._publish.tag)

    def _failure(self, standing: Standing, cause: str) -> Verdict:
        text = f"cannot publish to {self._where}: {cause}"
        return Verdict(standing, Reason.PUBLISH_FAILED, own_words(text))

    def _notify(self, reason: Reason, text: str, error: bool = False) -> None:
        self._context.notify(_notice(reason, text, self._outcome, error=error))

    def _start_over(self) -> None:
        self._note(healthy_since=None, healthy_key=None, pending=None)

    @property
    def _status(self) -> PromotionStatus:
        assert self._checkpoint.promotion is not None
        return self._checkpoint.promotion

    def _note(self, **fields: Any) -> None:
        self._checkpoint.promotion = self._status.model_copy(update=fields)


def _notice(
    reason: Reason, text: str, outcome: Outcome, *, error: bool = False, alert: bool = True
) -> Notice:
    return Notice(
        reason, own_words(text), error, outcome.revision, outcome.origin_revision, alert=alert
    )
