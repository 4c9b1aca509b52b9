"""CRDs for the Flux kinds that a Bundle can refer to.

Ours accept any spec and status. Set FLUX_CRDS_DIR to a folder of Flux's own to use those instead.
"""

import os
from pathlib import Path

import yaml

from hack.sandbox.kube import Object
from hack.sandbox.process import SandboxError

SOURCE_API = "source.toolkit.fluxcd.io/v1"
SOURCE_PLURALS = {
    "Bucket": "buckets",
    "ExternalArtifact": "externalartifacts",
    "GitRepository": "gitrepositories",
    "OCIRepository": "ocirepositories",
}

_KINDS = (
    *((SOURCE_API, kind, plural) for kind, plural in SOURCE_PLURALS.items()),
    ("image.toolkit.fluxcd.io/v1", "ImagePolicy", "imagepolicies"),
    ("helm.toolkit.fluxcd.io/v2", "HelmRelease", "helmreleases"),
    ("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "kustomizations"),
)


def flux_crds() -> list[Object]:
    crds = [open_crd(*kind) for kind in _KINDS]
    if directory := os.environ.get("FLUX_CRDS_DIR"):
        crds += _read_crds(Path(directory))
    return list({crd["metadata"]["name"]: crd for crd in crds}.values())


def open_crd(api_version: str, kind: str, plural: str) -> Object:
    """A namespaced CRD with a status subresource that accepts any spec and status."""
    group, version = api_version.split("/")
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    status: Object = dict(anything)
    if kind != "ExternalArtifact":
        status["default"] = {"observedGeneration": -1}
    ready = '.status.conditions[?(@.type=="Ready")]'
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {
            "openAPIV3Schema": {
                "type": "object",
                "properties": {"spec": anything, "status": status},
            }
        },
        "additionalPrinterColumns": [
            {"name": "Ready", "type": "string", "jsonPath": f"{ready}.status"},
            {"name": "Status", "type": "string", "jsonPath": f"{ready}.message"},
        ],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [served],
        },
    }


def _read_crds(directory: Path) -> list[Object]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    crds = [
        document
        for path in sorted(directory.glob("*.yaml"))
        for document in yaml.load_all(path.read_text(), loader)
        if isinstance(document, dict) and document.get("kind") == "CustomResourceDefinition"
    ]
    if not crds:
        raise SandboxError(f"FLUX_CRDS_DIR: found no CRD in {directory}/*.yaml; fix or unset it")
    return crds
