"""`build`: render a module or a Bundle with the controller's own code, and print the objects."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from controller.cli import build_flags as flag
from controller.cli import terminal
from controller.cli.errors import UserError
from controller.cli.options import Context, Kubeconfig, Namespace

if TYPE_CHECKING:
    from reconcile.rendered import Rendered


def build(
    directory: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Folder of a module.", show_default=False)
    ] = None,
    files: flag.Files = None,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FORMAT", help="yaml or json.")
    ] = "yaml",
    namespace: Namespace = None,
    name: flag.Name = None,
    values: flag.ValuesFiles = None,
    package: flag.Package = None,
    expressions: flag.Expressions = None,
    tags: flag.Tags = None,
    sources: flag.Sources = None,
    runtime_vars: flag.RuntimeVars = None,
    runtime_files: flag.RuntimeFiles = None,
    cluster: flag.ClusterName = None,
    module_version: flag.ModuleVersion = None,
    kube_version: flag.KubeVersion = None,
    root: flag.Root = None,
    registry_insecure: flag.RegistryInsecure = False,
    age_key_file: flag.AgeKeyFile = None,
    cue: flag.CueProgram = None,
    cue_registry: flag.CueRegistry = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Render a module, Bundle manifests or Timoni bundle files.

    No cluster is needed. With --kubeconfig or --context, references that are not in the files are
    read from that cluster. The output holds the data of Secrets.
    """
    import asyncio

    from controller.cli.formats import FORMATS

    if output not in FORMATS:
        raise UserError(f"--output {output} is not one of {', '.join(FORMATS)}")
    flags = flag.BuildFlags(
        directory=directory,
        files=files,
        namespace=namespace,
        runtime_files=runtime_files,
        runtime_vars=runtime_vars,
        sources=sources,
        cluster=cluster,
        name=name,
        values=values,
        package=package,
        expressions=expressions,
        tags=tags,
        module_version=module_version,
        kube_version=kube_version,
        root=root,
        registry_insecure=registry_insecure,
        age_key_file=age_key_file,
        cue=cue,
        cue_registry=cue_registry,
    )
    renders = asyncio.run(_render(flags, kubeconfig, context))
    text = FORMATS[output](renders)
    for rendered in renders:
        for warning in rendered.warnings:
            terminal.warning(warning)
    # Manifests are UTF-8, whatever the locale.
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


async def _render(
    flags: flag.BuildFlags, kubeconfig: Path | None, context: str | None
) -> list["Rendered"]:
    from controller.cli.offline import render_flags
    from ssa.client import Client

    if not (kubeconfig or context):
        return [rendered for _, rendered in await render_flags(flags)]
    async with Client.from_kubeconfig(kubeconfig, context) as client:
        return [rendered for _, rendered in await render_flags(flags, client=client)]
