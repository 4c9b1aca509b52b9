"""`link-plugin`: make this program available as `flux timoni`."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import Annotated

import typer

from controller.cli import terminal
from controller.cli.errors import UserError
from controller.cli.options import Ignored

PLUGIN = "flux-timoni"


def link_plugin(
    force: Annotated[
        bool, typer.Option("--force", help="Replace another flux-timoni that is already there.")
    ] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the link instead.")] = False,
    ignored: Ignored = None,
) -> None:
    """Link this program into Flux's plugin folder, so that `flux timoni` runs it.

    The folder is $FLUXCD_PLUGINS, else ~/.fluxcd/plugins. The flux CLI does not search PATH.
    """
    folder = Path(os.environ.get("FLUXCD_PLUGINS") or os.path.expanduser("~/.fluxcd/plugins"))
    link, program = folder / PLUGIN, _program()
    ours = link.exists() and link.samefile(program)
    if link.exists() and not ours and not force:
        raise UserError(f"{link} is another program; pass --force to replace or remove it")
    if ours and not link.is_symlink():
        if remove:
            raise UserError(f"{link} is the installed program itself, and not a link to it")
    else:
        link.unlink(missing_ok=True)
        if remove:
            terminal.success(f"{link} is gone")
            return
        folder.mkdir(parents=True, exist_ok=True)
        link.symlink_to(program)
    terminal.success(f"{link} runs {program}; try `flux timoni get -A`")


def _program() -> Path:
    """The script that was installed with this very code, before any other on PATH."""
    folders = [str(Path(sys.argv[0]).resolve().parent), sysconfig.get_path("scripts")]
    found = shutil.which(PLUGIN, path=os.pathsep.join(folders)) or shutil.which(PLUGIN)
    if not found:
        raise UserError(f"cannot find {PLUGIN}; install timoni-controller with pipx, uv or pip")
    return Path(found).resolve()
