"""Servers on loopback that a test can make ask for credentials, page, redirect or misbehave."""

import asyncio
import base64
import json
import uuid
from dataclasses import dataclass

from aiohttp import web

from hack.sandbox.artifacts import CONFIG_TYPE, CONTENT_TYPE, digest_of, tarball

VENDOR = {"cue.mod/module.cue": 'module: "example.com/app"\n'}
PASSWORD = "p4ss:w0rd-märker"


def basic(user="user", password=PASSWORD):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def module(version):
    return VENDOR | {"timoni.cue": f"// {version}\n"}


@dataclass
class Seen:
    method: str
    target: str
    headers: dict


class Server:
    """Serves `files`. A handler in `faults` answers every path that contains its key."""

    def __init__(self):
        self.files = {}
        self.faults = {}
        self.seen = []

    async def start(self, tls=None):
        self._runner = web.ServerRunner(
            web.Server(self._handle, access_log=None, handler_cancellation=True),
            shutdown_timeout=0.01,
        )
        await self._runner.setup()
        self.port = 0
        await self.listen(tls)
        self.port = self._runner.addresses[0][1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        return self

    async def listen(self, tls=None):
        self._site = web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=tls)
        await self._site.start()

    async def stop_listening(self):
        await self._site.stop()

    async def close(self):
        await self._runner.cleanup()

    def count(self, part=""):
        return sum(part in seen.target for seen in self.seen)

    async def _handle(self, request):
        self.seen.append(Seen(request.method, request.raw_path, dict(request.headers)))
        for part, fault in self.faults.items():
            if part in request.path:
                return await fault(request)
        return await self.answer(request)

    async def answer(self, request):
        data = self.files.get(request.path)
        return web.Response(status=404) if data is None else web.Response(body=data)


class Registry(Server):
    """One repository, `team/app`. `auth` is None, "basic" or "bearer"."""

    def __init__(self):
        super().__init__()
        self.auth = None
        self.password = PASSWORD
        self.anonymous_tokens = False
        self.challenge = ""
        self.tokens = set()
        self.tags = []
        self.page_size = 1000
        self.links = True
        self.blob_store = None

    @property
    def repository(self):
        return f"oci://{self.host}/team/app"

    def push(self, tag, layers=None, config=CONFIG_TYPE, media_type=CONTENT_TYPE):
        """Returns the manifest's digest. The default layers are a module's two."""
        layers = layers or [VENDOR, {"timoni.cue": module(tag)["timoni.cue"]}]
        blobs = [layer if isinstance(layer, bytes) else tarball(layer) for layer in layers]
        for blob in blobs:
            self.files[f"/v2/team/app/blobs/{digest_of(blob)}"] = blob
        manifest = {
            "schemaVersion": 2,
            "config": {"mediaType": config, "digest": digest_of(b"{}"), "size": 2},
            "layers": [
                {"mediaType": media_type, "digest": digest_of(blob), "size": len(blob)}
                for blob in blobs
            ],
            "annotations": {"org.opencontainers.image.version": tag},
        }
        data = json.dumps(manifest).encode()
        for name in (tag, digest_of(data)):
            self.files[f"/v2/team/app/manifests/{name}"] = data
        self.tags = sorted({*self.tags, tag})
        return digest_of(data)

    async def answer(self, request):
        if request.path == "/token":
            return await self._token(request)
        if not self._admits(request.headers.get("Authorization", "")):
            bearer = f'Bearer realm="{self.url}/token",service="test"'
            challenge = self.challenge or (bearer if self.auth == "bearer" else 'Basic realm="x"')
            return web.Response(status=401, headers={"WWW-Authenticate": challenge})
        if request.path == "/v2/team/app/tags/list":
            return self._tag_page(request)
        if "/blobs/" in request.path and self.blob_store:
            self.blob_store.files = self.files
            location = f"{self.blob_store.url}{request.path}?sig=a%2Fb%3D%3D+c&t=1:2"
            return web.Response(status=307, headers={"Location": location})
        response = await super().answer(request)
        if response.status == 200:
            response.headers["Docker-Content-Digest"] = digest_of(response.body)
        return response

    def _admits(self, header):
        if self.auth == "bearer":
            return header.removeprefix("Bearer ") in self.tokens
        return self.auth is None or header == basic(password=self.password)

    async def _token(self, request):
        if request.method == "POST":
            given, field = await request.post(), "access_token"
            allowed = given["refresh_token"] == self.password
        else:
            given, field = request.query, "token"
            header = request.headers.get("Authorization")
            allowed = header == basic(password=self.password) if header else self.anonymous_tokens
        if not allowed or "repository:team/app:pull" not in " ".join(given.getall("scope")):
            return web.Response(status=401)
        self.tokens.add(token := uuid.uuid4().hex)
        return web.json_response({field: token, "expires_in": 300})

    def _tag_page(self, request):
        rest = [tag for tag in self.tags if tag > request.query.get("last", "")]
        page = rest[: min(self.page_size, int(request.query["n"]))]
        headers = {}
        if self.links and page != rest:
            headers["Link"] = f'</v2/team/app/tags/list?n=1000&last={page[-1]}>; rel="next"'
        return web.json_response({"name": "team/app", "tags": page or None}, headers=headers)


class Proxy:
    """An HTTP proxy that leads to one port on loopback, whatever it is asked for."""

    def __init__(self, port):
        self.heads = []
        self._port = port
        self._tasks = []

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def close(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.heads.append(head.decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        if head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            far_writer.write(head)
        pipes = _pipe(reader, far_writer), _pipe(far_reader, writer)
        self._tasks += map(asyncio.create_task, pipes)


async def _pipe(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
    finally:
        writer.close()


def answering(status=200, body=b"", **headers):
    async def handler(request):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return web.Response(status=status, body=body, headers=named)

    return handler


async def silent(request):
    await asyncio.Event().wait()


async def cut_short(request):
    response = web.StreamResponse(headers={"Content-Length": "1000"})
    await response.prepare(request)
    await response.write(b"x" * 10)
    request.transport.close()
    return response


async def hang_up(request):
    request.transport.close()
    return web.Response()


def streaming(chunk, pause=0.0):
    """A body that never ends."""

    async def handler(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(chunk)
            await asyncio.sleep(pause)

    return handler
