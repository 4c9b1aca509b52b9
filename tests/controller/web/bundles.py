"""Bundles in any state, and a store of them that counts what is decoded."""

import json

from api.v1alpha1 import names

NOW = "2026-01-02T03:04:05Z"


def condition(type_="Ready", status="True", reason="ReconciliationSucceeded", message="applied"):
    fields = {"observedGeneration": 1, "lastTransitionTime": NOW}
    return {"type": type_, "status": status, "reason": reason, "message": message, **fields}


def not_ready(reason, message="no"):
    return condition(status="False", reason=reason, message=message)


def bundle(name, *conditions, namespace="apps", spec=None, metadata=None, **status):
    metadata = {"name": name, "namespace": namespace, "uid": name, "generation": 1} | (
        metadata or {}
    )
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.KIND,
        "metadata": metadata,
        "spec": spec or {},
        "status": {"conditions": list(conditions), **status},
    }


class Store:
    def __init__(self):
        self.version = self.decoded = 0
        self._bundles = {}

    def put(self, *bundles):
        for obj in bundles:
            self.version += 1
            key = obj["metadata"]["namespace"], obj["metadata"]["name"]
            self._bundles[key] = str(self.version), json.dumps(obj)

    def remove(self, key):
        self.version += 1
        del self._bundles[key]

    def keys(self):
        return self._bundles.keys()

    def raw(self, key):
        self.decoded += 1
        return json.loads(self._bundles[key][1]) if key in self._bundles else None

    def resource_version(self, key):
        return self._bundles[key][0] if key in self._bundles else None
