"""From `build`'s flags to rendered Bundles, through the controller's resolver and renderer."""

import base64
import os
import re
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from api.v1alpha1 import Bundle, Registry
from controller.cli import terminal
from controller.cli.build_flags import DEFAULT_KUBE_VERSION, BuildFlags
from controller.cli.errors import UserError
from controller.cli.given import Given
from reconcile.documents import Document, DocumentError, decode_text, suggestion
from reconcile.errors import ReconcileError
from reconcile.inputs.files import File
from reconcile.inputs.model import Artifact, Inputs, Overrides, Target, digest
from reconcile.inputs.resolver import Resolver
from reconcile.inputs.runtime import CLUSTER_NAME
from reconcile.inputs.values import file_values
from reconcile.render.bundle import render_bundle
from reconcile.render.cue import Cue
from reconcile.render.locate import CueNotFoundError, find_cue
from reconcile.render.module import ModuleRenderer
from reconcile.rendered import Rendered
from reconcile.source.fetcher import Fetcher
from reconcile.source.local import pin_directory
from reconcile.source.pin import Pin, Tree
from reconcile.validation import validate
from ssa.client import Client
from ssa.objects import Ref

# The source of the Bundles that stand for DIR and for Timoni bundle files.
_LOCAL = {"kind": "GitRepository", "name": "command-line"}
_REGISTRY_FIELDS = ("secretRef", "certSecretRef", "insecure")
_VERSION = re.compile(r"v?(\d+\.\d+)(\.\d+([-+][\w.+-]+)?)?")


async def render_flags(
    flags: BuildFlags, *, client: Client | None = None, bundles: Sequence[Bundle] = ()
) -> list[tuple[Bundle, Rendered]]:
    """Render what the flags name, and `bundles`, such as one read from the cluster.

    DIR and Timoni bundle files get a Bundle made up for them. With a `client`, whatever is neither
    in the files nor given by --source is read from the cluster, with that client's rights.
    """
    _check(flags, bool(bundles))
    with tempfile.TemporaryDirectory(prefix="timoni-controller-") as folder:
        scratch = Path(folder)
        given = Given(flags.namespace or "default", client, list(bundles))
        for path in flags.files or ():
            given.add(path, scratch)
        local = _local_sources(flags, given)
        if not given.bundles:
            names = ", ".join(map(str, flags.files or ()))
            raise UserError(f"{names}: found no Bundle manifest and no Timoni bundle")
        cue = Cue(_cue(flags), registry=flags.cue_registry, work_dir=scratch)
        docker = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"
        fetcher = Fetcher(
            scratch, docker_config=docker, ambient_credentials=True, artifact_proxy=client
        )
        overrides = Overrides(
            local,
            partial(_pin_source, fetcher, given),
            _pairs(flags.runtime_vars, "--runtime-var"),
            flags.module_version,
            _identities(flags.age_key_file),
        )
        async with fetcher, ModuleRenderer(cue) as modules:
            resolver = Resolver(fetcher, cue, modules)
            return [await _render(resolver, b, flags, given, overrides) for b in given.bundles]


async def _render(
    resolver: Resolver, bundle: Bundle, flags: BuildFlags, given: Given, overrides: Overrides
) -> tuple[Bundle, Rendered]:
    target = _target(bundle, flags, given, overrides)
    resolution = resolver.begin(bundle, given, client=None, max_age=3600, overrides=overrides)
    if bundle.spec.registry and bundle.spec.registry.verify:
        terminal.warning(f"Bundle {bundle.name}: signatures are verified only by the controller")
    try:
        inputs = _with_values(await resolution.inputs(target), flags, overrides)
        rendered = await render_bundle(inputs, resolver.modules)
    except ReconcileError as exc:
        subject = f"Bundle {bundle.namespace}/{bundle.name}: " if len(given.bundles) > 1 else ""
        raise UserError(subject + exc.message + _hint(exc.message, given)) from None
    return bundle, rendered


def _hint(message: str, given: Given) -> str:
    if "runtime variable" in message:
        return "\nOn the command line, set a runtime variable with --runtime-var NAME=VALUE."
    if "does not exist; create it" in message and not given.cluster:
        return "\nGive the object with -f, or name a cluster to read it from with --kubeconfig."
    if re.search(r"\blink\b", message) and "--root" not in message:
        return "\nLinks may not leave --root, which defaults to the module's Git repository."
    return ""


def _check(flags: BuildFlags, has_bundles: bool) -> None:
    if flags.directory and flags.files:
        raise UserError(
            "give a module's folder or -f, not both; values for a folder go in --values"
        )
    if not (flags.directory or flags.files or has_bundles):
        raise UserError("name a module's folder, or a Bundle with -f FILE")
    for_directory = {
        "--name": flags.name,
        "--values": flags.values,
        "--package": flags.package,
        "--expression": flags.expressions,
        "--tag": flags.tags,
    }
    for_bundles = {
        "--source": flags.sources,
        "--runtime-var": flags.runtime_vars,
        "--cluster": flags.cluster,
    }
    for name, value in (for_bundles if flags.directory else for_directory).items():
        if value:
            raise UserError(f"{name} goes with {'-f' if flags.directory else 'a module folder'}")
    if flags.kube_version and not _VERSION.fullmatch(flags.kube_version):
        raise UserError(f"--kube-version {flags.kube_version} is not a version such as 1.34.0")


def _pairs(items: Sequence[str] | None, flag: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in items or ()]
    if not all(key and equals for key, equals, _ in pairs):
        raise UserError(f"{flag} takes NAME=VALUE")
    return {key: value for key, _, value in pairs}


def _cue(flags: BuildFlags) -> Path:
    try:
        return find_cue(flags.cue)
    except CueNotFoundError as exc:
        raise UserError(str(exc)) from None


def _identities(path: Path | None) -> tuple[str, ...]:
    if path is None:
        return ()
    from reconcile.source import sops

    data = base64.b64encode(decode_text(path.read_bytes(), str(path)).encode()).decode()
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": str(path)}}
    return tuple(sops.age_identities(secret | {"data": {"file.agekey": data}}))


def _local_sources(flags: BuildFlags, given: Given) -> dict[str, Artifact]:
    """The folders by name. Adds the Bundle that stands for DIR or for Timoni bundle files."""
    folders = _pairs(flags.sources, "--source")
    local = {name: _folder(Path(path).expanduser(), flags.root) for name, path in folders.items()}
    if flags.runtime_files and not given.timoni_files:
        raise UserError("--runtime goes with Timoni bundle files; a Bundle has spec.runtime.files")
    if flags.directory:
        local[_LOCAL["name"]] = _folder(flags.directory, flags.root)
        given.bundles.append(_directory_bundle(flags.directory, flags, given.namespace))
    elif given.timoni_files:
        here = Tree(Path.cwd())
        pin = Pin(
            uuid.uuid4().hex, "local", f"file://{here.path}", "unknown", lambda: nullcontext(here)
        )
        local[_LOCAL["name"]] = Artifact(pin, "", flags.root or Path("/"), free_paths=True)
        for path in flags.runtime_files or ():
            path.stat()
        spec = {
            "sourceRef": _LOCAL,
            "files": [str(path) for path in given.timoni_files],
            "runtime": {"files": [str(path) for path in flags.runtime_files or ()]},
            "registry": {"insecure": flags.registry_insecure},
        }
        given.bundles.append(_bundle("bundle", given.namespace, spec))
    return local


def _folder(path: Path, root: Path | None) -> Artifact:
    if path.is_file():
        raise UserError(f"{path} is a file; name a module's folder, or give a Bundle with -f")
    pin = pin_directory(path)
    real = path.resolve()
    # Repositories share schemas between their modules through links.
    repository = next((p for p in (real, *real.parents) if (p / ".git").exists()), real)
    return Artifact(pin, str(path), root or repository)


def _directory_bundle(directory: Path, flags: BuildFlags, namespace: str) -> Bundle:
    own_name = re.sub(r"[^a-z0-9]+", "-", directory.resolve().name.lower())[:63].strip("-")
    name = flags.name or own_name or "module"
    module = {
        "sourceRef": _LOCAL,
        "package": flags.package or "main",
        "expressions": flags.expressions or None,
        "tags": _pairs(flags.tags, "--tag") or None,
    }
    return _bundle(
        name, namespace, {"instances": [{"name": name, "namespace": namespace, "module": module}]}
    )


def _bundle(name: str, namespace: str, spec: dict[str, Any]) -> Bundle:
    manifest = {"metadata": {"name": name, "namespace": namespace}, "spec": spec}
    try:
        return validate(Bundle, Document(manifest), "flags")
    except DocumentError as exc:
        raise UserError(re.sub(r"flags: (spec\.instances\[0\]\.)?", "", str(exc))) from None


def _with_values(inputs: Inputs, flags: BuildFlags, overrides: Overrides) -> Inputs:
    """Add --values to the one instance of DIR."""
    if not flags.values:
        return inputs
    contents = [(str(path), path.read_bytes()) for path in flags.values]
    files = [File(name, data, digest(data)) for name, data in contents]
    layers = tuple(v for file in files for v in file_values(file, overrides.identities or None))
    return replace(
        inputs,
        instances=(replace(inputs.instances[0], values=layers),),
        secrets=inputs.secrets.union(*(values.secrets for values in layers)),
    )


def _target(bundle: Bundle, flags: BuildFlags, given: Given, overrides: Overrides) -> Target:
    version = (flags.kube_version or DEFAULT_KUBE_VERSION).removeprefix("v")
    version += ".0" if version.count(".") == 1 else ""
    name = flags.cluster or overrides.runtime_vars.get(CLUSTER_NAME, "")
    if not bundle.spec.clusters:
        return Target(version, name, reader=given)
    clusters = {cluster.name: cluster for cluster in bundle.spec.clusters}
    if not name:
        name = bundle.spec.clusters[0].name
        if len(clusters) > 1:
            terminal.warning(f"rendering for cluster {name}; choose another with --cluster")
    if name not in clusters:
        known = f"it has {', '.join(clusters)}{suggestion(name, clusters)}"
        raise UserError(f"Bundle {bundle.name} has no cluster {name}; {known}")
    # The client's cluster is the hub, whose objects are not those that the queries mean.
    return Target(version, name, clusters[name].group or "", replace(given, cluster=None))


async def _pin_source(fetcher: Fetcher, given: Given, ref: Ref) -> Pin:
    """An OCIRepository in the files is followed to its registry; other sources need a cluster."""
    source = await replace(given, cluster=None).get(ref)
    if source is None or ref.kind != "OCIRepository":
        if given.cluster:
            return await fetcher.pin_source(given.cluster, ref)
        manifest = ", or its manifest with -f" if ref.kind == "OCIRepository" else ""
        raise UserError(f"{ref} is needed: give its folder with --source {ref.name}=DIR{manifest}")
    spec = source.get("spec")
    wanted = (spec.get("ref") or {}) if isinstance(spec, dict) else None
    if (
        not isinstance(spec, dict)
        or not isinstance(wanted, dict)
        or not all(isinstance(text, str) for text in (spec.get("url"), *wanted.values()))
    ):
        raise UserError(f"{ref}: spec.url and the fields of spec.ref must be strings")
    if spec.get("verify"):
        terminal.warning(f"{ref}: signatures are verified only by source-controller")
    if wanted.get("semverFilter"):
        terminal.warning(f"{ref}: semverFilter is applied only by source-controller")
    access = Document({key: spec[key] for key in _REGISTRY_FIELDS if key in spec})
    registry = validate(Registry, access, f"{ref}: spec")
    # Flux's precedence: digest, then semver, then tag.
    version = None if wanted.get("digest") else wanted.get("semver") or wanted.get("tag")
    return await fetcher.pin_registry(
        given, ref.namespace, spec["url"], version, wanted.get("digest"), registry, max_age=3600
    )
