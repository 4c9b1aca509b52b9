"""Repositories on disk, and the command run among them with the real kustomize, cue and sops."""

import json
import os
import shutil
from pathlib import Path

import pytest
from pyrage.x25519 import Identity

from api.v1alpha1 import names
from hack.generate import ROOT
from hack.storm.encryption import encrypted
from hack.tools import program
from reconcile.text.documents import dump_yaml
from tests.controller.cli.conftest import environment, offline  # noqa: F401
from tests.reconcile.inputs import echo

EXAMPLE = ROOT / "examples/repository"
OWN = {"kind": "GitRepository", "name": "flux-system"}
KEY = Identity.generate()
KEYS = {"kind": "Secret", "name": "keys", "valuesKey": "apiKey", "targetPath": "apiKey"}


@pytest.fixture(autouse=True)
def repository(environment, tmp_path, monkeypatch):  # noqa: F811
    """The working directory, with the example's module in it."""
    monkeypatch.setenv("PATH", f"{program('kubectl').parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    root = tmp_path / "repository"
    shutil.copytree(EXAMPLE / "modules", root / "modules")
    (root / ".git").mkdir()
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def example(repository):
    shutil.copytree(EXAMPLE, repository, dirs_exist_ok=True)
    return repository


@pytest.fixture
def vet(offline):  # noqa: F811
    """Returns the findings as `file:line severity message`."""

    def run(code, *words, stdin=""):
        result = offline("vet", *(words or ["."]), "-o", "json", stdin=stdin).exits(code)
        data = json.loads(result.out)
        assert data["valid"] == (code == 0)
        return Findings(
            f"{f['file']}:{f['line']} {f['severity']} {f['message']}" for f in data["findings"]
        )

    return run


class Findings(list):
    def are(self, *expected):
        """Each is (file, text on the line, severity, text in the message)."""
        rest = list(self)
        for file, on_line, severity, text in expected:
            start = f"{file}:{line_of(file, on_line)} {severity} "
            match = next((f for f in rest if f.startswith(start) and text in f), None)
            assert match, f"no {start}…{text} in:\n" + "\n".join(self)
            rest.remove(match)
        assert rest == []

    @property
    def errors(self):
        return Findings(finding for finding in self if finding.split()[1] == "error")


def line_of(file, text):
    return next(n for n, line in enumerate(Path(file).read_text().splitlines(), 1) if text in line)


def write(files):
    texts = {
        name: content
        if isinstance(content, str)
        else dump_yaml(content if isinstance(content, list) else [content])
        for name, content in files.items()
    }
    echo.write(Path.cwd(), texts)


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def instance(name="web", **fields):
    module = {"sourceRef": OWN, "path": "modules/shop"}
    values = {} if "valuesFrom" in fields else {"values": {"apiKey": "k"}}
    return {"name": name, "module": module} | values | fields


def bundle(name="shop", *instances, **spec):
    content = {} if "files" in spec else {"instances": list(instances or [instance(name)])}
    head = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": name}}
    return head | {"spec": content | spec}


def secret(name="keys", **data):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}


def kustomization(path, name="apps", **spec):
    head = {"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization"}
    return head | {"metadata": {"name": name}, "spec": {"sourceRef": OWN, "path": path} | spec}


def encrypt(file, *flags):
    path = Path(file)
    path.write_bytes(encrypted(path.read_text(), KEY, path.name, *flags))


def encrypt_secret(file):
    encrypt(file, "--encrypted-regex", "^(data|stringData)$")
