"""Flags that several commands share, named as in the flux CLI."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from api.duration import parse_duration
from controller.cli.candidates import bundle_names
from controller.cli.errors import UserError

Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        "--kubeconfig",
        help="Path of the kubeconfig. Defaults to $KUBECONFIG, then ~/.kube/config.",
        show_default=False,
    ),
]
Context = Annotated[
    str | None,
    typer.Option("--context", help="Context of the kubeconfig to use.", show_default=False),
]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", help="Namespace of the Bundle.", show_default=False),
]
BundleNamespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        help="Namespace of the Bundle. Defaults to $FLUX_SYSTEM_NAMESPACE, then flux-system; "
        "with $FLUX_NS_FOLLOWS_KUBE_CONTEXT set, to that of the kubeconfig's context.",
        show_default=False,
    ),
]
ControllerNamespace = Annotated[
    str, typer.Option("--namespace", "-n", help="Namespace of the controller.")
]
BundleName = Annotated[
    str, typer.Argument(metavar="NAME", help="Name of the Bundle.", autocompletion=bundle_names)
]
OptionalName = Annotated[
    str | None,
    typer.Argument(metavar="[NAME]", help="Only this Bundle.", autocompletion=bundle_names),
]
AllNamespaces = Annotated[
    bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")
]
Watch = Annotated[
    bool, typer.Option("--watch", "-w", help="After listing, print changes until interrupted.")
]
NoHeader = Annotated[bool, typer.Option("--no-header", help="Leave out the table's header.")]
ClusterName = Annotated[
    str | None,
    typer.Option("--cluster", help="Only this cluster of spec.clusters.", show_default=False),
]
Timeout = Annotated[
    str, typer.Option("--timeout", metavar="DURATION", help="How long to wait, such as 90s or 1h.")
]


# A shell alias may add these flags to every command, so those that need no cluster accept them too.
Ignored = Annotated[
    str | None, typer.Option("--kubeconfig", "--context", "--namespace", "-n", hidden=True)
]


class DataFormat(StrEnum):
    JSON = "json"
    YAML = "yaml"


Output = Annotated[
    DataFormat | None,
    typer.Option("--output", "-o", help="Print data for programs instead.", show_default=False),
]


def seconds(timeout: str) -> float:
    try:
        return parse_duration(timeout)
    except ValueError as error:
        raise UserError(f"--timeout: {error}") from None
