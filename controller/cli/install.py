"""`install`: apply or print the controller's manifests."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from controller.cli.cluster_flags import DNS_LABEL, DNS_SUBDOMAIN
from controller.cli.errors import UserError
from controller.cli.options import Context, ControllerNamespace, Kubeconfig
from ssa.objects import Object

if TYPE_CHECKING:
    from controller.installation.manifests import Installation

_IMAGE = re.compile(r"[A-Za-z0-9\[][-\w.:/@\]]*", re.ASCII)
_FLUX_ACCESS_NOTE = (
    "If Flux was installed without network policies, pass --no-network-policy: "
    "ours in its namespace would shut out Flux's own traffic."
)


def install(
    export: Annotated[
        bool, typer.Option("--export", help="Print the manifests instead of applying them.")
    ] = False,
    crds_only: Annotated[bool, typer.Option("--crds-only", help="Only the Bundle CRD.")] = False,
    image: Annotated[
        str | None,
        typer.Option(
            help="The controller's image. Defaults to the release's, or outside a release to "
            "timoni-controller:<version>."
        ),
    ] = None,
    flux_namespace: Annotated[
        str, typer.Option(help="Where Flux runs. Empty if it is not installed.")
    ] = "flux-system",
    network_policy: Annotated[bool, typer.Option(help="Include the NetworkPolicies.")] = True,
    default_service_account: Annotated[
        str | None,
        typer.Option(help="ServiceAccount to impersonate for Bundles that name none."),
    ] = None,
    no_cross_namespace_refs: Annotated[
        bool,
        typer.Option("--no-cross-namespace-refs", help="Refuse references to other namespaces."),
    ] = False,
    arg: Annotated[
        list[str] | None,
        typer.Option(help="A further flag for `run`, as in --arg=--concurrent=8. Repeatable."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: ControllerNamespace = "flux-system",
    cluster_domain: Annotated[
        str, typer.Option(help="The cluster's DNS domain, as given to Flux.")
    ] = "cluster.local",
    openshift: Annotated[
        bool, typer.Option("--openshift", help="Leave the user and group ids to the cluster.")
    ] = False,
    tenancy: Annotated[
        bool,
        typer.Option("--tenancy", help="Add the admission policies that a shared cluster needs."),
    ] = False,
) -> None:
    """Install or upgrade the controller."""
    from controller.installation import manifests
    from controller.installation.tenancy import admission_policies

    _require(namespace, DNS_LABEL, "--namespace", "a namespace's name")
    _require(flux_namespace, DNS_LABEL, "--flux-namespace", "a namespace's name")
    _require(
        default_service_account, DNS_SUBDOMAIN, "--default-service-account", "an account's name"
    )
    domain = cluster_domain.removesuffix(".") or "cluster.local"
    _require(domain, DNS_SUBDOMAIN, "--cluster-domain", "a DNS name")
    _require(image, _IMAGE, "--image", "an image reference")
    args = ["--no-cross-namespace-refs"] if no_cross_namespace_refs else []
    if default_service_account:
        args.insert(0, f"--default-service-account={default_service_account}")
    options = manifests.Installation(
        namespace=namespace or manifests.FLUX_NAMESPACE,
        image=image or "",
        flux_namespace=flux_namespace,
        network_policy=network_policy,
        extra_args=(*args, *(arg or ())),
        cluster_domain=domain,
        openshift=openshift,
    )
    objects = [manifests.crd()] if crds_only else manifests.manifests(options)
    if tenancy and not crds_only:
        objects += admission_policies(options)
    if export:
        from reconcile.text.documents import dump_yaml

        typer.echo(dump_yaml(objects), nl=False)
        if any(map(manifests.is_flux_access, objects)):
            typer.echo(_FLUX_ACCESS_NOTE, err=True)
        return
    _apply(objects, kubeconfig, context)
    if not crds_only:
        _advise(options)


def _require(value: str | None, pattern: re.Pattern[str], flag: str, what: str) -> None:
    if value and not pattern.fullmatch(value):
        raise UserError(f"{flag} must be {what}, and {value!r} is not")


def _apply(objects: list[Object], kubeconfig: Path | None, context: str | None) -> None:
    import asyncio

    from controller.installation.setup import InstallationError, set_up
    from ssa.client import Client

    async def apply() -> None:
        async with Client.from_kubeconfig(kubeconfig, context) as client:
            await set_up(client, objects, typer.echo)

    try:
        asyncio.run(apply())
    except InstallationError as exc:
        raise UserError(str(exc)) from exc


def _advise(options: "Installation") -> None:
    from controller.installation.manifests import RELEASE_IMAGE

    notes = []
    if not options.image and not RELEASE_IMAGE.exists():
        notes.append("No --image was given: the nodes must already have a local build of it.")
    if not any(arg.startswith("--default-service-account") for arg in options.extra_args):
        notes.append(
            "Whoever can write a Bundle acts as cluster-admin. "
            "On a shared cluster, pass --default-service-account, --no-cross-namespace-refs "
            "and --tenancy."
        )
    notes.append(f"Next: kubectl -n {options.namespace} rollout status deploy/timoni-controller")
    typer.echo("\n".join(notes), err=True)
