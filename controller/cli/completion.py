"""Shell completion.

It speaks Cobra's `__complete` protocol, which is how the flux CLI asks its plugins. Our own
shell scripts use the same entry, so a candidate is always data and never shell code.
"""

from enum import StrEnum
from typing import Annotated

import typer

from controller.cli.options import Ignored
from controller.cli.terminal import one_line, say

_OFFER_FILES, _NO_FILES = ":0", ":4"

_BASH = """\
_timoni_controller() {
  local line
  COMPREPLY=()
  while IFS= read -r line; do
    [[ $line == :* ]] || COMPREPLY+=("${line%%$'\\t'*}")
  done < <(timoni-controller __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _timoni_controller timoni-controller"""

_ZSH = """\
#compdef timoni-controller
_timoni_controller() {
  local -a found
  found=("${(@f)$(timoni-controller __complete "${(@)words[2,CURRENT]}" 2>/dev/null)}")
  found=(${${found:#:*}/$'\\t'/:})
  if (( $#found )); then _describe timoni-controller found; else _files; fi
}
compdef _timoni_controller timoni-controller"""

_FISH = """\
function __timoni_controller
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -e words[1]
    timoni-controller __complete $words "$current" 2>/dev/null | string match -v ':*'
end
complete -c timoni-controller -a '(__timoni_controller)'"""


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def completion(
    shell: Annotated[Shell, typer.Argument(help="The shell to complete in.")],
    ignored: Ignored = None,
) -> None:
    """Print a script that completes commands, flags and Bundle names.

    \b
    Load it from your shell's profile:
      source <(timoni-controller completion bash)

    `flux timoni` needs none: the completion of flux asks the plugin.
    """
    say({Shell.BASH: _BASH, Shell.ZSH: _ZSH, Shell.FISH: _FISH}[shell])


def complete(app: typer.Typer, words: list[str]) -> None:
    """Print the candidates for the last word, and then what else the shell may offer."""
    from typer._completion_classes import BashComplete

    *before, current = words or [""]
    completer = BashComplete(typer.main.get_command(app), {}, "timoni-controller", "")
    items = [item for item in completer.get_completions(before, current) if item.type == "plain"]
    for item in items:
        say(f"{item.value}\t{one_line(item.help)}" if item.help else item.value)
    say(_NO_FILES if items else _OFFER_FILES)
