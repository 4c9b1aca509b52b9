"""A loopback proxy in front of a sandbox API server, for tests that need it to misbehave.

    with FaultProxy(sandbox, tmp_path) as proxy:
        ...  # give proxy.kubeconfig to the code under test
        with proxy.rule(lambda r: Answer(429, retry_after=1) if r.is_write else None):
            ...
        proxy.on_write(3, after=controller.kill)
        proxy.expire_watches()
        assert not [r for r in proxy.requests if r.is_write]

It runs in a thread of its own, so both plain and async tests can use it. Callers' credentials
pass through unchanged. A request's Audit-ID starts with the time at which the proxy received it,
so an audit log shows how long the request was held back.
"""

import asyncio
import base64
import ipaddress
import itertools
import json
import ssl
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from pathlib import Path
from typing import Protocol, Self

import aiohttp
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from yarl import URL

_HOP_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding"}


class Upstream(Protocol):
    @property
    def server(self) -> str: ...
    @property
    def ca_file(self) -> Path: ...
    @property
    def token(self) -> str: ...


@dataclass(slots=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str]
    user: str  # the impersonated one, or ""
    token: str = field(repr=False)
    body: bytes = field(repr=False)
    status: int = 0  # of the answer, once there is one
    arrived: float = field(default_factory=time.time, repr=False, compare=False)

    @property
    def dry_run(self) -> bool:
        return "dryRun" in self.query

    @property
    def is_write(self) -> bool:
        """Whether it can change something; a dry run cannot."""
        return self.method in ("POST", "PUT", "PATCH", "DELETE") and not self.dry_run

    @property
    def is_watch(self) -> bool:
        return self.query.get("watch", "").lower() in ("1", "true")


@dataclass(frozen=True)
class Answer:
    """Answer in the API server's place: with a Status object, or with `text` as plain text."""

    status: int
    text: str | None = None
    retry_after: int | None = None


@dataclass(frozen=True)
class Silence:
    """Keep the connection open and never answer."""


@dataclass(frozen=True)
class Expire:
    """Answer a watch with HTTP 200 and then an in-stream 410 error."""


@dataclass(frozen=True)
class Intercept:
    """Call back, in another thread, around forwarding; the caller has no answer yet.

    If the caller is gone after `before`, the request is not forwarded. With `lose_answer` the
    request takes effect and the connection is then cut.
    """

    before: Callable[[], object] | None = None
    after: Callable[[], object] | None = None
    lose_answer: bool = False


@dataclass(frozen=True)
class Stale:
    """Answer a list as it was at an earlier resourceVersion."""

    resource_version: str


@dataclass(frozen=True)
class Lag:
    """Hold each batch of a watch's events for `seconds()`. Only other watches overtake them."""

    seconds: Callable[[], float]


Fault = Answer | Silence | Expire | Intercept | Stale | Lag
Rule = Callable[[Request], Fault | None]
Match = Callable[[Request], bool]


@dataclass(eq=False)
class _Watch:
    request: Request
    pump: asyncio.Task[None]
    endings: asyncio.Queue[str]


def _any(_request: Request) -> bool:
    return True


class FaultProxy:
    def __init__(self, upstream: Upstream, directory: Path) -> None:
        self._upstream = upstream
        self._dir = directory / "proxy"
        self._rules: list[Rule] = []
        self._watches: set[_Watch] = set()
        self._errors: list[Exception] = []
        self._kubeconfigs = itertools.count()
        self._audit_ids = itertools.count()
        self._writes: set[asyncio.Task[web.Response]] = set()
        self.requests: list[Request] = []

    def __enter__(self) -> Self:
        self._dir.mkdir(parents=True, exist_ok=True)
        self.ca_file = _write_certificate(self._dir)
        self._loop = asyncio.new_event_loop()
        # Callbacks may block, and the default pool has only a few threads.
        self._loop.set_default_executor(ThreadPoolExecutor(max_workers=128))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())
        self.kubeconfig = self.kubeconfig_for(token=self._upstream.token)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        if self._errors:
            raise self._errors[0]

    def kubeconfig_for(self, **user: str) -> Path:
        """A kubeconfig through the proxy for `token=...` or `tokenFile=...`."""
        cluster = {"server": self.server, "certificate-authority-data": _base64(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "proxy", "cluster": cluster}],
            "users": [{"name": "proxy", "user": user}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
            "current-context": "proxy",
        }
        path = self._dir / f"kubeconfig-{next(self._kubeconfigs)}"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def add_rule(self, rule: Rule) -> None:
        """Ask `rule` about each new request. The oldest rule that returns a fault decides."""
        self._rules = [*self._rules, rule]

    def clear_rules(self) -> None:
        self._rules = []

    @contextmanager
    def rule(self, rule: Rule) -> Iterator[None]:
        """`add_rule` for the length of the block."""
        self.add_rule(rule)
        try:
            yield
        finally:
            self._rules = [other for other in self._rules if other is not rule]

    def on_write(
        self,
        n: int,
        *,
        before: Callable[[], object] | None = None,
        after: Callable[[], object] | None = None,
        match: Match = _any,
    ) -> None:
        """Intercept the nth matching write from now on, counting from 1."""
        counter = itertools.count(1)
        fault = Intercept(before, after)
        self.add_rule(lambda r: fault if r.is_write and match(r) and next(counter) == n else None)

    @property
    def open_watches(self) -> list[Request]:
        return [watch.request for watch in self._watches.copy()]

    def cut_watches(self, match: Match = _any) -> None:
        """Close the connections of open watches in mid-stream."""
        self._run(self._end_watches(match, "cut"))

    def silence_watches(self, match: Match = _any) -> None:
        """Leave the connections of open watches open, and forward nothing more on them."""
        self._run(self._end_watches(match, "silence"))

    def expire_watches(self, match: Match = _any) -> None:
        """End open watches with an in-stream 410 error."""
        self._run(self._end_watches(match, "expire"))

    def finish_writes(self) -> None:
        """Wait until the API server has answered the writes that were forwarded so far."""
        self._run(self._finish_writes())

    def _run(self, work: Coroutine[None, None, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self) -> None:
        trust = ssl.create_default_context(cafile=self._upstream.ca_file)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=trust),
            timeout=aiohttp.ClientTimeout(total=None),
            skip_auto_headers=["Accept", "Accept-Encoding", "Content-Type", "User-Agent"],
        )
        app = web.Application(client_max_size=64 << 20)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05
        )
        await self._runner.setup()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.ca_file, self._dir / "tls.key")
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.server = f"https://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self) -> None:
        await self._runner.cleanup()
        for write in self._writes:
            write.cancel()
        await asyncio.gather(*self._writes, return_exceptions=True)
        await self._session.close()
        await self._loop.shutdown_default_executor()

    async def _finish_writes(self) -> None:
        await asyncio.gather(*self._writes, return_exceptions=True)

    async def _end_watches(self, match: Match, ending: str) -> None:
        for watch in [w for w in self._watches if match(w.request)]:
            watch.pump.cancel()
            watch.endings.put_nowait(ending)
            if ending != "silence":
                self._watches.discard(watch)

    async def _handle(self, incoming: web.Request) -> web.StreamResponse:
        request = Request(
            method=incoming.method,
            path=incoming.path,
            query=dict(incoming.query),
            user=incoming.headers.get("Impersonate-User", ""),
            token=incoming.headers.get("Authorization", "").removeprefix("Bearer "),
            body=await incoming.read(),
        )
        self.requests.append(request)
        fault = None
        with self._keeping_errors():
            fault = next(filter(None, (rule(request) for rule in self._rules)), None)
        if isinstance(fault, Silence):
            await asyncio.Event().wait()
        if isinstance(fault, Answer):
            request.status = fault.status
            return _answer(fault)
        if isinstance(fault, Expire):
            request.status = 200
            return web.Response(body=_EXPIRED, content_type="application/json")
        try:
            if isinstance(fault, Intercept):
                return await self._intercept(incoming, request, fault)
            if isinstance(fault, Stale):
                at = {"resourceVersion": fault.resource_version, "resourceVersionMatch": "Exact"}
                return await self._exchange(incoming, request, at)
            return await self._forward(incoming, request, fault if isinstance(fault, Lag) else None)
        except (aiohttp.ClientError, ConnectionError):
            return _cut(incoming)

    async def _intercept(
        self, incoming: web.Request, request: Request, fault: Intercept
    ) -> web.StreamResponse:
        if fault.before:
            await asyncio.to_thread(self._call_back, fault.before)
            # If that closed the caller's socket, this handler is cancelled during the pause.
            await asyncio.sleep(0.05)
        response = await self._forward(incoming, request)
        if fault.after:
            await asyncio.to_thread(self._call_back, fault.after)
        return _cut(incoming) if fault.lose_answer else response

    def _call_back(self, callback: Callable[[], object]) -> None:
        with self._keeping_errors():
            callback()

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        """A mistake in a test's rule or callback fails the test when the proxy is closed."""
        try:
            yield
        except Exception as exc:
            self._errors.append(exc)

    async def _forward(
        self, incoming: web.Request, request: Request, lag: Lag | None = None
    ) -> web.StreamResponse:
        if request.is_write:
            # If the caller hangs up, the API server abandons the write, and nobody can tell
            # whether it landed. So a write that was forwarded is seen through.
            write = asyncio.create_task(self._exchange(incoming, request))
            self._writes.add(write)
            write.add_done_callback(self._writes.discard)
            return await asyncio.shield(write)
        async with self._send(incoming, request) as answer:
            if not (request.is_watch and answer.ok):
                return await _whole(request, answer)
            request.status = answer.status
            response = web.StreamResponse(headers=_passed_on(answer.headers))
            await response.prepare(incoming)
            ending = await self._stream(request, answer, response, lag)
        if ending == "expire":
            await response.write(_EXPIRED)
        elif ending == "cut":
            _cut(incoming)
        return response

    async def _exchange(
        self, incoming: web.Request, request: Request, query: Mapping[str, str] | None = None
    ) -> web.Response:
        async with self._send(incoming, request, query) as answer:
            return await _whole(request, answer)

    def _send(
        self, incoming: web.Request, request: Request, query: Mapping[str, str] | None = None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        url = URL(self._upstream.server + incoming.raw_path, encoded=True)
        audit_id = f"{request.arrived:.6f}/{next(self._audit_ids)}"
        return self._session.request(
            request.method,
            url.update_query(query) if query else url,
            headers=[*_passed_on(incoming.headers), ("Audit-ID", audit_id)],
            data=request.body or None,
            allow_redirects=False,
        )

    async def _stream(
        self,
        request: Request,
        answer: aiohttp.ClientResponse,
        response: web.StreamResponse,
        lag: Lag | None,
    ) -> str:
        endings: asyncio.Queue[str] = asyncio.Queue()
        pump = asyncio.create_task(_pump(answer, response, endings, lag))
        watch = _Watch(request, pump, endings)
        self._watches.add(watch)
        try:
            while (ending := await endings.get()) == "silence":
                pass
            return ending
        finally:
            watch.pump.cancel()
            self._watches.discard(watch)


def _passed_on(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(key, value) for key, value in headers.items() if key.lower() not in _HOP_HEADERS]


async def _whole(request: Request, answer: aiohttp.ClientResponse) -> web.Response:
    request.status = answer.status
    headers = _passed_on(answer.headers)
    return web.Response(status=answer.status, headers=headers, body=await answer.read())


async def _pump(
    answer: aiohttp.ClientResponse,
    response: web.StreamResponse,
    endings: asyncio.Queue[str],
    lag: Lag | None,
) -> None:
    """Forward whole lines only, so that an injected event never lands inside another."""
    rest = b""
    try:
        async for chunk in answer.content.iter_any():
            lines, newline, rest = (rest + chunk).rpartition(b"\n")
            if newline:
                if lag:
                    await asyncio.sleep(lag.seconds())
                await response.write(lines + newline)
        endings.put_nowait("end")
    except (aiohttp.ClientError, ConnectionError):
        endings.put_nowait("cut")


def _status(code: int, reason: str) -> dict[str, object]:
    return {
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": f"{reason}, says the fault proxy",
    }


_EXPIRED = json.dumps({"type": "ERROR", "object": _status(410, "Expired")}).encode() + b"\n"


def _answer(fault: Answer) -> web.Response:
    headers = {} if fault.retry_after is None else {"Retry-After": str(fault.retry_after)}
    if fault.text is not None:
        return web.Response(status=fault.status, headers=headers, text=fault.text)
    reason = HTTPStatus(fault.status).phrase.replace(" ", "")
    return web.json_response(_status(fault.status, reason), status=fault.status, headers=headers)


def _cut(incoming: web.Request) -> web.Response:
    if incoming.transport:
        incoming.transport.abort()
    return web.Response(status=502)


def _base64(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


def _write_certificate(directory: Path) -> Path:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "fault proxy")])
    now = datetime.now(UTC)
    loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([loopback]), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (directory / "tls.key").write_bytes(key.private_bytes(pem, pkcs8, serialization.NoEncryption()))
    (directory / "tls.crt").write_bytes(certificate.public_bytes(pem))
    return directory / "tls.crt"
