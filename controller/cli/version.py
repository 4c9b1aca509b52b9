"""The version command."""

from controller.cli.terminal import say


def version() -> None:
    """Print the version of this command."""
    from importlib import metadata

    say(f"timoni-controller: {metadata.version('timoni-controller')}")
