"""Finds what Kubernetes would delete along with an object, as far as somebody would miss it.

A Namespace takes its contents and a CRD its resources, and all of those are listed. An owner takes
its dependents, but the API cannot be asked for them. So they are looked for in every kind only if
the owner is a custom resource, whose operator may have made anything. For a built-in owner they
are looked for in the kinds that hold state.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from api.v1alpha1 import names
from reconcile.cluster.deletion_rules import Casualty, Concern, Purpose, is_confirmed
from reconcile.cluster.dependents import ByOwner, DependentLists
from reconcile.cluster.ownership import is_kept_by_anyone, names_other_owner
from reconcile.concurrency import each
from reconcile.kinds import NAMESPACE, PV, PVC, RECORD_TYPE, STATEFUL_SET, VOLUMES, is_custom
from reconcile.render.namespaces import defined_kind
from reconcile.revision import Owner
from reconcile.state.listing import SECRET_TYPE
from ssa.client import Client
from ssa.diff import LAST_APPLIED
from ssa.errors import ApiError, UnknownKindError
from ssa.footprint import counted
from ssa.objects import Object, Ref, annotations

Kind = tuple[str, str]

_SECRET = "", "Secret"
_STATEFUL = PVC, STATEFUL_SET, _SECRET, ("", "ConfigMap")
# Records that come and go by themselves.
_TRANSIENT = {
    ("", "Event"),
    ("", "Endpoints"),
    ("events.k8s.io", "Event"),
    ("discovery.k8s.io", "EndpointSlice"),
    ("coordination.k8s.io", "Lease"),
}
_SIGN_OF_OPENSHIFT = "openshift-service-ca.crt"
# What Kubernetes, OpenShift and Istio put in every Namespace.
_EVERYWHERE = {
    "ConfigMap": {"kube-root-ca.crt", _SIGN_OF_OPENSHIFT, "istio-ca-root-cert"},
    "ServiceAccount": {"default"},
    "RoleBinding": {"system:deployers", "system:image-builders", "system:image-pullers"},
}
# Elsewhere, people give these names to accounts of their own.
_ON_OPENSHIFT = {"ServiceAccount": {"builder", "deployer"}}
# Every Bundle has a few of these, and nothing owns them.
_NO_BOOKKEEPING = f"type!={SECRET_TYPE},type!={RECORD_TYPE}"
_OWNERS_READ = 100
# Each costs a list of every kind, so a CRD's resources are followed in no more than these.
_NAMESPACES_SEARCHED = 20


class CasualtySearch:
    def __init__(
        self,
        client: Client,
        owner: Owner,
        doomed: Collection[Ref],
        staying: Collection[Ref],
        lists: DependentLists | None = None,
    ) -> None:
        """`doomed` are the objects that the same plan deletes, each by a ruling of its own."""
        self._client = client
        self._owner = owner
        self._doomed = set(doomed)
        self._staying = staying
        self._lists = lists or DependentLists()
        self._began: float | None = None
        self._goes_anyway: dict[str, bool] = {}

    def begin(self) -> float:
        """Only a list that is sent after the first call is gone by."""
        self._began = self._began or time.monotonic()
        return self._began

    def spare(self, ref: Ref) -> None:
        """The object is not deleted after all, so nothing else may take it along unasked."""
        self._doomed.discard(ref)
        self._goes_anyway.clear()

    async def along_with(self, live: Object, purpose: Purpose) -> list[Casualty]:
        ref = Ref.of(live)
        if ref.group_kind == NAMESPACE:
            found = await self._in_namespace(ref.name, purpose)
        elif kind := defined_kind(live):
            found = await self._of_kind(kind, purpose)
        else:
            found = await self._descendants(live, purpose)
        return sorted(set(found), key=lambda casualty: (casualty.concern.value, casualty.ref))

    async def _in_namespace(self, name: str, purpose: Purpose) -> list[Casualty]:
        kinds, silent_groups = await self._client.namespaced_kinds()
        objects, unlisted = await self._list([k for k in kinds if k not in _TRANSIENT], name)
        found = await self._contents(objects, unlisted, name, purpose)
        return found + [Casualty(Ref(g, "", "", ""), Concern.UNKNOWN) for g in silent_groups]

    async def _of_kind(self, kind: Kind, purpose: Purpose) -> list[Casualty]:
        """A CRD's resources, and what each of those takes along."""
        objects, unlisted = await self._list([kind], "")
        found = await self._contents(objects, unlisted, "", purpose)
        refs = sorted(map(Ref.of, objects), key=lambda ref: (ref not in self._doomed, ref))
        searched = list(dict.fromkeys(r.namespace or r.name for r in refs))[:_NAMESPACES_SEARCHED]
        for obj in objects:
            ref = Ref.of(obj)
            is_near = (ref.namespace or ref.name) in searched
            if (ref.namespace and not is_near) or "deletionTimestamp" in obj["metadata"]:
                continue
            along = await self._descendants(obj, purpose, enters_namespaces=is_near)
            # An uninstall may delete the volumes of its own resources.
            if purpose is Purpose.UNINSTALL and (
                ref in self._doomed or await self._goes_with_ours(obj)
            ):
                along = [c for c in along if c.is_bystander or c.concern is not Concern.DATA]
            found += along
        return found

    async def _contents(
        self, objects: Sequence[Object], unlisted: Sequence[Kind], namespace: str, purpose: Purpose
    ) -> list[Casualty]:
        found = [Casualty(Ref(*kind, namespace, ""), Concern.UNKNOWN) for kind in unlisted]
        is_openshift = any(obj["metadata"]["name"] == _SIGN_OF_OPENSHIFT for obj in objects)
        for obj in objects:
            concern = self._concern(obj, purpose)
            if concern is None:
                continue
            # In a Namespace, a dependent's owner is listed too and speaks for it.
            is_implied = _owners(obj) or self._is_fixture(obj, is_openshift)
            if concern is Concern.FOREIGN and namespace and is_implied:
                continue
            if concern is Concern.KEPT or not await self._goes_with_ours(obj):
                found.append(Casualty(Ref.of(obj), concern))
        return found

    async def _descendants(
        self, live: Object, purpose: Purpose, enters_namespaces: bool = True
    ) -> list[Casualty]:
        by_owner = await self._by_owner(Ref.of(live))
        found, uids = [], [live["metadata"].get("uid", "")]
        for uid in uids:
            for obj in by_owner.get(uid, ()):
                if obj["metadata"]["uid"] in uids:
                    continue
                uids.append(obj["metadata"]["uid"])
                concern = self._concern(obj, purpose)
                is_live = "deletionTimestamp" not in obj["metadata"]
                if enters_namespaces and is_live and Ref.of(obj).group_kind == NAMESPACE:
                    inside = await self._in_namespace(obj["metadata"]["name"], purpose)
                    found += [replace(casualty, is_bystander=True) for casualty in inside]
                # What an object's controller has made is part of it, whatever labels were copied.
                made = any(reference.get("controller") for reference in _owners(obj))
                if concern is Concern.FOREIGN and (made or not names_other_owner(obj, self._owner)):
                    continue
                if concern:
                    found.append(Casualty(Ref.of(obj), concern))
        return found

    def _concern(self, obj: Object, purpose: Purpose) -> Concern | None:
        ref = Ref.of(obj)
        if "deletionTimestamp" in obj["metadata"]:
            return None
        if is_kept_by_anyone(obj) or ref in self._staying:
            return Concern.KEPT
        holds_data = ref.group_kind in VOLUMES or ref.group_kind == NAMESPACE
        if ref in self._doomed and Owner.of(obj) == self._owner:
            asks = holds_data and purpose is not Purpose.UNINSTALL and not is_confirmed(obj)
            return Concern.DATA if asks else None
        return Concern.DATA if holds_data else Concern.FOREIGN

    def _is_fixture(self, obj: Object, is_openshift: bool) -> bool:
        """Whether it is there only because the Namespace is, or because this Bundle is."""
        ref = Ref.of(obj)
        if is_openshift and ref.name in _ON_OPENSHIFT.get(ref.kind, ()):
            return True
        is_record = annotations(obj).get(names.RECORD_OF) == str(self._owner)
        return is_record or ref.name in _EVERYWHERE.get(ref.kind, ())

    async def _goes_with_ours(self, obj: Object) -> bool:
        """Whether the garbage collector deletes it anyway, once our own objects are gone."""
        for reference in _owners(obj):
            uid = reference["uid"]
            if uid not in self._goes_anyway:
                # Owners can form a cycle, and there can be any number of them.
                self._goes_anyway[uid] = False
                if len(self._goes_anyway) <= _OWNERS_READ:
                    self._goes_anyway[uid] = await self._is_going(reference, Ref.of(obj).namespace)
            if not self._goes_anyway[uid]:
                return False
        return bool(_owners(obj))

    async def _is_going(self, reference: Object, namespace: str) -> bool:
        ref = Ref.to(reference["apiVersion"], reference["kind"], namespace, reference["name"])
        try:
            live = await self._client.get(ref)
        except ApiError:
            return False
        if live is None or live["metadata"]["uid"] != reference["uid"]:
            return True
        if "deletionTimestamp" in live["metadata"]:
            return True
        ours = Ref.of(live) in self._doomed and Ref.of(live) not in self._staying
        return (ours and not is_kept_by_anyone(live)) or await self._goes_with_ours(live)

    async def _by_owner(self, ref: Ref) -> ByOwner:
        async def read() -> ByOwner:
            by_owner: ByOwner = defaultdict(list)
            kinds = await self._dependent_kinds(ref)
            # A tenant may be unable to list some kinds. That must not stop every deletion.
            objects, _ = await self._list(kinds, ref.namespace, only_dependents=True)
            for obj in objects:
                for reference in _owners(obj):
                    by_owner[reference["uid"]].append(obj)
            return by_owner

        key = self._client.user, ref.namespace, is_custom(ref)
        return await self._lists.get(key, self.begin(), read)

    async def _dependent_kinds(self, ref: Ref) -> Sequence[Kind]:
        if not ref.namespace:
            return (PVC, PV, STATEFUL_SET, NAMESPACE) if is_custom(ref) else (PVC,)
        if not is_custom(ref):
            return _STATEFUL
        kinds, _ = await self._client.namespaced_kinds()
        return [kind for kind in kinds if kind not in _TRANSIENT]

    async def _list(
        self, kinds: Sequence[Kind], namespace: str, *, only_dependents: bool = False
    ) -> tuple[list[Object], list[Kind]]:
        """The objects' metadata, and the kinds that could not be listed."""
        unlisted: list[Kind] = []

        async def list_kind(kind: Kind) -> list[Object]:
            try:
                version = (await self._client.resource(kind[0], "", kind[1])).version
                api_version = Ref(*kind, "", "", version).api_version
                fields = _NO_BOOKKEEPING if only_dependents and kind == _SECRET else ""
                pages = self._client.pages(
                    api_version, kind[1], namespace, field_selector=fields, metadata_only=True
                )
                return [
                    _slim(obj)
                    async for objects, _ in pages
                    for obj in objects
                    if not only_dependents or _owners(obj)
                ]
            except UnknownKindError:
                return []
            except ApiError as exc:
                # A custom kind's webhook or server can be down for good. The API server cannot.
                if exc.transient and (exc.status < 500 or not is_custom(Ref(*kind, "", ""))):
                    raise
                unlisted.append(kind)
                return []

        return [obj for objects in await each(kinds, list_kind) for obj in objects], unlisted


def _owners(obj: Object) -> list[Object]:
    return obj["metadata"].get("ownerReferences") or []


def _slim(obj: Object) -> Object:
    """A namespace may hold any number of objects, and these two parts are most of their size."""
    obj["metadata"].pop("managedFields", None)
    annotations(obj).pop(LAST_APPLIED, None)
    return counted(obj)
