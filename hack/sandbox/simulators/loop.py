"""The least controller machinery that the simulators need: a client and a watch-driven loop."""

import asyncio
import base64
import datetime
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import aiohttp
import orjson
import yaml

from hack.sandbox.kube import KubeError, Object, api_root

Key = tuple[str, str]
# Given an object and its URL path; returns the seconds after which to look again, if at all.
Reconcile = Callable[[Object, str], Awaitable[float | None]]

_WORKERS = 4
_RETRY_SECONDS = 0.5
_log = logging.getLogger(__name__)


def now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Api:
    def __init__(self, kubeconfig: Path) -> None:
        config = yaml.safe_load(kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        self._session = aiohttp.ClientSession(
            cluster["server"],
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=authority)),
            headers={"Authorization": f"Bearer {user['token']}", "User-Agent": "sandbox-simulator"},
            timeout=aiohttp.ClientTimeout(total=None),
        )

    async def request(self, method: str, path: str, body: Object | None = None) -> Object:
        """PATCH is a JSON merge patch."""
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else orjson.dumps(body)
        async with self._session.request(
            method, path, data=data, headers={"Content-Type": media}
        ) as response:
            if not response.ok:
                raise KubeError(response.status, f"{method} {path}: {await response.text()}")
            answer: Object = orjson.loads(await response.read())
            return answer

    async def watch(self, path: str, version: str) -> AsyncIterator[Object]:
        params = {"watch": "true", "resourceVersion": version}
        async with self._session.get(path, params=params) as response:
            response.raise_for_status()
            pending = b""
            async for chunk in response.content.iter_any():
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    yield orjson.loads(line)


class Loop:
    """Reconciles each object of one kind when `trigger(object)` changes, one pass at a time."""

    def __init__(
        self,
        api: Api,
        api_version: str,
        plural: str,
        reconcile: Reconcile,
        trigger: Callable[[Object], object] = lambda obj: obj["metadata"]["resourceVersion"],
    ) -> None:
        self.items: dict[Key, Object] = {}
        self.listed = asyncio.Event()
        self._api, self._root, self._plural = api, api_root(api_version), plural
        self._reconcile, self._trigger = reconcile, trigger
        self._queue: asyncio.Queue[Key] = asyncio.Queue()
        self._dirty: set[Key] = set()
        self._running: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}

    def enqueue(self, key: Key) -> None:
        if key not in self._dirty and key not in self._running:
            self._queue.put_nowait(key)
        self._dirty.add(key)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_WORKERS):
                tasks.create_task(self._work())
            while True:
                try:
                    await self._list_and_watch()
                except (aiohttp.ClientError, KubeError, OSError) as exc:
                    _log.warning("watching %s: %s", self._plural, exc)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _list_and_watch(self) -> None:
        path = f"{self._root}/{self._plural}"
        listing = await self._api.request("GET", path)
        for key in self.items.keys() - {_key(obj) for obj in listing["items"]}:
            del self.items[key]
        for obj in listing["items"]:
            self._observe(obj)
        self.listed.set()
        async for event in self._api.watch(path, listing["metadata"]["resourceVersion"]):
            if event["type"] == "ERROR":
                return
            if event["type"] == "DELETED":
                self.items.pop(_key(event["object"]), None)
            else:
                self._observe(event["object"])

    def _observe(self, obj: Object) -> None:
        key = _key(obj)
        obj["metadata"].pop("managedFields", None)
        old, self.items[key] = self.items.get(key), obj
        if old is None or self._trigger(old) != self._trigger(obj):
            self.enqueue(key)

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            self._dirty.discard(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            if key not in self.items:
                continue
            self._running.add(key)
            delay = await self._attempt(key)
            self._running.discard(key)
            if key in self._dirty:
                self._queue.put_nowait(key)
            elif delay is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(delay, self.enqueue, key)

    async def _attempt(self, key: Key) -> float | None:
        path = f"{self._root}/namespaces/{key[0]}/{self._plural}/{key[1]}"
        try:
            return await self._reconcile(self.items[key], path)
        except KubeError as exc:
            if exc.status not in (404, 409):
                _log.warning("%s", exc)
        except Exception:  # one odd object must not stop the simulation of all the others
            _log.exception("reconciling %s", path)
        return _RETRY_SECONDS


def _key(obj: Object) -> Key:
    return obj["metadata"]["namespace"], obj["metadata"]["name"]
