"""The parts of Flux's source API that we read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

SOURCE_GROUP = "source.toolkit.fluxcd.io"
SOURCE_VERSION = "v1"
SOURCE_API_VERSION = f"{SOURCE_GROUP}/{SOURCE_VERSION}"

OCI_REPOSITORY = "OCIRepository"
GIT_REPOSITORY = "GitRepository"
SOURCE_KINDS = (OCI_REPOSITORY, GIT_REPOSITORY, "Bucket", "ExternalArtifact")

SOURCE_VERIFIED = "SourceVerified"
ORIGIN_REVISION = "org.opencontainers.image.revision"


@dataclass(frozen=True, slots=True)
class Artifact:
    """A source's `status.artifact`."""

    url: str
    revision: str
    # Of the tarball that is served, not of the upstream commit or manifest.
    digest: str
    metadata: Mapping[str, str]

    @classmethod
    def of(cls, source: Mapping[str, Any]) -> Self | None:
        artifact = (source.get("status") or {}).get("artifact")
        if not artifact:
            return None
        return cls(
            url=artifact.get("url") or "",
            revision=artifact.get("revision") or "",
            digest=artifact.get("digest") or "",
            metadata=artifact.get("metadata") or {},
        )
