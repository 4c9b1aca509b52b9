"""The commands that show Bundles: get, tree, events, history, trace and web."""

from typing import Annotated

import typer

from controller.cli.cluster_flags import ClusterFlags
from controller.cli.options import (
    AllNamespaces,
    BundleName,
    BundleNamespace,
    ClusterName,
    Context,
    Kubeconfig,
    NoHeader,
    OptionalName,
    Output,
    Watch,
)


def get(
    name: OptionalName = None,
    all_namespaces: AllNamespaces = False,
    label_selector: Annotated[
        str,
        typer.Option(
            "--label-selector", "-l", help="Only Bundles with these labels.", show_default=False
        ),
    ] = "",
    status_selector: Annotated[
        str,
        typer.Option(
            help="Only Bundles whose condition matches, such as ready=false or ready!=true.",
            show_default=False,
        ),
    ] = "",
    watch: Watch = False,
    no_header: NoHeader = False,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: BundleNamespace = None,
) -> None:
    """List Bundles with their revision and readiness.

    Exits with 1 if there are none. With -o, NAME prints that Bundle and no NAME prints a List.

    \b
    Examples:
      timoni-controller get -A --status-selector ready=false
      timoni-controller get podinfo -n apps --watch
    """
    from controller.cli.live import listing
    from controller.cli.live.session import run

    query = listing.BundleQuery(name, all_namespaces, label_selector, status_selector)
    run(
        ClusterFlags(kubeconfig, context, namespace),
        lambda session: listing.show(session, query, output, watch=watch, header=not no_header),
    )


def tree(
    name: BundleName,
    cluster: ClusterName = None,
    compact: Annotated[
        bool, typer.Option("--compact", help="Leave out the objects that are healthy.")
    ] = False,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: BundleNamespace = None,
) -> None:
    """Show a Bundle's clusters, instances, stages and objects, each with its health.

    Start here when a Bundle fails: it says where and why, and what the failing revision changed.
    Without the right to read the Bundle's Secrets, objects are grouped by instance only.

    \b
    Examples:
      timoni-controller tree podinfo -n apps
      timoni-controller tree fleet --cluster eu-1 --compact
    """
    from controller.cli.live.session import run
    from controller.cli.live.tree import show

    run(
        ClusterFlags(kubeconfig, context, namespace),
        lambda session: show(session, name, cluster, output, compact=compact),
    )


def events(
    name: OptionalName = None,
    for_: Annotated[
        str | None,
        typer.Option("--for", metavar="Bundle/NAME", help="The same as NAME, as flux spells it."),
    ] = None,
    types: Annotated[
        list[str] | None,
        typer.Option(metavar="Normal|Warning", help="Only events of these types."),
    ] = None,
    all_namespaces: AllNamespaces = False,
    watch: Watch = False,
    no_header: NoHeader = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: BundleNamespace = None,
) -> None:
    """List the Kubernetes Events of Bundles, oldest first.

    For one Bundle, the events of its Flux sources are included.

    \b
    Examples:
      timoni-controller events podinfo -n apps --watch
      timoni-controller events -A --types warning
    """
    from controller.cli.live.events import EventQuery, show
    from controller.cli.live.session import run

    query = EventQuery.parse(name, for_, types or [], all_namespaces)
    run(
        ClusterFlags(kubeconfig, context, namespace),
        lambda session: show(session, query, watch=watch, header=not no_header),
    )


def history(
    name: BundleName,
    revision: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="Show what this revision changed, field by field."),
    ] = None,
    cluster: ClusterName = None,
    no_header: NoHeader = False,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: BundleNamespace = None,
) -> None:
    """List a Bundle's stored revisions, newest first.

    The ids are those that `rollback` takes. Showing one revision needs the right to read the
    Bundle's Secrets; secret values are masked.

    \b
    Examples:
      timoni-controller history podinfo -n apps
      timoni-controller history podinfo 3f2a -n apps
    """
    from controller.cli.live.history import show, show_one
    from controller.cli.live.session import run

    access = ClusterFlags(kubeconfig, context, namespace)
    if revision:
        run(access, lambda session: show_one(session, name, revision, cluster, output))
    else:
        run(access, lambda s: show(s, name, cluster, output, header=not no_header))


def trace(
    objects: Annotated[
        list[str],
        typer.Argument(
            metavar="RESOURCE NAME... | RESOURCE/NAME...",
            help="Objects as kubectl names them, such as `deploy podinfo` or `pod/podinfo-x7k2p`.",
        ),
    ],
    kind: Annotated[
        str | None, typer.Option(help="Kind of the objects; the arguments are then only names.")
    ] = None,
    api_version: Annotated[
        str | None, typer.Option(help="API version that goes with --kind, such as apps/v1.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="Namespace of the objects. Defaults as for `get`."),
    ] = None,
) -> None:
    """Find the Bundle, instance, module and source that an object comes from.

    Owners are followed, so a Pod leads to the Bundle of its Deployment. Exits with 1 if no
    Bundle manages the object.

    \b
    Examples:
      timoni-controller trace deployment podinfo -n apps
      timoni-controller trace pod/podinfo-x7k2p cm/podinfo -n apps
    """
    from controller.cli.live.session import run
    from controller.cli.live.trace import parse, show

    wanted = parse(objects, kind, api_version)
    run(ClusterFlags(kubeconfig, context, namespace), lambda session: show(session, wanted))


def web(
    addr: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen, on loopback. Port 0 picks one.")
    ] = "127.0.0.1:9080",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            help="List only this namespace's Bundles. Defaults to all that you may list.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Serve the web page on this machine, with your own rights, until Ctrl-C.

    It prints the address to open. Whoever has that address can act as you, so keep it to yourself.

    \b
    Example:
      timoni-controller web --context production
    """
    from controller.cli.live import console
    from controller.cli.live.session import run

    console.check_address(addr)
    access = ClusterFlags(kubeconfig, context, namespace)
    run(access, lambda session: console.serve(session, addr, only_namespace=namespace is not None))
