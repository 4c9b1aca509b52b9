"""`uninstall`: remove the controller, and leave what it deployed running."""

from typing import Annotated

import typer

from controller.cli.errors import UserError
from controller.cli.options import Context, ControllerNamespace, Kubeconfig, seconds


def uninstall(
    silent: Annotated[
        bool, typer.Option("--silent", "-s", help="Do not ask for confirmation.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print what would be done.")
    ] = False,
    timeout: Annotated[
        str,
        typer.Option(help="How long to wait for the controller to stop, and for the CRD to go."),
    ] = "5m",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: ControllerNamespace = "flux-system",
) -> None:
    """Remove the controller, its CRD and all Bundles. Workloads keep running."""
    import asyncio

    from controller.installation.manifests import FLUX_NAMESPACE
    from controller.installation.removal import Removal
    from controller.installation.setup import InstallationError
    from ssa.client import Client

    limit = seconds(timeout)
    client = Client.from_kubeconfig(kubeconfig, context)
    if not (silent or dry_run):
        _confirm(client.server)

    async def remove() -> None:
        async with client:
            await Removal(client, namespace or FLUX_NAMESPACE, typer.echo, dry_run, limit).run()

    try:
        asyncio.run(remove())
    except InstallationError as exc:
        raise UserError(str(exc)) from exc


def _confirm(server: str) -> None:
    question = (
        f"Remove the controller and all Bundles, with their history, from {server}? "
        "Workloads keep running."
    )
    try:
        agreed = typer.confirm(question, err=True)
    except typer.Abort:
        agreed = False
    if not agreed:
        raise UserError("nothing was removed; pass --silent to skip the question")
