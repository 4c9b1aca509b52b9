"""The entry point of `timoni-controller` and of `flux timoni`.

Command modules import anything heavy inside their function, so that `--help` is instant.
"""

import io
import sys

import typer

from controller.cli import terminal
from controller.cli.build import build
from controller.cli.errors import UserError, explanation
from controller.cli.install import install
from controller.cli.uninstall import uninstall
from controller.cli.version import version

app = typer.Typer(
    name="timoni-controller",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


@app.callback()
def _root() -> None:
    """Deliver Timoni modules and bundles with Flux, and see and steer what is delivered."""


app.command()(build)
app.command()(install)
app.command()(uninstall)
app.command()(version)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app()
    except Exception as error:
        message = explanation(error)
        if message is None:
            raise
        terminal.failure(message)
        sys.exit(error.exit_code if isinstance(error, UserError) else 1)


if __name__ == "__main__":
    main()
