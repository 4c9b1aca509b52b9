"""Renders one Bundle for one cluster, instance by instance, and goes on after each fault."""

import asyncio
import re
from dataclasses import dataclass, field, replace
from typing import Any

from api.flux import GIT_REPOSITORY, SOURCE_API_VERSION
from api.v1alpha1 import Bundle, Instance
from api.v1alpha1.names import Reason
from controller.cli.build_flags import pairs
from controller.cli.errors import UserError
from controller.cli.local.render import given_values, kube_version, module_version
from controller.cli.local.selected import is_stand_in
from controller.cli.rehearsal import blame
from controller.cli.rehearsal.opening import Rehearsal
from controller.cli.rehearsal.stand_ins import SKIPPED, Gap, StandIns, values_lists
from controller.cli.rehearsal.surroundings import OutOfReachError, Surroundings, without_locations
from controller.cli.repository.model import (
    Finding,
    Manifest,
    Place,
    Severity,
    has_stand_in,
    stand_in,
    value_at,
)
from reconcile.analysis.queries import SettingsError
from reconcile.errors import ReconcileError, TerminalError
from reconcile.inputs import overrides
from reconcile.inputs.errors import UnsetVariableError
from reconcile.inputs.model import Inputs, InstanceInputs, Overrides, Target, Values, digest
from reconcile.inputs.runtime import CLUSTER_NAME
from reconcile.render.bundle import render_bundle
from reconcile.rendered import Rendered, RenderedInstance
from reconcile.source.errors import UnreachableError
from reconcile.text.documents import DocumentError, KeyPath
from reconcile.timoni.values import ValuesLayer
from ssa.objects import Object, Ref
from ssa.pointer import clone

# How often an instance is rendered again, each time without the values that were at fault.
_ROUNDS = 12
_UNSET = re.compile(
    r"(?:\bconfig|\bvalues)((?:\.[A-Za-z]\w*)+): (?:incomplete value|field is required)"
)
# What a missing or made-up value can cause, as opposed to a module that does not even load.
_OF_EVALUATION = re.compile(r'^[\w#$."-]+: (?!reference )|incomplete|concrete|interpolation')
_CONSTRAINTS = " (constraints): "
_GUESSES = (stand_in("required"), 1, False)


@dataclass(slots=True)
class Trial:
    # The instances that rendered.
    rendered: Rendered
    is_whole: bool = True
    findings: list[Finding] = field(default_factory=list)
    # What could not be read, each with a text that changes when it does.
    unread: dict[str, str] = field(default_factory=dict)


async def attempt(rehearsal: Rehearsal, manifest: Manifest, bundle: Bundle, cluster: str) -> Trial:
    parts = [
        _Attempt(rehearsal, manifest, bundle, cluster, instance)
        for instance in ([None] if bundle.spec.files else bundle.spec.instances or ())
    ]
    trials = await asyncio.gather(*(part.run() for part in parts))
    renders = [trial.rendered for trial in trials]
    rendered = Rendered(
        renders[0].bundle_name if renders else bundle.name,
        tuple(instance for each in renders for instance in each.instances),
        frozenset(rehearsal.repository.secrets).union(*(each.secrets for each in renders)),
        tuple(warning for each in renders for warning in each.warnings),
    )
    return Trial(
        rendered,
        all(trial.is_whole for trial in trials),
        list(dict.fromkeys(finding for trial in trials for finding in trial.findings)),
        {name: content for trial in trials for name, content in trial.unread.items()},
    )


class _Attempt:
    """For one instance, or for all those of the bundle files."""

    def __init__(
        self,
        rehearsal: Rehearsal,
        manifest: Manifest,
        bundle: Bundle,
        cluster: str,
        instance: Instance | None,
    ) -> None:
        self._rehearsal = rehearsal
        self._manifest = manifest
        self._bundle = bundle
        self._cluster = cluster
        self._instance = instance
        self._name = instance.name if instance else ""
        self._surroundings = Surroundings(rehearsal, manifest)
        self._lines = blame.Lines(rehearsal, self._surroundings, manifest)
        self._variables = pairs(rehearsal.flags.runtime_vars, "--runtime-var")
        self._gaps: list[Gap] = []
        self._findings: list[Finding] = []
        # Judged once the values are resolved, which shows where each one comes from.
        self._denials: list[str] = []

    async def run(self) -> Trial:
        inputs = await self._resolve()
        for denial in self._denials:
            self._judge_denial(denial, inputs)
        trial = Trial(Rendered(self._bundle.name, ()), is_whole=False, findings=self._findings)
        if inputs:
            results = await asyncio.gather(*(self._render(inputs, i) for i in inputs.instances))
            renders = [each for each in results if each]
            trial.is_whole = len(renders) == len(results)
            trial.rendered = Rendered(
                inputs.bundle_name,
                tuple(self._in_order(each.instances[0]) for each in renders),
                inputs.secrets.union(*(each.secrets for each in renders)),
                tuple(warning for each in renders for warning in each.warnings),
            )
        for gap in self._gaps:
            if gap.message:
                self._report(gap.severity, gap.path, gap.message)
                trial.unread[gap.message] = gap.content
        return trial

    def _in_order(self, instance: RenderedInstance) -> RenderedInstance:
        return replace(
            instance, depends_on=tuple(self._instance.depends_on) if self._instance else ()
        )

    def _report(self, severity: Severity, at: KeyPath | Place, message: str) -> None:
        for name, meaning in self._surroundings.stands_for.items():
            message = message.replace(name, meaning)
        if (
            severity is Severity.ERROR
            and has_stand_in(message)
            and "denied by policy" not in message
        ):
            severity = Severity.UNCHECKED
        finding = self._manifest.finding(severity, () if isinstance(at, Place) else at, message)
        self._findings.append(replace(finding, place=at) if isinstance(at, Place) else finding)

    def _narrowed(self) -> Object:
        """The spec with this instance alone, and the overrides that reach it on this cluster."""
        spec = self._bundle.spec.dump()
        reaching = overrides.on_cluster(self._bundle.spec, self._cluster)
        spec["overrides"] = {name: spec["overrides"][name] for name in reaching}
        if self._instance:
            spec["instances"] = [self._instance.dump() | {"dependsOn": []}]
            for override in spec["overrides"].values():
                changes = override["instances"].items()
                override["instances"] = {name: c for name, c in changes if name == self._name}
        return spec

    async def _resolve(self) -> Inputs | None:
        spec, section = self._narrowed(), self._lines.instance(self._name)
        stand_ins: StandIns | None = StandIns(
            self._rehearsal, self._surroundings, self._bundle, self._variables, self._gaps
        )
        while True:
            try:
                if stand_ins:
                    await stand_ins.rewrite(spec, section)
                    stand_ins = None
                return await self._inputs(spec) if spec.get("files") != [] else None
            except OutOfReachError as error:
                self._report(Severity.UNCHECKED, self._lines.subject("", self._name), str(error))
                return None
            except (ReconcileError, DocumentError, UserError) as error:
                entry = self._refused(error)
                lists = dict(values_lists(spec, section))
                if entry is None or lists[entry[:-1]][int(entry[-1])] is SKIPPED:
                    return None
                lists[entry[:-1]][int(entry[-1])] = SKIPPED
                self._gaps.append(Gap(entry, "", is_opaque=True))

    def _refused(self, error: Exception) -> KeyPath | None:
        """Report it. Returns the valuesFrom entry at fault, if the rest can go on without it."""
        message, severity = str(error), Severity.ERROR
        reason = error.reason if isinstance(error, ReconcileError) else None
        if reason is Reason.ARTIFACT_FAILED and self._surroundings.lacks_credentials:
            severity = Severity.UNCHECKED
        elif reason is Reason.DEPENDENCY_NOT_READY:
            # The record of promotion.from lacks something that may be on its way.
            severity = Severity.UNCHECKED
        elif _is_unreachable(error):
            severity = Severity.INCOMPLETE
        elif isinstance(error, UnsetVariableError) and is_stand_in(self._bundle, self._cluster):
            # The variable may be a label of the real clusters.
            severity = Severity.UNCHECKED
        elif reason is Reason.BUILD_FAILED and self._surroundings.missed_in_query:
            severity = Severity.UNCHECKED
        elif reason is Reason.BUILD_FAILED and self._gaps and not self._instance:
            # Bundle files are evaluated as a whole, so any gap may be the cause.
            severity = Severity.ERROR if self._lines.entry(message) else Severity.UNCHECKED
        at = self._lines.syntax(message) or self._lines.subject(message, self._name)
        self._report(severity, at, message)
        return self._lines.entry(message)

    async def _inputs(self, spec: Object) -> Inputs:
        rehearsal, surroundings = self._rehearsal, self._surroundings
        bundle = Bundle.model_validate({"metadata": self._bundle.metadata, "spec": spec})
        module = self._instance.module if self._instance else None
        if module and self._manifest.is_unknown(repr([module.dump(), *self._versions(spec)])):
            raise OutOfReachError("the module depends on a postBuild variable that is not known")
        source = self._module_source()
        policy = rehearsal.limits.policy
        if policy and source and surroundings.manifest(source) is None:
            policy = without_locations(policy)
            if policy.current() != (rehearsal.limits.policy or policy).current():
                message = f"{source} is not in the files, so policy is checked without its URL"
                self._report(Severity.UNCHECKED, self._lines.subject("", self._name), message)
        names = dict.fromkeys((source.name, self._name), source) if source else {}
        local = Overrides(
            surroundings.folders(names),
            surroundings.pin,
            self._variables,
            module_version(rehearsal.flags),
            rehearsal.tools.identities,
            self._denied,
            given_values(rehearsal.flags, rehearsal.tools.identities),
            has_stand_in,
            pin_digest=surroundings.pin,
        )
        resolution = rehearsal.resolver(policy).begin(
            bundle, surroundings, client=None, max_age=3600, overrides=local
        )
        return await resolution.inputs(self._target())

    def _versions(self, spec: Object) -> list[Any]:
        changes = (c for o in spec["overrides"].values() for c in o["instances"].values())
        return [change.get("version") for change in changes]

    def _module_source(self) -> Ref | None:
        link = self._instance.module.source_ref if self._instance else self._bundle.spec.source_ref
        if link is None:
            return None
        return Ref.to(
            SOURCE_API_VERSION, link.kind, link.namespace or self._bundle.namespace, link.name
        )

    def _target(self) -> Target:
        flags, reader = self._rehearsal.flags, self._surroundings.for_queries()
        version = kube_version(flags.kube_version)
        for cluster in self._bundle.spec.clusters or ():
            if cluster.name == self._cluster:
                return Target(version, cluster.name, cluster.group or "", reader)
        return Target(
            version, flags.cluster or self._variables.get(CLUSTER_NAME, ""), reader=reader
        )

    def _denied(self, error: TerminalError) -> None:
        if isinstance(error, SettingsError):
            self._judge_analysis(error)
        else:
            self._denials.append(error.message)

    def _judge_analysis(self, error: SettingsError) -> None:
        path = ("spec", "analysis", *error.path)
        if has_stand_in(self._variables.get(error.variable, "") + error.message):
            message = f"a value that cannot be read here may be the cause: {error.message}"
            self._report(Severity.UNCHECKED, path, message)
        else:
            # A variable that is not set may be one of postBuild. No other fault is excused by that.
            self._report(
                Severity.ERROR,
                path if error.is_unset else self._manifest.place(path),
                error.message,
            )

    def _judge_denial(self, message: str, inputs: Inputs | None) -> None:
        named = re.match(r"instance (\S+):", message)
        instance = named[1] if named else self._name
        at = self._lines.denial(message, instance) or self._lines.subject(message, instance)
        head, is_of_constraints, rest = message.partition(_CONSTRAINTS)
        if not is_of_constraints:
            self._report(Severity.ERROR, at, message)
            return
        instances = inputs.instances if inputs else ()
        layers = [v.layer for each in instances if each.name == instance for v in each.values]
        certain: list[str] = []
        doubtful: list[str] = []
        for path, breach in blame.breaches(rest):
            (doubtful if self._may_differ(path, layers) else certain).append(breach)
        if certain:
            self._report(Severity.ERROR, at, head + _CONSTRAINTS + "; ".join(certain))
        if doubtful:
            text = "; ".join([*doubtful, "a value that cannot be read here may be the cause"])
            self._report(Severity.UNCHECKED, at, head + _CONSTRAINTS + text)

    def _may_differ(self, path: KeyPath, layers: list[ValuesLayer]) -> bool:
        """Whether a stand-in sets that value, or nothing does and a skipped entry might."""
        for layer in reversed(layers):
            if path and (value := value_at(layer.content, path)) is not None:
                return self._is_stand_in(value, layer)
        return any(gap.is_opaque for gap in self._gaps)

    def _is_stand_in(self, value: object, layer: ValuesLayer) -> bool:
        if has_stand_in(layer.origin):
            return True
        return isinstance(value, str) and self._manifest.is_unknown(value)

    async def _render(self, inputs: Inputs, instance: InstanceInputs) -> Rendered | None:
        await self._check_links(instance)
        guessed: dict[KeyPath, int] = {}
        is_sound = True
        for _ in range(_ROUNDS):
            try:
                rendered = await self._render_once(inputs, instance, guessed)
            except ReconcileError as error:
                message = error.message.removeprefix(f"instance {instance.name}: ")
                faulty = [
                    b for c in blame.causes(message) if (b := blame.blamed(c, instance.values))
                ]
                if not faulty and self._guess(message, guessed):
                    continue
                is_own_fault = self._judge(error, message, instance, is_sound)
                is_sound &= not is_own_fault
                if (without := _without(instance, faulty)) is None:
                    return None
                instance = without
            else:
                for warning in rendered.warnings:
                    self._report(
                        Severity.WARNING, self._lines.subject(warning, instance.name), warning
                    )
                return rendered if is_sound else None
        message = (
            f"instance {instance.name}: it does not render without the values that are unknown"
        )
        self._report(Severity.UNCHECKED, self._lines.instance(instance.name), message)
        return None

    async def _render_once(
        self, inputs: Inputs, instance: InstanceInputs, guessed: dict[KeyPath, int]
    ) -> Rendered:
        if guessed:
            content: Object = {}
            for path, choice in guessed.items():
                inner = content
                for key in path[:-1]:
                    inner = inner.setdefault(str(key), {})
                inner[str(path[-1])] = _GUESSES[choice]
            guesses = Values(ValuesLayer(stand_in("guess"), content), digest(content))
            instance = replace(instance, values=(*instance.values, guesses))
        key = digest(inputs.fingerprint, instance.name, [v.digest for v in instance.values])
        renders = self._rehearsal.renders
        if key not in renders:
            alone = replace(inputs, instances=(instance,))
            renders[key] = asyncio.ensure_future(
                render_bundle(alone, self._rehearsal.tools.modules)
            )
        return await renders[key]

    def _guess(self, message: str, guessed: dict[KeyPath, int]) -> bool:
        """Make up the required values that an unreadable entry may hold; say if any is new."""
        if not (any(gap.is_opaque for gap in self._gaps) or guessed):
            return False
        before = dict(guessed)
        for found in _UNSET.finditer(message):
            guessed.setdefault(tuple(found[1].split(".")[1:]), 0)
        for path, choice in before.items():
            subject = f"values.{'.'.join(map(str, path))} from {stand_in('guess')}"
            wrong_type = re.escape(subject) + "[^;]*mismatched"
            if choice + 1 < len(_GUESSES) and re.search(wrong_type, message):
                guessed[path] += 1
        return guessed != before

    def _judge(
        self, error: ReconcileError, message: str, instance: InstanceInputs, is_first: bool
    ) -> bool:
        """Report each cause. Returns whether any of them is a fault of the files."""
        severities = []
        for cause in blame.causes(message):
            text = f"instance {instance.name}: {cause}"
            at: KeyPath | Place
            if found := blame.blamed(cause, instance.values):
                at = self._lines.value(instance.name, found.values.layer.origin, found.path)
                is_unknown = self._is_unknown(found, cause)
            elif is_first:
                at = self._lines.subject(text, instance.name)
                may_lack = bool(self._gaps) or self._manifest.is_unknown(
                    repr([v.layer.content for v in instance.values])
                )
                is_unknown = (
                    may_lack
                    and not isinstance(error, TerminalError)
                    and bool(_OF_EVALUATION.search(cause))
                )
            else:
                # Probably for want of a value that was taken out.
                continue
            severity = Severity.UNCHECKED if is_unknown else Severity.ERROR
            severities.append(Severity.INCOMPLETE if _is_unreachable(error) else severity)
            if is_unknown:
                text += "; a value that cannot be read here may be the cause"
            self._report(severities[-1], at, text)
        return Severity.ERROR in severities

    def _is_unknown(self, found: blame.Blamed, cause: str) -> bool:
        layer = found.values.layer
        if "field not allowed" in cause:
            return False
        if self._is_stand_in(value_at(layer.content, found.path), layer):
            return True
        # A placeholder such as "" is often written for a Secret to replace.
        return 'invalid value "' in cause and any(gap.is_opaque for gap in self._gaps)

    async def _check_links(self, instance: InstanceInputs) -> None:
        source, pin = self._module_source(), instance.artifact.pin
        if not (source and source.kind == GIT_REPOSITORY and pin.revision == "local"):
            return
        if self._rehearsal.is_made_up or not (self._instance or instance.path.strip("./")):
            return
        async with pin.open() as tree:
            link = self._rehearsal.link_in(tree.path / instance.path)
        if link:
            message = (
                f"instance {instance.name}: {link.relative_to(tree.path)} is a symbolic link, "
                f"which Flux leaves out of {source}; commit a copy, or use a registry"
            )
            self._report(Severity.ERROR, self._lines.subject("", instance.name), message)


def _is_unreachable(error: BaseException | None) -> bool:
    while error and not isinstance(error, UnreachableError):
        error = error.__context__
    return error is not None


def _without(instance: InstanceInputs, faulty: list[blame.Blamed]) -> InstanceInputs | None:
    """None if no value can be taken out, as in CUE text."""
    layers = list(instance.values)
    for index, values in enumerate(layers):
        content = clone(values.layer.content)
        for found in faulty:
            # An item of a list cannot go alone.
            size = next(
                (n for n, key in enumerate(found.path) if isinstance(key, int)), len(found.path)
            )
            parent = value_at(content, found.path[: size - 1])
            if found.values.layer.origin == values.layer.origin and isinstance(parent, dict):
                parent.pop(found.path[size - 1], None)
        if content != values.layer.content:
            layer = replace(values.layer, content=content)
            layers[index] = replace(
                values, layer=layer, digest=digest(values.digest, repr(content))
            )
    return None if layers == list(instance.values) else replace(instance, values=tuple(layers))
