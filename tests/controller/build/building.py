"""What the tests of `build` share."""

import sys
from pathlib import Path

from reconcile.documents import load_documents

ROOT = Path(__file__).parents[3]
INSTALLED = Path(sys.executable).parent / "timoni-controller"

MANIFEST = """\
apiVersion: timoni.contrib.fluxcd.io/v1alpha1
kind: Bundle
metadata: {name: shop}
spec:
  instances:
    - name: web
      module: {sourceRef: {kind: OCIRepository, name: echo}}
"""


def objects(result) -> list:
    assert result.error == ""
    return load_documents(result.stdout_bytes, "stdout")
