import io
import shutil
import subprocess
import tarfile
from pathlib import Path

import httpx
import pytest

from hack.sandbox import Cluster, Kube, KubeError, Object, Process, Sandbox, free_port, wait_for
from hack.sandbox.artifacts import digest_of
from hack.sandbox.crds import SOURCE_API, open_crd
from hack.sandbox.process import ROOT, listening
from hack.sandbox.simulators.kubelet import HOLD
from hack.sandbox.storage import REQUESTED_AT
from ssa.objects import condition

WEB = ROOT / "examples/modules/web"


def workload(kind: str, namespace: str, image: str, hold: bool = False) -> Object:
    labels = {"app": "app"}
    pod: Object = {"containers": [{"name": "main", "image": image}]}
    marks = {"labels": labels, "annotations": {HOLD: "true"} if hold else {}}
    spec: Object = {"template": {"metadata": marks, "spec": pod}}
    if kind == "Job":
        pod["restartPolicy"], spec["backoffLimit"] = "Never", 0
    else:
        spec["selector"] = {"matchLabels": labels}
    return {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"name": "app", "namespace": namespace},
        "spec": spec,
    }


def started_pod(kube: Kube, namespace: str) -> Object:
    def check() -> Object | None:
        pods = kube.list("v1", "Pod", namespace)
        return next((pod for pod in pods if "containerStatuses" in pod["status"]), None)

    return wait_for(check, "a Pod to start")


def served(source: Object) -> dict[str, bytes]:
    artifact = source["status"]["artifact"]
    data = httpx.get(artifact["url"], trust_env=False, timeout=60).raise_for_status().content
    assert (digest_of(data), len(data)) == (artifact["digest"], artifact["size"])
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {entry.name: tar.extractfile(entry).read() for entry in tar if entry.isfile()}


def wait_for_revision(kube: Kube, namespace: str, revision: str) -> None:
    def check() -> bool:
        source = kube.get(SOURCE_API, "OCIRepository", namespace, "web")
        return source["status"].get("artifact", {}).get("revision") == revision

    wait_for(check, f"revision {revision}")


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
def test_workload_rolls_out_twice_and_its_pods_go_with_it(
    kube: Kube, namespace: str, kind: str
) -> None:
    for image in ("app:1", "app:2"):
        kube.apply(workload(kind, namespace, image))
        kube.kubectl("rollout", "status", f"{kind}/app", "-n", namespace, "--timeout=60s")
    kube.delete("apps/v1", kind, namespace, "app")
    wait_for(lambda: not kube.list("v1", "Pod", namespace), "the Pods to be deleted")


@pytest.mark.parametrize(
    ("image", "reason"), [("missing:1", "ImagePullBackOff"), ("crash:1", "CrashLoopBackOff")]
)
def test_image_name_breaks_a_pod(kube: Kube, namespace: str, image: str, reason: str) -> None:
    kube.apply(workload("Deployment", namespace, image))
    pod = started_pod(kube, namespace)
    assert pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] == reason
    assert condition(pod, "Ready")["status"] == "False"


def test_crashing_job_fails(kube: Kube, namespace: str) -> None:
    kube.apply(workload("Job", namespace, "crash:1"))
    state = started_pod(kube, namespace)["status"]["containerStatuses"][0]["state"]
    assert state["terminated"]["exitCode"] == 1
    wait_for(lambda: condition(kube.get("batch/v1", "Job", namespace, "app"), "Failed"), "failure")


def test_held_job_completes_once_released(kube: Kube, namespace: str) -> None:
    kube.apply(workload("Job", namespace, "app:1", hold=True))
    pod = started_pod(kube, namespace)
    assert (pod["status"]["phase"], condition(pod, "Ready")["status"]) == ("Running", "False")
    release = {"metadata": {"annotations": {HOLD: None}}}
    kube.patch("v1", "Pod", namespace, pod["metadata"]["name"], release)
    wait_for(
        lambda: condition(kube.get("batch/v1", "Job", namespace, "app"), "Complete"), "the end"
    )


def test_claim_binds_and_a_namespace_can_be_deleted(kube: Kube, namespace: str) -> None:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    meta = {"name": "data", "namespace": namespace}
    kind = "PersistentVolumeClaim"
    kube.create({"apiVersion": "v1", "kind": kind, "metadata": meta, "spec": spec})
    wait_for(lambda: kube.get("v1", kind, namespace, "data")["status"]["phase"] == "Bound", "Bound")
    kube.delete("v1", "Namespace", "", namespace)
    wait_for(lambda: not kube.get("v1", "Namespace", "", namespace), "the deletion", timeout=120)


def test_apply_keeps_awkward_text(kube: Kube, namespace: str) -> None:
    data = {"text": "\U0001f680 \x7f \x85 \u2028"}
    meta = {"name": "text", "namespace": namespace}
    applied = kube.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data})
    assert applied["data"] == data


def test_only_the_first_layer_of_a_module_is_served(sandbox: Sandbox, namespace: str) -> None:
    digest = sandbox.push_module(WEB, namespace, "1.0.0")
    source = sandbox.oci_repository(namespace, "web", namespace, tag="1.0.0")
    artifact = source["status"]["artifact"]
    assert artifact["revision"] == f"1.0.0@{digest}"
    assert artifact["metadata"] == {"org.opencontainers.image.version": "1.0.0"}
    assert list(served(source)) == ["cue.mod/module.cue"]
    assert condition(source, "Ready")["status"] == "True"
    assert source["status"]["observedGeneration"] == 1

    pinned = sandbox.oci_repository(namespace, "web", namespace, digest=digest)
    assert pinned["status"]["artifact"]["revision"] == digest


@pytest.mark.parametrize(("interval", "notify"), [("10m", True), ("200ms", False)])
def test_range_follows_a_new_version(
    sandbox: Sandbox, namespace: str, interval: str, notify: bool
) -> None:
    sandbox.push_module(WEB, namespace, "1.0.0")
    sandbox.oci_repository(namespace, "web", namespace, semver="1.x", interval=interval)
    sandbox.push_module(WEB, namespace, "2.0.0", notify=notify)
    digest = sandbox.push_module(WEB, namespace, "1.1.0", notify=notify)
    wait_for_revision(sandbox.kube, namespace, f"1.1.0@{digest}")
    sandbox.kube.delete(SOURCE_API, "OCIRepository", namespace, "web")


@pytest.mark.parametrize(
    ("change", "cause", "reason"),
    [
        ({"tag": "9.9.9"}, "FetchFailed", "OCIArtifactPullFailed"),
        ({"semver": "9.x"}, "FetchFailed", "ReadOperationFailed"),
        ({"verify": {"provider": "cosign"}}, "SourceVerified", "VerificationError"),
    ],
)
def test_failure_leaves_the_old_artifact_published(
    sandbox: Sandbox, namespace: str, change: Object, cause: str, reason: str
) -> None:
    sandbox.push_module(WEB, namespace, "1.0.0")
    good = sandbox.oci_repository(namespace, "web", namespace, tag="1.0.0")
    bad = sandbox.oci_repository(namespace, "web", namespace, **change)
    assert bad["status"]["artifact"] == good["status"]["artifact"]
    assert condition(bad, "Ready")["status"] == "False"
    assert condition(bad, "Ready")["reason"] == condition(bad, cause)["reason"] == reason
    mended = sandbox.oci_repository(namespace, "web", namespace, tag="1.0.0")
    assert condition(mended, cause) is None


def test_suspended_and_foreign_sources_are_left_alone(sandbox: Sandbox, namespace: str) -> None:
    sandbox.push_module(WEB, namespace, "1.0.0")
    sandbox.oci_repository(namespace, "suspended", namespace, suspend=True)
    sandbox.oci_repository(namespace, "foreign", "", url="oci://registry.invalid/web")
    sandbox.oci_repository(namespace, "later", namespace)
    for name in ("suspended", "foreign"):
        source = sandbox.kube.get(SOURCE_API, "OCIRepository", namespace, name)
        assert source["status"] == {"observedGeneration": -1}


@pytest.mark.parametrize("kind", ["GitRepository", "Bucket", "ExternalArtifact"])
def test_published_files_are_served_without_links(
    sandbox: Sandbox, namespace: str, tmp_path: Path, kind: str
) -> None:
    first = sandbox.publish(kind, namespace, "files", {"a/b.txt": "one"})
    assert served(first) == {"a/b.txt": b"one"}
    (tmp_path / "file").write_text("two")
    (tmp_path / "link").symlink_to("file")
    second = sandbox.publish(kind, namespace, "files", tmp_path)
    assert served(second) == {"file": b"two"}
    assert first["status"]["artifact"]["revision"] != second["status"]["artifact"]["revision"]


@pytest.mark.skipif(not shutil.which("timoni"), reason="timoni is not on PATH")
def test_timoni_pulls_and_applies_a_pushed_module(
    sandbox: Sandbox, namespace: str, tmp_path: Path
) -> None:
    module = shutil.copytree(WEB, tmp_path / "web", ignore=shutil.ignore_patterns("templates"))
    (module / "templates").symlink_to(WEB / "templates")
    sandbox.push_module(module, namespace, "1.2.3")
    args = ["timoni", "apply", "web", f"oci://{sandbox.registry}/{namespace}", "--wait=false"]
    args += [f"--cache-dir={tmp_path}", f"--kubeconfig={sandbox.kubeconfig}", "-n", namespace]
    subprocess.run(args, check=True)
    deployment = sandbox.kube.get("apps/v1", "Deployment", namespace, "web")
    assert deployment["metadata"]["labels"]["app.kubernetes.io/version"] == "1.2.3"


@pytest.mark.skipif(
    not shutil.which("source-controller"), reason="source-controller is not on PATH"
)
def test_stand_in_reports_what_source_controller_does(
    sandbox: Sandbox, namespace: str, tmp_path: Path
) -> None:
    helm = (("HelmChart", "helmcharts"), ("HelmRepository", "helmrepositories"))
    sandbox.install_crds([open_crd(SOURCE_API, *kind) for kind in helm])
    theirs = f"{namespace}-real"
    sandbox.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": theirs}})
    # The same registry under a name that the stand-in does not answer for.
    url = f"oci://{sandbox.registry.replace('127.0.0.1', 'localhost')}/{namespace}"
    digest = sandbox.push_module(WEB, namespace, "1.0.0")
    sandbox.push_module(WEB, namespace, "1.1.0")

    def handled() -> Object | None:
        source = sandbox.kube.get(SOURCE_API, "OCIRepository", theirs, "web")
        token = source["metadata"]["annotations"][REQUESTED_AT]
        done = source["status"].get("lastHandledReconcileAt") == token
        # Its first pass echoes the token and only adds a finalizer.
        reason = (condition(source, "Reconciling") or {}).get("reason")
        finished = condition(source, "Ready") and reason != "Progressing"
        # On a busy machine its first fetch can fail, and is tried again.
        return source if done and finished and "artifact" in source["status"] else None

    def essence(source: Object) -> object:
        status = source["status"]
        conditions = {c["type"]: (c["status"], c["reason"]) for c in status["conditions"]}
        artifact = status["artifact"]["revision"], status["artifact"]["metadata"], served(source)
        return status["observedGeneration"], conditions, artifact

    storage = f"127.0.0.1:{free_port()}"
    args = ["source-controller", "--watch-all-namespaces=false", f"--storage-path={tmp_path}"]
    args += [f"--storage-addr={storage}", f"--storage-adv-addr={storage}", "--metrics-addr=0"]
    args += [f"--health-addr=127.0.0.1:{free_port()}"]
    env = {"KUBECONFIG": str(sandbox.kubeconfig), "RUNTIME_NAMESPACE": theirs}
    with Process(args, tmp_path / "log", env):
        for ref in ({}, {"semver": "~1.0"}, {"digest": digest}, {"tag": "9"}, {"semver": "9.x"}):
            spec = {"ref": ref, "provider": "generic", "timeout": "1m"}
            sandbox.oci_repository(theirs, "web", "", url=url, **spec)
            ours = sandbox.oci_repository(namespace, "web", namespace, **spec)
            assert essence(ours) == essence(wait_for(handled, "source-controller")), ref


def test_cluster_survives_a_restart_enforces_rbac_and_leaves_nothing_running(
    tmp_path: Path,
) -> None:
    with Cluster(tmp_path, controller_manager=False) as cluster:
        cluster.kube.kubectl("create", "serviceaccount", "nobody")
        cluster.stop_apiserver()
        with pytest.raises(httpx.TransportError):
            cluster.kube.list("v1", "Namespace")
        cluster.start_apiserver()

        token = cluster.token_for("default", "nobody")
        nobody = Kube(cluster.server, cluster.ca_file, token, cluster.kubeconfig)
        with pytest.raises(KubeError, match="system:serviceaccount:default:nobody") as refused:
            nobody.list("v1", "Secret")
        nobody.close()
        assert refused.value.status == 403

        cluster.kube.kubectl("run", "app", "--image=app:1")
        assert condition(started_pod(cluster.kube, "default"), "Ready")["status"] == "True"
    assert all(process.returncode is not None for process in cluster.processes.values())
    assert not listening(httpx.URL(cluster.server).port)
