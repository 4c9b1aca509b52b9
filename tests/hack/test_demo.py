import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from hack.sandbox import wait_for
from hack.sandbox.process import ROOT

DEMO = [sys.executable, "-m", "hack.demo"]


def test_demo_installs_upgrades_prunes_and_uninstalls(tmp_path: Path) -> None:
    env = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(DEMO, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    install, upgrade, prune, uninstall = re.split(r"(?m)^(?:Upgrade|Prune|Uninstall):", done.stdout)
    for stage in ("cache/primary", "cache/replicas", "web/app"):
        assert re.search(rf"{stage} +1\.0\.0 +Ready", install)
        assert re.search(rf"{stage} +1\.1\.0 +Ready", upgrade)
    assert re.findall(r"deleted +(\S+)", prune) == ["NetworkPolicy/shop/web"]
    created = set(re.findall(r"created +(\S+)", install))
    assert set(re.findall(r"deleted +(\S+)", prune + uninstall)) == created
    assert list(tmp_path.glob("timoni-controller-demo-*")) == []


def test_interrupted_demo_cleans_up(tmp_path: Path) -> None:
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        DEMO, cwd=ROOT, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as demo:
        wait_for(lambda: list(tmp_path.glob("*/kube-apiserver.log")), "the API server to start")
        demo.send_signal(signal.SIGINT)
        output, _ = demo.communicate(timeout=60)
    assert (demo.returncode, output.splitlines()[-1]) == (130, "Stopped.")
    assert list(tmp_path.glob("timoni-controller-demo-*")) == []


def test_folder_that_is_no_module_is_refused(tmp_path: Path) -> None:
    done = subprocess.run([*DEMO, "--module", tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 2
    assert "has no cue.mod/module.cue" in done.stderr
