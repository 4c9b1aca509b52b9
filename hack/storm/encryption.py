"""Encrypts files with the real sops, for the storm's tenants and for the tests."""

import json
import subprocess

from pyrage.x25519 import Identity

from hack.sandbox import Object
from hack.tools import program

# By the name that the oracle knows them by.
KEYS = {name: Identity.generate() for name in ("old", "new")}


def encrypted(text: str, key: Identity, name: str = "values.yaml", *flags: str) -> bytes:
    """The suffix of `name` chooses the format. No .sops.yaml or variable of the caller applies."""
    command = [str(program("sops")), "encrypt", f"--filename-override={name}"]
    command += [f"--age={key.to_public()}", *flags]
    return subprocess.run(
        command, input=text.encode(), capture_output=True, check=True, env={}, cwd="/"
    ).stdout


def with_encrypted_password(values: Object, key: str) -> str:
    only_password = "--encrypted-regex=^password$"
    return encrypted(json.dumps(values), KEYS[key], "values.json", only_password).decode()
