import os
import select
import subprocess
import sys
from pathlib import Path

import pytest

from hack.sandbox import Process, SandboxError, wait_for
from hack.sandbox.process import ROOT

PARENT = """
import sys
from pathlib import Path
from hack.sandbox import Process
child = Process(["sh", "-c", "echo up; sleep 600; true"], Path(sys.argv[1]))
input()
"""


def test_children_and_their_children_die_with_a_killed_parent(tmp_path: Path) -> None:
    # The log is a pipe, which reaches its end only when every writer is dead.
    os.mkfifo(log := tmp_path / "log")
    args = [sys.executable, "-c", PARENT, log]
    with subprocess.Popen(args, stdin=subprocess.PIPE, cwd=ROOT) as parent, log.open("rb") as out:
        assert out.readline() == b"up\n"
        parent.kill()
        assert select.select([out], [], [], 60)[0]
        assert out.read() == b""


def test_early_exit_is_reported_with_the_log(tmp_path: Path) -> None:
    with (
        Process(["sh", "-c", "echo bad flag; exit 3"], tmp_path / "log") as process,
        pytest.raises(SandboxError, match=r"(?s)exit status 3 while waiting for it.*bad flag"),
    ):
        process.wait_until(lambda: False, "it")


def test_stop_lets_the_program_end_by_itself(tmp_path: Path) -> None:
    script = "trap 'exit 7' TERM; echo up; sleep 600 & wait"
    with Process(["sh", "-c", script], tmp_path / "log") as process:
        process.wait_until(process.log.read_text, "its output")
        assert process.stop() == 7


def test_wait_for_returns_the_first_truthy_result_or_names_what_it_missed() -> None:
    assert wait_for(iter([None, [], "done"]).__next__, "a result") == "done"
    with pytest.raises(TimeoutError, match="for a miracle"):
        wait_for(lambda: None, "a miracle", timeout=0)
