"""A module that shows what it was given."""

from pathlib import Path

FILES = {
    "cue.mod/module.cue": 'module: "timoni.sh/echo"\nlanguage: version: "v0.9.0"\n',
    "values.cue": 'package main\nvalues: {image: tag: "1"}\n',
    "timoni.cue": """\
package main

import "encoding/json"

values: {replicas?: int, ...}
timoni: {
	apiVersion: "v1alpha1"
	instance: {
		config: values
		name: string @tag(name)
		namespace: string @tag(namespace)
		moduleVersion: string @tag(mv, var=moduleVersion)
		kubeVersion: string @tag(kv, var=kubeVersion)
	}
	apply: app: [{
		apiVersion: "example.com/v1"
		kind: "Echo"
		metadata: {name: instance.name, namespace: instance.namespace}
		spec: values
		text: json.Marshal(values)
		versions: [instance.moduleVersion, instance.kubeVersion]
	}]
}
""",
}
DEFAULTS = {"image": {"tag": "1"}}


def files(folder: str) -> dict[str, str]:
    return {f"{folder}/{name}": text for name, text in FILES.items()}


def write(root: Path, contents: dict[str, str]) -> Path:
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def bundle_file(values: str = "", url: str = "file://../echo", more: str = "") -> str:
    return f"""\
bundle: {{
	apiVersion: "v1alpha1"
	name: "shop"
	instances: web: {{
		module: url: "{url}"
		namespace: "apps"
		values: {{
			{values}
		}}
	}}
}}
{more}
"""
