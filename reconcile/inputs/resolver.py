"""Resolves all that a Bundle refers to into Inputs. Runs on every pass, so it works from caches."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from api.flux import GIT_REPOSITORY
from api.v1alpha1 import Bundle, Instance, Runtime
from api.v1alpha1.names import Reason
from reconcile.analysis.address import Address
from reconcile.analysis.queries import Queries
from reconcile.crash_guard import CrashGuard
from reconcile.cue.program import Cue
from reconcile.errors import ReconcileError, TerminalError, error_context
from reconcile.inputs import overrides as spec_overrides
from reconcile.inputs import recording
from reconcile.inputs.analysis import resolve_analysis
from reconcile.inputs.cache import ContentCache
from reconcile.inputs.enforcement import Enforcer
from reconcile.inputs.errors import UnsetFileVariableError
from reconcile.inputs.model import (
    Inputs,
    InstanceInputs,
    Overrides,
    PinnedFiles,
    PromotionInputs,
    Target,
    Values,
    digest,
)
from reconcile.inputs.overrides import Applied, ModuleVersion
from reconcile.inputs.policy import Policy, PolicyFile, Rules
from reconcile.inputs.record import Record
from reconcile.inputs.references import BundleReferences, ReferenceContext, SnapshotReader
from reconcile.inputs.runtime import RuntimeReader
from reconcile.inputs.timoni_files import FileSet, module_path, read_file_set
from reconcile.inputs.values import ValuesReader
from reconcile.reader import Reader
from reconcile.revision import Revision
from reconcile.source.pin import Pin
from reconcile.text.documents import DocumentError
from reconcile.text.masking import Masker
from reconcile.timoni.bundle_files import FileInstance, IncompleteBundleError
from reconcile.timoni.module import ModuleRenderer
from reconcile.timoni.values import ValuesLayer
from ssa.client import Client
from ssa.objects import Ref

if TYPE_CHECKING:
    from reconcile.source.fetcher import Fetcher
    from reconcile.source.oci.push import Pusher

__all__ = ["Inputs", "Overrides", "Resolution", "Resolver", "Target"]

_NO_POLICY = Policy(rules=[])
_NO_RUNTIME = Runtime()
_MAX_MESSAGE = 4000
# Stored fingerprints include this. Another value would have every Bundle rendered anew when the
# controller is upgraded, and whatever now renders differently applied.
_FINGERPRINT_FORMAT = "0.1.0"


class Resolver:
    """One for the process; it holds the caches."""

    def __init__(
        self,
        fetcher: "Fetcher",
        cue: Cue,
        modules: ModuleRenderer,
        *,
        policy: PolicyFile | None = None,
        no_cross_namespace_refs: bool = False,
        crashes: CrashGuard | None = None,
        has_default_account: bool = False,
    ) -> None:
        self.cue = cue
        self.modules = modules
        self.cache = ContentCache()
        self.enforcer = Enforcer(cue, modules, self.cache)
        self.crashes = crashes or CrashGuard()
        self._fetcher = fetcher
        self._policy = policy
        self._no_cross_namespace_refs = no_cross_namespace_refs
        self._is_shared = no_cross_namespace_refs or has_default_account

    def has_policy_for(self, namespace: str) -> bool:
        return self._policy is not None and self._policy.current().covers(namespace)

    def check_analysis_address(
        self, namespace: str, modules: Collection[str], address: Address
    ) -> None:
        policy = self._policy.current() if self._policy else _NO_POLICY
        policy.check_analysis_address(namespace, modules, address, self._is_shared)

    async def check_stored(
        self, namespace: str, revision: Revision, names: Collection[str]
    ) -> None:
        """Hold these instances of a stored revision against the policy, before a rollback."""
        if self._policy:
            policy, masker = self._policy.current(), revision.masker()
            for instance in revision.instances:
                if instance.name in names:
                    await self.enforcer.check_stored(policy, namespace, instance, masker)

    async def pusher(self, bundle: Bundle, reader: Reader) -> "Pusher":
        """For the repository of promotion.publish. Raises ReconcileError or FetchError."""
        repository = recording.repository_to_publish_to(
            bundle, self._policy.current() if self._policy else _NO_POLICY
        )
        assert repository is not None
        return await self._fetcher.pusher(
            reader, bundle.namespace, repository, bundle.spec.registry
        )

    def begin(
        self,
        bundle: Bundle,
        reader: Reader,
        *,
        client: Client | None,
        max_age: float,
        overrides: Overrides | None = None,
    ) -> "Resolution":
        snapshot = SnapshotReader(reader)
        access = ReferenceContext(
            self._fetcher,
            snapshot,
            client,
            self._policy.current() if self._policy else _NO_POLICY,
            self._no_cross_namespace_refs,
            max_age,
            overrides or Overrides(),
            self.cache,
        )
        return Resolution(self, BundleReferences(bundle, access))


class Resolution:
    """One pass over one Bundle. Each reference is followed once for all clusters."""

    def __init__(self, resolver: Resolver, references: BundleReferences) -> None:
        self._resolver = resolver
        self._references = references
        self._resolved = self._failed = False

    @property
    def reader(self) -> Reader:
        """Answers with each object as this resolution has read it."""
        return self._references.reader

    async def inputs(self, target: Target) -> Inputs:
        """Raises ReconcileError, already masked, or ApiError if a reference cannot be read."""
        job = _ClusterInputs(self._resolver, self._references, target)
        try:
            async with self._resolver.crashes.watching(self._references.bundle, "reading"):
                inputs = await job.resolve()
        except BaseException as exc:
            self._failed = True
            if not isinstance(exc, DocumentError | ReconcileError):
                raise
            message = Masker(job.secrets()).mask(str(exc))[:_MAX_MESSAGE]
            if isinstance(exc, IncompleteBundleError):
                raise UnsetFileVariableError(Reason.BUILD_FAILED, message) from None
            if isinstance(exc, DocumentError):
                raise TerminalError(Reason.BUILD_FAILED, message) from None
            exc.message, exc.args = message, (message,)
            raise exc from None
        self._resolved = True
        return inputs

    async def finish(self) -> None:
        """Remove the verifying OCIRepositories that this pass had no use for."""
        # After a failure it is not known which ones the remaining instances need.
        if self._resolved and not self._failed and (verified := self._references.verified):
            await verified.remove_unused()


class _ClusterInputs:
    def __init__(self, resolver: Resolver, references: BundleReferences, target: Target) -> None:
        self._resolver = resolver
        self._references = references
        self._target = target
        self._bundle = references.bundle
        self._runtime = RuntimeReader(references, resolver.cue, resolver.cache, target)
        self._values = ValuesReader(references, resolver.cache, self._runtime.variables)
        self._overrides = spec_overrides.on_cluster(self._bundle.spec, target.name)
        self._sources: dict[Ref, PinnedFiles] = {}
        # The source of each instance's module, unless that has a url.
        self._module_sources: dict[str, Ref] = {}
        self._file_sets: list[FileSet] = []
        self._instances: list[InstanceInputs] = []
        self._values_checked: set[str] = set()

    def secrets(self) -> frozenset[str]:
        return frozenset(self._runtime.variables.secrets).union(
            *(files.secrets for files in self._file_sets),
            *(values.secrets for instance in self._instances for values in instance.values),
        )

    async def resolve(self) -> Inputs:
        spec = self._bundle.spec
        recording.repository_to_publish_to(self._bundle, self._references.access.policy)
        await self._references.promoted()
        runtime = spec.runtime or _NO_RUNTIME
        runtime_files = await self._files(runtime.files) if runtime.files else None
        await self._runtime.read(runtime, runtime_files)
        name, same_modules = self._bundle.name, True
        if spec.files:
            files = await self._files(spec.files)
            name = await self._from_files(files)
            per_cluster = files.variable_names & self._runtime.variables.per_cluster
            same_modules = not (spec.clusters and per_cluster)
        else:
            spec_overrides.check_instances(spec.overrides, [i.name for i in spec.instances or ()])
        for instance in spec.instances or ():
            await self._add_inline(instance)
        return await self._inputs(name, same_modules)

    def _source_ref(self) -> Ref:
        source = self._bundle.spec.source_ref
        assert source
        return self._references.source_ref(source.kind, source.namespace, source.name)

    async def _files(self, paths: Sequence[str]) -> FileSet:
        ref = self._source_ref()
        artifact = self._sources[ref] = await self._references.files(ref)
        files = await read_file_set(self._references, self._resolver.cache, artifact, paths)
        self._file_sets.append(files)
        return files

    async def _add_inline(self, instance: Instance) -> None:
        module, references = instance.module, self._references
        applied = spec_overrides.for_instance(self._overrides, instance.name)
        if source := module.source_ref:
            spec_overrides.refuse_versions(instance.name, applied)
            ref = references.source_ref(source.kind, source.namespace, source.name)
            artifact, rules = await references.source_module(ref, instance.name)
            self._sources[ref], self._module_sources[instance.name] = artifact, ref
        else:
            assert module.url
            artifact, rules = await self._registry_module(
                instance.name, module.url, ModuleVersion(module.version, module.digest), applied
            )
        inputs = InstanceInputs(
            instance.name,
            instance.namespace or self._bundle.spec.target_namespace or self._bundle.namespace,
            artifact,
            module.path,
            module.package,
            tuple(module.expressions or ()),
            module.tags or {},
            await self._values.read(instance),
            tuple(instance.patches),
            tuple(instance.depends_on),
        )
        inputs = await self._overridden(inputs, applied)
        # A denial is masked by the secrets of the instances that are known by then.
        self._instances.append(inputs)
        await self._enforce(rules, inputs)

    async def _registry_module(
        self, instance: str, url: str, own: ModuleVersion, applied: Sequence[Applied]
    ) -> tuple[PinnedFiles, Rules]:
        wanted = spec_overrides.module_version(own, applied)
        pull = self._references.registry_module(url, wanted.version, wanted.digest, instance)
        if wanted.chosen_by is None:
            return await pull
        with error_context(wanted.chosen_by):
            return await pull

    async def _overridden(
        self, inputs: InstanceInputs, applied: Sequence[Applied]
    ) -> InstanceInputs:
        layers = [
            v for each in applied for v in await self._values.read_override(inputs.name, each)
        ]
        layers += self._references.access.overrides.values
        patches = [
            (str(each), tuple(each.change.patches)) for each in applied if each.change.patches
        ]
        inputs = replace(inputs, values=(*inputs.values, *layers), override_patches=tuple(patches))
        promoted = await self._references.promoted()
        return promoted.checked(inputs) if promoted else inputs

    async def _from_files(self, files: FileSet) -> str:
        resolver, variables = self._resolver, self._runtime.variables
        origin = ", ".join(source.path for source in files.sources)
        secret = bool(files.secrets) or any(
            variables.values.get(name) in variables.secrets for name in files.variable_names
        )
        bundle, digests = await files.bundle(resolver.cue, resolver.cache, variables.values, secret)
        # The files may give each cluster other instances, so only this cluster's overrides count.
        spec_overrides.check_instances(self._overrides, [i.name for i in bundle.instances])
        for instance, values_digest in zip(bundle.instances, digests, strict=True):
            applied = spec_overrides.for_instance(self._overrides, instance.name)
            artifact, path, rules = await self._file_module(instance, applied)
            path, warnings = await module_path(instance, artifact, path)
            layer = ValuesLayer(
                origin, instance.values, secret, in_timoni=instance.values_in_timoni
            )
            inputs = InstanceInputs(
                instance.name,
                instance.namespace,
                artifact,
                path,
                values=(Values(layer, values_digest),),
                warnings=warnings,
            )
            inputs = await self._overridden(inputs, applied)
            self._instances.append(inputs)
            await self._enforce(rules, inputs)
        return bundle.name

    async def _file_module(
        self, instance: FileInstance, applied: Sequence[Applied]
    ) -> tuple[PinnedFiles, str, Rules]:
        references = self._references
        if instance.url.startswith("file://"):
            spec_overrides.refuse_versions(instance.name, applied)
            if local := references.access.overrides.local.get(instance.name):
                return local, ".", references.access.policy.rules_in(self._bundle.namespace)
            artifact, rules = await references.source_module(self._source_ref(), instance.name)
            self._module_sources[instance.name] = self._source_ref()
            return artifact, instance.url.removeprefix("file://"), rules
        artifact, rules = await self._registry_module(
            instance.name, instance.url, ModuleVersion(instance.version, instance.digest), applied
        )
        return artifact, ".", rules

    async def _enforce(self, rules: Rules, instance: InstanceInputs) -> None:
        if not rules:
            return
        if rules.limits_values:
            self._values_checked.add(instance.name)
        overrides, enforcer = self._references.access.overrides, self._resolver.enforcer
        rules = replace(rules, on_denial=overrides.on_denial)
        await enforcer.check_changes(rules, instance, self._bundle.spec.common_metadata)
        await enforcer.check_constraints(rules, instance, self._target.kube_version, overrides)

    async def _inputs(self, name: str, same_modules: bool) -> Inputs:
        spec, instances = self._bundle.spec, self._instances
        module_version = self._references.access.overrides.module_version
        common = spec.common_metadata
        base = [
            _FINGERPRINT_FORMAT,
            await self._resolver.cue.version(),
            module_version,
            common and [sorted(common.labels.items()), sorted(common.annotations.items())],
        ]
        modules = [instance.identity() for instance in instances]
        values = [[v.digest for v in instance.values] for instance in instances]
        shared: list[object] = [files.digest for files in self._file_sets]
        if spec.runtime:
            shared.append(spec.runtime.model_dump_json())
        if not spec.files:
            shared += ([v.digest for v in i.values if not v.per_cluster] for i in instances)
            shared += (
                [e.model_dump_json() for e in i.values_from if e.kind == "Runtime"]
                for i in spec.instances or ()
            )
        own: list[object] = [base, name, self._target.kube_version, modules, values]
        # Only with overrides, so that other Bundles keep the fingerprints that are stored.
        if spec.overrides:
            own.append(
                [[[p.dump() for p in of] for _, of in i.override_patches] for i in instances]
            )
            shared.append([spec.overrides[key].dump() for key in sorted(spec.overrides)])
        if spec.overrides and spec.files:
            layers = (values for instance in instances for values in instance.values[1:])
            shared.append(sorted({v.digest for v in layers if not v.per_cluster}))
        sources = self._sources | self._values.sources
        artifacts = [f.artifact for f in self._file_sets] + [i.artifact for i in instances]
        pins = [artifact.pin for artifact in (*artifacts, *sources.values())]
        overruled = self._references.overruled
        revisions = {ref: a.pin.revision for ref, a in sources.items() if ref not in overruled}
        if promoted := await self._references.promoted():
            # So that the history says which record a revision came from.
            own.append(promoted.pin.revision)
            revisions[promoted.source] = promoted.pin.revision
        return Inputs(
            name,
            tuple(replace(i, values_checked=i.name in self._values_checked) for i in instances),
            self._target.kube_version,
            common,
            module_version,
            fingerprint=digest(own),
            shared_fingerprint=digest([base, modules if same_modules else None, shared]),
            revision=summarize(pins),
            origin_revision=self._origin_revision(pins),
            source_revisions=revisions,
            secrets=self.secrets(),
            file_origins=tuple(self._references.file_origins.values()),
            cue_version=await self._resolver.cue.version(),
            promotion=PromotionInputs(
                promoted.status if promoted else None, await self._record(pins)
            ),
            analysis=self._analysis(),
        )

    def _analysis(self) -> Queries | None:
        if (spec := self._bundle.spec.analysis) is None:
            return None
        modules = frozenset(o.location for i in self._instances for o in i.artifact.origins[:1])
        queries = resolve_analysis(
            spec,
            self._runtime.variables,
            functools.partial(
                self._resolver.check_analysis_address, self._bundle.namespace, modules
            ),
            self._references.access.overrides.on_denial,
        )
        return queries and replace(queries, modules=modules)

    async def _record(self, pins: Sequence[Pin]) -> Record | None:
        promotion, references = self._bundle.spec.promotion, self._references
        # Only the controller publishes, and a command may lack the sources' manifests.
        if not (promotion and promotion.publish and references.access.client):
            return None
        files = {self._source_ref(): self._file_sets[0].artifact} if self._file_sets else {}
        return await recording.record_of(
            self._bundle,
            references.reader,
            summarize(pins),
            [(instance, self._module_sources.get(instance.name)) for instance in self._instances],
            files | self._values.sources,
        )

    def _origin_revision(self, pins: Sequence[Pin]) -> str:
        """The commit that gets the commit status, unless the revision is that commit already.

        A module in a registry is often somebody else's work, so its commit is the last resort.
        """
        own = [self._source_ref()] if self._file_sets else []
        own += self._values.sources
        own += (ref for ref in self._sources if ref.kind == GIT_REPOSITORY)
        sources = self._sources | self._values.sources
        commits = [
            sources[ref].pin.revision
            if ref.kind == GIT_REPOSITORY
            else sources[ref].pin.origin_revision
            for ref in own
        ]
        commit = next(filter(None, (*commits, *(pin.origin_revision for pin in pins))), "")
        return "" if commit == summarize(pins) else commit


def summarize(pins: Sequence[Pin]) -> str:
    """One pin's revision. For several, the first few names and a digest of all, in Flux's form."""
    return summarize_revisions([pin.revision for pin in pins])


def summarize_revisions(revisions: Sequence[str]) -> str:
    revisions = list(dict.fromkeys(revisions))
    if len(revisions) <= 1:
        return "".join(revisions)
    names = [r.rpartition("@")[0][:40] or r.rpartition(":")[2][:8] for r in revisions]
    more = [f"{len(names) - 3}-more"] if len(names) > 3 else []
    return f"{'+'.join([*names[:3], *more])}@sha256:{digest(revisions)}"
