"""Flux's real controllers, for the tests that run when they are on PATH."""

import os
import shutil
from contextlib import contextmanager

import pytest

from hack.sandbox import Process, free_port
from hack.sandbox.crds import SOURCE_API, open_crd
from hack.sandbox.process import LOOPBACK, listening


def needs(*programs):
    ready = all(map(shutil.which, programs)) and os.environ.get("FLUX_CRDS_DIR")
    reason = f"needs {' and '.join(programs)} on PATH, and FLUX_CRDS_DIR"
    return pytest.mark.skipif(not ready, reason=reason)


@contextmanager
def running(sandbox, name, *flags):
    command = [name, f"--health-addr={LOOPBACK}:{free_port()}", "--metrics-addr=0", *flags]
    env = {"KUBECONFIG": str(sandbox.kubeconfig), "HOME": str(sandbox.dir)}
    with Process(command, sandbox.dir / f"{name}.log", env) as process:
        process.wait_until(lambda: "Starting workers" in process.log.read_text(), name)
        yield process


@contextmanager
def source_controller(sandbox, *flags):
    # It does not start without these, which the folder of CRDs need not hold.
    kinds = {"HelmChart": "helmcharts", "HelmRepository": "helmrepositories"}
    missing = [kind for kind in kinds if not sandbox.kube.serves(SOURCE_API, kind)]
    sandbox.install_crds([open_crd(SOURCE_API, kind, kinds[kind]) for kind in missing])
    storage, port = sandbox.dir / "storage", free_port()
    storage.mkdir()
    addresses = (f"--storage-{which}={LOOPBACK}:{port}" for which in ("addr", "adv-addr"))
    flags = f"--storage-path={storage}", *addresses, *flags
    with running(sandbox, "source-controller", *flags) as process:
        process.wait_until(lambda: listening(port), "source-controller to listen")
        yield
