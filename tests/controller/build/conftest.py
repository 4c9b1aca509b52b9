import pytest
from typer.testing import CliRunner

from controller.cli.errors import explanation
from controller.cli.main import app
from tests.reconcile.inputs import echo


@pytest.fixture
def run(tmp_path, cue, monkeypatch):
    """Runs `build` among the given files; returns the result, with any error as `.error`."""
    echo.write(tmp_path, echo.files("echo"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("SOPS_AGE_KEY_FILE", raising=False)
    monkeypatch.delenv("ARGOCD_APP_NAME", raising=False)

    def invoke(arguments: str, files: dict | None = None, stdin: str | None = None, more=()):
        echo.write(tmp_path, files or {})
        result = CliRunner().invoke(
            app, ["build", "--cue", str(cue), *arguments.split(), *more], stdin
        )
        result.error = explanation(result.exception) if result.exception else ""
        assert result.error is not None, result.exception
        return result

    return invoke
