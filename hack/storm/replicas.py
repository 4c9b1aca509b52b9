"""A leader and its standby, which can be killed and frozen, and are replaced as Pods would be."""

import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from hack.proxy import Answer, FaultProxy, Request
from hack.sandbox import ControllerProcess, Sandbox
from hack.storm.oracle.audit import CONTROLLER
from hack.storm.oracle.history import Breach
from hack.storm.oracle.safety import shows_secret

ACCOUNT = CONTROLLER.rpartition(":")[2]
_FLAGS = (
    "--namespace=default",
    "--enable-leader-election",
    "--leader-election-lease-duration=6s",
    "--leader-election-renew-deadline=4500ms",
    "--leader-election-retry-period=500ms",
    "--min-retry-delay=100ms",
    # With one permit, a single Bundle that waits while it holds it stops all the others.
    "--concurrent=1",
)


class Replicas:
    def __init__(self, sandbox: Sandbox, proxy: FaultProxy, folder: Path) -> None:
        self._sandbox, self._proxy, self._folder = sandbox, proxy, folder
        self._lock = threading.Lock()
        # By token, which tells the proxy whose request it has.
        self._running: dict[str, ControllerProcess] = {}
        self._tokens: set[str] = set()
        self._claims: list[Request] = []
        self._frozen: tuple[str, float] | None = None
        self._late_writes: Counter[tuple[str, str, str, bytes]] = Counter()
        self._breaches: list[Breach] = []
        self.logs: list[Path] = []
        self._log_offsets: dict[Path, int] = {}
        self.upsets: Counter[str] = Counter()

    def __enter__(self) -> Self:
        self._proxy.add_rule(self._fence)
        self.tend()
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._running.values():
            process.kill()

    @property
    def is_steady(self) -> bool:
        """Whether a running process leads, and none is frozen."""
        return self._leader() in self._running and not self._frozen

    def kill(self) -> None:
        with self._lock:
            if self.is_steady:
                self._running.pop(self._leader()).kill()
                self.upsets["kills"] += 1

    def freeze(self, seconds: float) -> None:
        """Stop the leader for that long, or until the standby has taken over."""
        with self._lock:
            if self.is_steady:
                self._frozen = self._leader(), time.monotonic() + seconds
                self._signal(self._leader(), signal.SIGSTOP)
                self.upsets["freezes"] += 1

    def tend(self) -> None:
        """Thaw what is due, and replace what has ended."""
        with self._lock:
            if self._frozen:
                token, until = self._frozen
                if token != self._leader() or time.monotonic() > until:
                    self._frozen = None
                    self._signal(token, signal.SIGCONT)
            for token, process in list(self._running.items()):
                if process.returncode is not None:
                    self._running.pop(token).kill()
                    # A starved leader loses its Lease too, and that is no fault of its own.
                    log = process.log.read_text()
                    if "became the leader" in log and "lost the leader lease" not in log:
                        self._breaches.append(Breach("no crash", f"see {process.log}"))
            while len(self._running) < 2:
                self._start()

    def breaches(self) -> Sequence[Breach]:
        """Those since the last call."""
        found, self._breaches = self._breaches, []
        for log in self.logs:
            text = log.read_bytes()
            news = text[self._log_offsets.get(log, 0) :].decode(errors="replace")
            self._log_offsets[log] = len(text)
            if "internal error" in news:
                found.append(Breach("no internal error", f"see {log}"))
            if shows_secret(news):
                found.append(Breach("no secret shown", f"see {log}"))
        return found

    def _start(self) -> None:
        token = self._sandbox.token_for("default", ACCOUNT)
        self._tokens.add(token)
        folder = self._folder / f"controller-{len(self.logs)}"
        process = ControllerProcess(self._proxy.kubeconfig_for(token=token), folder, *_FLAGS)
        process.start(wait=False)
        self._running[token] = process
        self.logs.append(process.log)

    def _signal(self, token: str, number: signal.Signals) -> None:
        if (process := self._running.get(token)) and process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(process.pid, number)

    def _leader(self) -> str:
        """The token of whoever wrote the Lease last."""
        return next((r.token for r in reversed(self._claims) if 200 <= r.status < 300), "")

    def _fence(self, request: Request) -> Answer | None:
        """Refuse the writes of a process that does not lead.

        A leader can freeze between its look at the clock and its write, and no Lease prevents
        that. So such a write is no breach, and must not land; but to send it again is one.
        """
        # Another token is that of a remote cluster, which does not say which process has sent it.
        if not request.is_write or request.token not in self._tokens:
            return None
        if "/leases" in request.path:
            self._claims = [*self._claims[-50:], request]
            return None
        if request.token == self._leader():
            return None
        write = request.token, request.method, request.path, request.body
        self._late_writes[write] += 1
        if self._late_writes[write] == 2:
            self._breaches.append(Breach("one leader", f"{request.method} {request.path}, twice"))
        return Answer(429, retry_after=0)
