"""The CustomResourceDefinition, derived from the models."""

from typing import Any

from api.v1alpha1 import Bundle, names

Schema = dict[str, Any]

_READY = '.status.conditions[?(@.type=="Ready")]'
_COLUMNS = [
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    {"name": "Ready", "type": "string", "jsonPath": f"{_READY}.status"},
    {"name": "Status", "type": "string", "jsonPath": f"{_READY}.message"},
    {
        "name": "Revision",
        "type": "string",
        "jsonPath": ".status.lastAppliedRevision",
        "priority": 1,
    },
    {"name": "Suspended", "type": "boolean", "jsonPath": ".spec.suspend", "priority": 1},
]


def bundle_crd() -> Schema:
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names.PLURAL}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": names.KIND,
                "listKind": f"{names.KIND}List",
                "plural": names.PLURAL,
                "singular": names.KIND.lower(),
                "shortNames": ["tb"],
            },
            "versions": [
                {
                    "name": names.VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": _COLUMNS,
                    "schema": {"openAPIV3Schema": _root_schema()},
                }
            ],
        },
    }


def _root_schema() -> Schema:
    source = Bundle.model_json_schema()
    fields, definitions = source["properties"], source["$defs"]
    status = _structural(fields["status"], definitions)
    return {
        "description": source["description"],
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": _structural(fields["spec"], definitions),
            # A new Bundle must never look reconciled.
            "status": status | {"default": {"observedGeneration": -1}},
        },
        "x-kubernetes-validations": [
            {
                "rule": "size(self.metadata.name) <= 63",
                "message": "the name becomes a label value, so it may have 63 characters at most",
            }
        ],
    }


def _structural(node: Schema, definitions: Schema) -> Schema:
    """Rewrite pydantic's JSON Schema as the subset that the API server accepts."""
    node = dict(node)
    if "anyOf" in node:
        (choice,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
        return _structural(choice | node, definitions)
    if "$ref" in node:
        target = definitions[node.pop("$ref").rpartition("/")[2]]
        return _structural(target | node, definitions)
    node.pop("title", None)
    # Only scalars are defaulted by the server, so that stored Bundles stay as short as written.
    if node.get("default") in (None, "") or isinstance(node["default"], dict | list):
        node.pop("default", None)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "items" in node:
        node["items"] = _structural(node["items"], definitions)
    if "properties" in node:
        node["properties"] = {k: _structural(v, definitions) for k, v in node["properties"].items()}
    extra = node.pop("additionalProperties", False)
    if extra is True:
        node["x-kubernetes-preserve-unknown-fields"] = True
    elif extra:
        node["additionalProperties"] = _structural(extra, definitions)
    return node
