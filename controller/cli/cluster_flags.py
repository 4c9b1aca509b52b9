"""The flags that say which cluster and namespace a command works in."""

import re
from dataclasses import dataclass
from pathlib import Path

# As in Kubernetes, a namespace's name is a DNS label, and that of most objects a DNS subdomain.
DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
DNS_SUBDOMAIN = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")


@dataclass(frozen=True, slots=True)
class ClusterFlags:
    kubeconfig: Path | None
    context: str | None
    namespace: str | None
