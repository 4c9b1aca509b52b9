"""What we assume of source-controller and of Timoni's artifacts, checked with the real programs."""

import asyncio
import os
import shutil
import subprocess
from functools import partial

import pytest

from api.flux import SOURCE_API_VERSION, Artifact
from api.v1alpha1 import Bundle, names
from hack.sandbox import Process, Sandbox, free_port, wait_for
from hack.sandbox.artifacts import read_tree
from hack.sandbox.crds import open_crd
from hack.sandbox.process import LOOPBACK, ROOT, listening
from hack.tools import program
from reconcile.source import verified
from ssa.client import Client
from ssa.objects import Ref

pytestmark = pytest.mark.skipif(
    not (shutil.which("source-controller") and os.environ.get("FLUX_CRDS_DIR")),
    reason="needs source-controller on PATH and FLUX_CRDS_DIR",
)

MODULE = ROOT / "examples/modules/web"
FILES = {name: data.decode() for name, data in read_tree(MODULE, follow_links=True).items()}


@pytest.fixture(scope="module")
def flux(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("flux"), free_port()
    with Sandbox(folder, source_controller=False, controller_manager=False, kubelet=False) as box:
        # It does not start without these, which the folder of CRDs need not hold.
        for kind, plural in (("HelmChart", "helmcharts"), ("HelmRepository", "helmrepositories")):
            served = partial(box.kube.serves, SOURCE_API_VERSION, kind)
            if not served():
                box.kube.apply(open_crd(SOURCE_API_VERSION, kind, plural))
                wait_for(served, kind)
        command = [
            "source-controller",
            f"--storage-path={tmp_path_factory.mktemp('storage')}",
            f"--storage-addr={LOOPBACK}:{port}",
            f"--storage-adv-addr={LOOPBACK}:{port}",
            f"--health-addr={LOOPBACK}:{free_port()}",
            "--metrics-addr=0",
            "--artifact-digest-algo=blake3",
        ]
        env = {"KUBECONFIG": str(box.kubeconfig), "HOME": str(folder)}
        with Process(command, folder / "source-controller.log", env) as process:
            process.wait_until(lambda: listening(port), "source-controller to listen")
            yield box


@pytest.fixture
async def client(flux):
    async with Client.from_kubeconfig(flux.kubeconfig) as opened:
        yield opened


def ready(flux, name):
    def check():
        source = flux.kube.get(SOURCE_API_VERSION, "OCIRepository", "default", name)
        return Artifact.of(source) and source

    return wait_for(check, f"OCIRepository {name}")


def run(folder, *command):
    env = {"HOME": str(folder), "COSIGN_PASSWORD": ""}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not shutil.which("timoni"), reason="needs timoni on PATH")
async def test_a_module_pushed_by_timoni_arrives_whole(scene, flux, client):
    url = f"oci://{flux.registry}/stock"
    run(scene.folder, shutil.which("timoni"), "mod", "push", MODULE, url, "--version=1.0.0")
    for operation in ("extract", "copy"):
        flux.oci_repository("default", operation, "stock", layerSelector={"operation": operation})
        pin = await scene.fetcher.pin_source(client, Ref.of(ready(flux, operation)))
        assert await scene.read(pin) == FILES
    assert await scene.pull("1.x", url=url) == FILES


async def test_a_range_picks_the_tag_that_source_controller_picks(scene, flux):
    for tag in ("0.2.3", "1.4.0", "1.4.1-1", "1.4.1-a", "1.5.0-rc.1", "v1.3.09", "1.6", "1.7.0_b"):
        flux.push_module(MODULE, "ranges", tag)
    ranges = ["*", "1.x-0", "~1.4.0-0", "<1.4", "^0.2", "1.0 - 1.3", ">=0.0.0-0 <1.4.1", "!=1.4.0"]
    for index, text in enumerate(ranges):
        flux.oci_repository("default", f"range-{index}", "ranges", semver=text)
    for index, text in enumerate(ranges):
        pin = await scene.pin_url(text, url=f"oci://{flux.registry}/ranges")
        assert pin.revision == ready(flux, f"range-{index}")["status"]["artifact"]["revision"]


async def test_only_a_signed_module_passes_registry_verify(scene, flux, client, monkeypatch):
    monkeypatch.setattr(verified, "PATIENCE_SECONDS", 60)
    cosign, url = program("cosign"), f"oci://{flux.registry}/signed"
    digest = flux.push_module(MODULE, "signed", "1.0.0")
    flux.push_module(MODULE, "signed", "1.1.0")
    run(scene.folder, cosign, "generate-key-pair")
    offline = ["--tlog-upload=false", "--use-signing-config=false", "--new-bundle-format=false"]
    image = f"{flux.registry}/signed@{digest}"
    run(scene.folder, cosign, "sign", "--key=cosign.key", *offline, image)

    metadata = {"name": "signed", "namespace": "default"}
    keys = {"cosign.pub": (scene.folder / "cosign.pub").read_text()}
    flux.kube.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys}
    )
    spec = {
        "instances": [{"name": "app", "module": {"url": url}}],
        "registry": {"insecure": True, "verify": {"secretRef": {"name": "signed"}}},
    }
    manifest = {"apiVersion": names.API_VERSION, "kind": "Bundle", "metadata": metadata}
    bundle = Bundle.model_validate(flux.kube.apply(manifest | {"spec": spec}))
    sources = verified.VerifiedSources(client, client, bundle, {})

    pins = await asyncio.gather(
        sources.pin(scene.fetcher, url, "1.0.x", None),
        sources.pin(scene.fetcher, url, None, digest),
    )
    for pin in pins:
        assert (pin.verified, pin.digest, await scene.read(pin)) == (True, digest, FILES)
    await scene.failure(sources.pin(scene.fetcher, url, "1.1.0", None), "VerificationError")

    # Nothing that source-controller writes makes the spec differ from ours.
    await sources.pin(scene.fetcher, url, "1.0.x", None)
    owned = flux.kube.list(SOURCE_API_VERSION, "OCIRepository", "default", verified.VERIFIES_FOR)
    assert [source["metadata"]["generation"] for source in owned] == [1, 1, 1]
