import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hack import tools


@pytest.fixture
def empty_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_unknown_program_is_refused_with_the_choices() -> None:
    with pytest.raises(tools.ToolError, match=r"unknown program 'docker'.*kubectl"):
        tools.program("docker")


@pytest.mark.usefixtures("empty_cache")
def test_concurrent_callers_install_once(monkeypatch: pytest.MonkeyPatch) -> None:
    installs = []
    together = threading.Barrier(8)

    def install(package: str, version: str, prefix: Path) -> None:
        installs.append(package)
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / "cue").write_bytes(bytes(1 << 20))

    def call(_: int) -> int:
        together.wait()
        return tools.program("cue").stat().st_size

    monkeypatch.setattr(tools, "_install", install)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(call, range(8))) == {1 << 20}
    assert installs == ["cue"]


@pytest.mark.usefixtures("empty_cache")
def test_interrupted_installation_is_not_trusted(monkeypatch: pytest.MonkeyPatch) -> None:
    def install(package: str, version: str, prefix: Path) -> None:
        (prefix / "bin").mkdir(parents=True, exist_ok=True)
        (prefix / "bin" / "cue").touch()
        raise tools.ToolError("connection lost")

    monkeypatch.setattr(tools, "_install", install)
    for _ in range(2):
        with pytest.raises(tools.ToolError, match="connection lost"):
            tools.program("cue")
