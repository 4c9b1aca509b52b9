"""The Bundles of this shard, as the watch and our own writes last showed them."""

from collections.abc import AsyncIterator, Callable, Iterable
from typing import NamedTuple

import orjson
from pydantic import ValidationError

from api.v1alpha1 import names
from api.v1alpha1.names import Reason
from controller.runtime.groups import Groups
from controller.runtime.informer import Informer, Key
from reconcile.bundle_refs import bundle_ref
from reconcile.cluster.observed import is_later
from reconcile.conditions import current_condition
from reconcile.errors import error_context
from reconcile.rollout.depends_on import bundles_needed_by
from reconcile.text.selector import has_labels
from ssa.client import Client
from ssa.diff import LAST_APPLIED
from ssa.objects import Object, annotations

_MARKS = (
    names.REQUESTED_AT,
    names.APPROVE,
    names.ROLLBACK_TO,
    names.ABANDON,
    names.SKIP_DELETE_HOOKS,
    names.RELEASE_ROLLBACK,
)
# The fields of the spec that say what to deliver. The others say how.
_CONTENT = ("instances", "files", "sourceRef", "runtime", "commonMetadata", "overrides")


class BundleIntent(NamedTuple):
    """All of a Bundle that a user changes in order to have something done."""

    uid: str
    generation: int
    deleted: bool
    marks: tuple[str | None, ...]
    # A hash of the spec without its content.
    settings: int = 0

    @classmethod
    def of(cls, bundle: Object) -> "BundleIntent":
        meta, marks = bundle["metadata"], annotations(bundle)
        deleted = "deletionTimestamp" in meta
        how = {name: v for name, v in (bundle.get("spec") or {}).items() if name not in _CONTENT}
        settings = hash(orjson.dumps(how, option=orjson.OPT_SORT_KEYS))
        return cls(
            meta["uid"], meta["generation"], deleted, tuple(map(marks.get, _MARKS)), settings
        )

    def steers_like(self, other: "BundleIntent") -> bool:
        """Whether the two differ at most in their content, or in a request for a pass."""
        return self._steering() == other._steering()

    def _steering(self) -> object:
        marks = [
            v for name, v in zip(_MARKS, self.marks, strict=True) if name != names.REQUESTED_AT
        ]
        return self.uid, self.deleted, self.settings, marks


class CachedBundle(NamedTuple):
    """A Bundle as JSON text, which takes a tenth of the memory of its dictionaries."""

    resource_version: str
    intent: BundleIntent
    has_dependencies: bool
    data: bytes
    # Whether it has applied its current spec in full.
    ready: bool = False

    @classmethod
    def of(cls, bundle: Object) -> "CachedBundle":
        bundle["metadata"].pop("managedFields", None)
        annotations(bundle).pop(LAST_APPLIED, None)
        # orjson's buffer is far larger than its text, and would be kept whole.
        data = bytes(memoryview(orjson.dumps(bundle)))
        ready = (current_condition(bundle) or {}).get("reason") == Reason.SUCCEEDED
        # A suspended Bundle stays Ready whatever its spec is changed to.
        ready = ready and not (bundle.get("spec") or {}).get("suspend")
        depends = bool((bundle.get("spec") or {}).get("dependsOn"))
        return cls(
            bundle["metadata"]["resourceVersion"], BundleIntent.of(bundle), depends, data, ready
        )

    def raw(self) -> Object:
        bundle: Object = orjson.loads(self.data)
        return bundle

    def needs(self) -> list[Key]:
        """The Bundles in its dependsOn."""
        try:
            refs = bundles_needed_by(self.raw()) if self.has_dependencies else []
        except ValidationError:
            return []
        return [(ref.namespace, ref.name) for ref in refs]


OnChange = Callable[[Key, CachedBundle | None, CachedBundle | None], None]


class Bundles:
    def __init__(
        self, client: Client, namespace: str, label_selector: str, watch_timeout: float
    ) -> None:
        self.on_change: OnChange = lambda _key, _old, _new: None
        # Told of a Bundle whose list is older than what we have seen, read or written.
        self.on_doubt: Callable[[Key], None] = lambda _key: None
        self._client = client
        self._label_selector = label_selector
        # By namespace, and by what they depend on: a deletion must not look at every Bundle.
        self._unready: Groups[str, Key] = Groups()
        self._dependents: Groups[Key, Key] = Groups()
        self._needs: dict[Key, list[Key]] = {}
        # Grows with every change.
        self.version = 0
        # What we read or wrote and the watch has yet to show.
        self._ahead: dict[Key, CachedBundle] = {}
        self.informer = Informer(
            client,
            names.API_VERSION,
            names.KIND,
            project=CachedBundle.of,
            on_change=self._changed,
            namespace=namespace,
            label_selector=label_selector,
            watch_timeout=watch_timeout,
            max_backoff=5,
            on_listed=self._listed,
        )

    def keys(self) -> Iterable[Key]:
        return list(self.informer.items)

    def unready(self, namespace: str) -> set[Key]:
        """Those that have not applied their current spec in full, and are not being deleted."""
        return self._unready.of(namespace)

    def dependents(self, key: Key) -> set[Key]:
        """Those whose dependsOn names that Bundle."""
        return self._dependents.of(key)

    def get(self, key: Key) -> CachedBundle | None:
        return self._ahead.get(key) or self.informer.items.get(key)

    def raw(self, key: Key) -> Object | None:
        stored = self.get(key)
        return stored.raw() if stored else None

    def resource_version(self, key: Key) -> str | None:
        stored = self.get(key)
        return stored.resource_version if stored else None

    async def listed(self, namespace: str) -> AsyncIterator[tuple[Key, CachedBundle]]:
        """From the API server, for when the watch is down."""
        pages = self._client.pages(
            names.API_VERSION, names.KIND, namespace, label_selector=self._label_selector
        )
        with error_context("listing Bundles"):
            async for bundles, _ in pages:
                for raw in bundles:
                    meta = raw["metadata"]
                    yield (meta["namespace"], meta["name"]), CachedBundle.of(raw)

    def has_shown(self, key: Key, version: str) -> bool:
        """Whether the watch has come as far as that version of the Bundle."""
        shown = self.informer.items.get(key)
        return shown is None or not is_later(version, shown.resource_version)

    def accept(self, key: Key, bundle: Object) -> None:
        """Take the answer to a request, so that nobody acts on the status from before it."""
        known, new = self.get(key), CachedBundle.of(bundle)
        same = known is not None and known.intent.uid == new.intent.uid
        if known and same and is_later(new.resource_version, known.resource_version):
            self._ahead[key] = new
            self._index(key)

    async def read(self, key: Key) -> Object | None:
        """Ask the API server, and go by its answer from now on. None if it is another shard's."""
        before = self.get(key)
        with error_context("reading the Bundle"):
            live = await self._client.get(bundle_ref(*key))
        if live and not has_labels(self._label_selector, live):
            return None
        if before and self.get(key) is before:
            # Nothing that was known before the read is newer than its answer. After etcd was
            # restored, it may have a later version all the same.
            self._ahead.pop(key, None)
            shown, new = (
                self.informer.items.get(key, before),
                CachedBundle.of(live) if live else None,
            )
            if (
                new
                and new.intent.uid == shown.intent.uid
                and new.resource_version != shown.resource_version
            ):
                self._ahead[key] = new
            self._index(key)
        elif live is not None:
            self.accept(key, live)
        return live

    def _listed(self) -> None:
        for key in list(self._ahead):
            self.on_doubt(key)

    def _changed(self, key: Key, old: CachedBundle | None, new: CachedBundle | None) -> None:
        ahead = self._ahead.get(key)
        if ahead and not (old and new and _is_between(old, new, ahead)):
            del self._ahead[key]
        self._index(key)
        self.version += 1
        self.on_change(key, old, new)
        if old and new and is_later(old.resource_version, new.resource_version):
            self.on_doubt(key)

    def _index(self, key: Key) -> None:
        cached = self.get(key)
        self._unready.put(key[0], key, bool(cached and not (cached.ready or cached.intent.deleted)))
        for needed in self._needs.pop(key, ()):
            self._dependents.put(needed, key, False)
        if cached and (needs := cached.needs()):
            self._needs[key] = needs
            for needed in needs:
                self._dependents.put(needed, key, True)


def _is_between(old: CachedBundle, new: CachedBundle, ahead: CachedBundle) -> bool:
    """False also when versions went back, as they do when etcd is restored."""
    onward = is_later(new.resource_version, old.resource_version)
    return onward and is_later(ahead.resource_version, new.resource_version)
