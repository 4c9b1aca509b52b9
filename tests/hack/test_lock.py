import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hack.sandbox.process import ROOT


def locked() -> list[Requirement]:
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def test_lock_holds_only_exact_versions() -> None:
    assert [r for r in locked() if r.url or [s.operator for s in r.specifier] != ["=="]] == []


def test_lock_satisfies_every_declared_dependency() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = {canonicalize_name(r.name): next(iter(r.specifier)).version for r in locked()}
    for text in project["dependencies"] + project["optional-dependencies"]["dev"]:
        wanted = Requirement(text)
        pin = pins.get(canonicalize_name(wanted.name))
        assert pin and pin in wanted.specifier, f"{text} is locked at {pin}; run `make lock`"
