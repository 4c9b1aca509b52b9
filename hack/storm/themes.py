"""Each tenant has a theme, whose moves it favours.

A race often needs three or four things to meet in one Bundle. With every move equally likely for
everybody, they would seldom do.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hack.storm.moves import MOVES, SPEC
from hack.storm.parts import FAMILIES

# How much likelier a theme makes its moves and fields.
_FAVOUR = 15
# The odds of a family being in a tenant's values. The last three cost the API server most.
_ODDS = {"one": 1, "two": 0.4, "web": 0.5, "login": 0.25, "volume": 0.15}
_ODDS |= {"hook": 0.15, "annex": 0.05, "widgets": 0.02}


@dataclass(frozen=True, slots=True)
class Theme:
    moves: Sequence[str] = ()
    fields: Sequence[str] = ()
    # Fields that the Bundle starts with, at a random value.
    start: Sequence[str] = ()
    odds: Mapping[str, float] = field(default_factory=dict)

    def move_weights(self) -> dict[str, float]:
        return {n: m.weight * (_FAVOUR if n in self.moves else 1) for n, m in MOVES.items()}

    def field_weights(self) -> dict[str, float]:
        return {n: f.weight * (_FAVOUR if n in self.fields else 1) for n, f in SPEC.items()}

    def family_odds(self) -> dict[str, float]:
        return {name: self.odds.get(name, _ODDS[name]) for name in FAMILIES}


_CONTENT = ("change a part", "drop a part")
_INPUTS = Theme(
    (*_CONTENT, "break a part", "revert the values", "rotate the password", "commit"),
    odds={"web": 1},
)
_DRIFT = Theme(
    ("tamper with an object", "delete an object", "request a pass", "edit the spec"),
    fields=("force", "drift", "adopt", "interval"),
    start=("force",),
    odds={"two": 0.7, "web": 0.3},
)
_GATES = Theme(
    (*_CONTENT, "edit the spec", "approve", "withdraw the approval", "roll back"),
    fields=("approval", "windows", "freezes", "prune", "force"),
    start=("approval",),
    odds={"volume": 0.5},
)
_PROTECTION = Theme(
    (*_CONTENT, "lodge something", "rename the Bundle", "delete the Bundle"),
    fields=("prune", "force", "deletionPolicy"),
    odds={"volume": 0.7, "annex": 0.7, "widgets": 0.4, "web": 0.1},
)
_LIFE = Theme(
    ("change a part", "break a part", "strip the finalizer", "roll back", "end the rollback"),
    fields=("suspend", "rollback", "deletionPolicy"),
    start=("rollback",),
)
_ANALYSIS = Theme(
    (*_CONTENT, "change the metrics", "revert the values", "request a pass", "edit the spec"),
    fields=("analysis", "rollback", "approval", "suspend"),
    start=("analysis", "rollback"),
    odds={"two": 1},
)
_HOOKS = Theme(
    (*_CONTENT, "break a hook", "delete a hook", "revert the values", "delete the Bundle"),
    fields=("rollback", "analysis"),
    start=("rollback",),
    odds={"hook": 1},
)
_PROMOTION = Theme(
    ("promote", "commit", "switch the module", "roll back", "end the rollback"),
    fields=("promotion", "instances"),
    start=("promotion",),
    odds={"web": 0.2},
)
_FILES = Theme(
    (*_INPUTS.moves, "replace the age key", "delete an input", "swing the gate"),
    fields=("files", "decryption", "runtime", "overrides"),
    start=("files", "decryption", "runtime"),
    odds=_INPUTS.odds,
)
# One for each tenant of a round.
THEMES = (
    _INPUTS,
    _DRIFT,
    _FILES,
    _DRIFT,
    _GATES,
    _PROTECTION,
    _LIFE,
    Theme(),
    _ANALYSIS,
    _HOOKS,
    _PROMOTION,
)
