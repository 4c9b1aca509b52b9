"""Encrypts a tenant's files with the real sops, for one of a few age keys."""

import json
import subprocess

from pyrage.x25519 import Identity

from hack.sandbox import Object
from hack.tools import program

# By the name that the oracle knows them by.
KEYS = {name: Identity.generate() for name in ("old", "new")}


def with_encrypted_password(values: Object, key: str) -> str:
    command = [
        *(str(program("sops")), "encrypt", "--filename-override=values.json"),
        *(f"--age={KEYS[key].to_public()}", "--encrypted-regex=^password$"),
    ]
    text = json.dumps(values)
    return subprocess.run(
        command, input=text, capture_output=True, text=True, check=True, env={}, cwd="/"
    ).stdout
