"""A leader and its standby, which can be killed and frozen, and are replaced as Pods would be."""

import os
import shutil
import signal
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Self

from hack.proxy import Answer, FaultProxy, Intercept, Request
from hack.sandbox import ControllerProcess, Sandbox
from hack.sandbox.forked import ForkedController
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
_LEASE = "coordination.k8s.io/v1", "Lease", "default", "timoni-controller-leader-election"
# The most writes that a doomed leader makes.
_LONGEST_LIFE = 4
# For the proxy to read what a dead process had sent.
_DRAIN_SECONDS = 0.05


class _Pod:
    """The place of one replica. Each process in it has a token of its own, and an empty disk."""

    def __init__(self, proxy: FaultProxy, folder: Path) -> None:
        folder.mkdir()
        self._token_file = folder / "token"
        kubeconfig = proxy.kubeconfig_for(tokenFile=str(self._token_file))
        self.process = ControllerProcess(kubeconfig, folder, *_FLAGS)
        self.process.launcher = ForkedController
        self.process.log.touch()
        self._started_at = self._read_to = 0

    def start(self, token: str) -> None:
        self._token_file.write_text(token)
        shutil.rmtree(self.process.dir / "cache", ignore_errors=True)
        self._started_at = self.process.log.stat().st_size
        self.process.start(wait=False)

    def has_crashed(self) -> bool:
        """A starved leader loses its Lease and ends too, and that is no fault of its own."""
        log = self._log_from(self._started_at)
        return b"became the leader" in log and b"lost the leader lease" not in log

    def news(self) -> str:
        """What was logged since the last call."""
        log = self._log_from(self._read_to)
        self._read_to += len(log)
        return log.decode(errors="replace")

    def _log_from(self, offset: int) -> bytes:
        with self.process.log.open("rb") as log:
            log.seek(offset)
            return log.read()


class Replicas:
    def __init__(self, sandbox: Sandbox, proxy: FaultProxy, folder: Path) -> None:
        self._sandbox, self._proxy = sandbox, proxy
        self._pods = [_Pod(proxy, folder / f"controller-{number}") for number in range(2)]
        self._lock = threading.Lock()
        # By token, which tells the proxy whose request it has.
        self._running: dict[str, _Pod] = {}
        self._tokens: set[str] = set()
        self._claims: list[Request] = []
        self._frozen: tuple[str, float] | None = None
        self._late_writes: Counter[tuple[str, str, str, bytes]] = Counter()
        self._breaches: list[Breach] = []
        # For each of the next leaders, how many writes it has left, and its death.
        self._lives: list[tuple[int, Intercept]] = []
        self.upsets: Counter[str] = Counter()
        self.killed_at = 0.0

    def __enter__(self) -> Self:
        self._proxy.add_rule(self._fence)
        self._proxy.add_rule(self._count_down)
        self.tend()
        return self

    def __exit__(self, *_: object) -> None:
        self._lives = []
        with self._lock:
            while self._running:
                self._running.popitem()[1].process.kill()

    @property
    def is_steady(self) -> bool:
        """Whether a running process leads, and none is frozen."""
        return self._leader() in self._running and not self._frozen

    def kill(self) -> bool:
        """Whether there was a leader to kill."""
        with self._lock:
            if not self.is_steady:
                return False
            self._running.pop(self._leader()).process.kill()
            self.upsets["kills"] += 1
            self.killed_at = time.time()
            return True

    def doom(self, leaders: int, rng: Random) -> None:
        """Kill so many in a row, each just before or after one of its first writes lands."""
        deaths = Intercept(before=self._replace_leader), Intercept(after=self._replace_leader)
        self._lives = [(rng.randint(1, _LONGEST_LIFE), rng.choice(deaths)) for _ in range(leaders)]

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
            for token, pod in list(self._running.items()):
                if pod.process.returncode is not None:
                    self._running.pop(token).process.kill()
                    if pod.has_crashed():
                        self._breaches.append(Breach("no crash", f"see {pod.process.log}"))
            for pod in self._pods:
                if pod not in self._running.values():
                    token = self._sandbox.token_for("default", ACCOUNT)
                    self._tokens.add(token)
                    pod.start(token)
                    self._running[token] = pod

    def breaches(self) -> Sequence[Breach]:
        """Those since the last call."""
        found, self._breaches = self._breaches, []
        for pod in self._pods:
            news = pod.news()
            if "internal error" in news:
                found.append(Breach("no internal error", f"see {pod.process.log}"))
            if shows_secret(news):
                found.append(Breach("no secret shown", f"see {pod.process.log}"))
        return found

    def _count_down(self, request: Request) -> Intercept | None:
        lives = self._lives
        is_work = request.is_write and not any(p in request.path for p in ("/leases", "/events"))
        if not (lives and is_work and self.is_steady):
            return None
        left, death = lives.pop()
        if left == 1:
            return death
        lives.append((left - 1, death))
        return None

    def _replace_leader(self) -> None:
        """The Lease must outlast the dead leader's writes. Waiting for those instead is quicker."""
        if self.kill():
            time.sleep(_DRAIN_SECONDS)
            self._proxy.finish_writes()
            self._sandbox.kube.patch(*_LEASE, {"spec": {"holderIdentity": ""}})

    def _signal(self, token: str, number: signal.Signals) -> None:
        if (pod := self._running.get(token)) and pod.process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(pod.process.pid, number)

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
