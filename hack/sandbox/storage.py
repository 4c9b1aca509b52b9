"""The folder of tarballs that the source-controller stand-in serves."""

import uuid
from pathlib import Path

from hack.sandbox.artifacts import digest_of
from hack.sandbox.kube import Object

# On a GitRepository, Bucket or ExternalArtifact: the stored artifact to publish, as JSON.
CONTENT = "sandbox.timoni.contrib.fluxcd.io/content"
REQUESTED_AT = "reconcile.fluxcd.io/requestedAt"


def store(root: Path, kind: str, namespace: str, name: str, data: bytes) -> Object:
    """Save a source's tarball, and return the `path`, `digest` and `size` of its artifact."""
    digest = digest_of(data)
    path = f"{kind.lower()}/{namespace}/{name}/{digest.removeprefix('sha256:')}.tar.gz"
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    partial = root / f"{uuid.uuid4()}.partial"
    partial.write_bytes(data)
    partial.replace(root / path)
    return {"path": path, "digest": digest, "size": len(data)}
