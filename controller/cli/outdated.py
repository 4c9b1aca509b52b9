"""`outdated`: which modules have newer versions, and what each would do to its Bundles."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from controller.cli import build_flags as flag
from controller.cli import terminal
from controller.cli.cluster_flags import ClusterFlags
from controller.cli.errors import UserError
from controller.cli.options import (
    AllNamespaces,
    BundleNamespace,
    ClusterName,
    Context,
    Kubeconfig,
    OptionalName,
    seconds,
)

if TYPE_CHECKING:
    from controller.cli.live.session import CommandSession
    from controller.cli.upgrades.findings import Finding


class OutdatedFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


def outdated(
    name: OptionalName = None,
    all_namespaces: AllNamespaces = False,
    output: Annotated[
        OutdatedFormat, typer.Option("--output", "-o", help="json and yaml are for programs.")
    ] = OutdatedFormat.TEXT,
    max_versions: Annotated[
        int, typer.Option(min=1, help="Renders only this many of the newest versions.")
    ] = 20,
    prereleases: Annotated[
        bool, typer.Option("--prereleases", help="Also try versions such as 2.0.0-rc.1.")
    ] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a registry may take to answer.")
    ] = "30s",
    cluster: ClusterName = None,
    sources: flag.Sources = None,
    cue: flag.CueProgram = None,
    cue_registry: flag.CueRegistry = None,
    namespace: BundleNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List newer versions of modules, and try each against the Bundle's real values.

    It says whether a version builds, which value it refuses, and what it would restart or delete.
    Nothing is written, everything is read with your rights, and secret values are masked. Exits
    with 1 if something could not be checked, after printing all the rest.

    \b
    Examples:
      timoni-controller outdated podinfo -n apps
      timoni-controller outdated -A --max-versions 1 -o json
    """
    from api.v1alpha1.names import API_VERSION, KIND
    from controller.cli.live.session import run
    from controller.cli.upgrades import findings, trials

    options = trials.TrialOptions(max_versions, prereleases, seconds(timeout), cluster)
    flags = flag.BuildFlags(sources=sources, cue=cue, cue_registry=cue_registry)

    async def look(session: "CommandSession") -> list["Finding"]:
        if name and not all_namespaces:
            bundles = [(await session.bundle(name)).dump()]
        else:
            await session.require_crd()
            where = "" if all_namespaces else session.namespace
            bundles = await session.client.list(API_VERSION, KIND, where)
            bundles = [obj for obj in bundles if name in (None, obj["metadata"]["name"])]
            if name and not bundles:
                raise UserError(f"Bundle {name!r} not found in any namespace")
            if not bundles:
                terminal.warning(f"no Bundle found in {where or 'any'} namespace")
        return await trials.try_bundles(session.client, flags, bundles, options)

    found = run(ClusterFlags(kubeconfig, context, namespace), look)
    if output is OutdatedFormat.TEXT:
        findings.print_text(found)
    else:
        terminal.print_data(findings.as_data(found), output)
    if unchecked := sum(finding.is_incomplete for finding in found):
        raise UserError(f"{unchecked} of {len(found)} instances could not be fully checked")
