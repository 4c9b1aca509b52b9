"""The controller's process: puts the parts together, leads, and shuts down cleanly."""

import asyncio
import gc
import hashlib
import signal
import socket
import ssl
import tempfile
import uuid
from collections.abc import Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import structlog
import uvloop
from cachetools import LRUCache

from api.v1alpha1 import names
from controller.loop.environment import Environment
from controller.loop.other_shards import OtherShards
from controller.loop.scheduler import Scheduler
from controller.runtime import allocator, memory
from controller.runtime.leader import Elector
from controller.settings import Rendering, Settings
from controller.telemetry.metrics import Metrics
from controller.telemetry.reporter import Reporter
from controller.telemetry.servers import health_routes, metrics_routes, serve
from controller.watch.bundles import Bundles
from reconcile.context import Services
from reconcile.crash_guard import CrashGuard
from reconcile.cue.child import Limits
from reconcile.cue.locate import find_cue
from reconcile.cue.program import Cue
from reconcile.health import cel, cel_worker
from reconcile.identity.broker import Identities
from reconcile.inputs.policy import PolicyFile
from reconcile.inputs.resolver import Resolver
from reconcile.source.fetcher import Fetcher
from reconcile.state.format import Packed
from reconcile.timoni.health_checks import ModuleChecks
from reconcile.timoni.module import ModuleRenderer
from ssa.client import Client
from ssa.connection.spiffe import SpiffeContext
from ssa.errors import ApiError

_log = structlog.get_logger()

_STORED_BYTES = 24 << 20
# Renders that wait at a gate. Those that are applied are found in the stored state.
_RENDER_BYTES = 16 << 20
_POLICY_POLL_SECONDS = 1.0
_FLUSH_SECONDS = 3.0


class StartError(Exception):
    """A flag cannot be honoured."""


def main(settings: Settings) -> int:
    """Run until SIGTERM or SIGINT, and return the exit status."""
    allocator.configure()
    program = find_cue(settings.rendering.cue, download=settings.rendering.download)
    policy = None
    if settings.tenancy.policy:
        work_dir = settings.cache_dir and settings.cache_dir / "renders"
        policy = PolicyFile(settings.tenancy.policy, Cue(program, work_dir=work_dir))
    # What is loaded by now stays for good, and passes make few cycles. A collection stalls the
    # loop, so the middle generation is kept small and the oldest is seldom looked at.
    gc.freeze()
    gc.set_threshold(5_000, 2, 200)
    return uvloop.run(_run(settings, program, policy))


async def _run(settings: Settings, program: Path, policy: PolicyFile | None) -> int:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncExitStack() as stack:
        env = await _assemble(stack, settings, program, policy)
        elector = await _elector(stack, env)
        await _check_selector(env)
        await _listen(stack, env)
        _log.info("starting", cue=str(program), server=env.services.client.server)
        reporting = asyncio.create_task(env.reporter.run())
        try:
            await _first_of(stop.wait(), env.bundles.informer.run(), _lead(env, elector, policy))
            await env.reporter.flush(_FLUSH_SECONDS)
        finally:
            reporting.cancel()
            await asyncio.wait([reporting])
        if elector and stop.is_set() and settings.election and settings.election.release_on_cancel:
            await elector.release()
    _log.info("stopped")
    return 0 if stop.is_set() else 1


async def _assemble(
    stack: AsyncExitStack, settings: Settings, program: Path, policy: PolicyFile | None
) -> Environment:
    metrics, rendering = Metrics(), settings.rendering
    metrics.track_tasks(lambda: len(asyncio.all_tasks()))
    client = await stack.enter_async_context(_connect(settings, metrics))
    namespace = "" if settings.all_namespaces else settings.namespace or client.namespace
    folder = settings.cache_dir or Path(stack.enter_context(tempfile.TemporaryDirectory()))
    children = _fit_children(rendering)
    cel.limit_memory(children.cel_bytes)
    limits = Limits(children.render_bytes, rendering.cpu_seconds, 3 * rendering.cpu_seconds)
    cue = Cue(
        program,
        concurrency=children.renders,
        registry=rendering.registry,
        limits=limits,
        work_dir=folder / "renders",
    )
    modules = await stack.enter_async_context(ModuleRenderer(cue))
    fetcher = await stack.enter_async_context(
        Fetcher(
            folder / "artifacts",
            settings.cache_bytes,
            on_cache=partial(metrics.cache, "artifact"),
            docker_config=settings.docker_config,
            ambient_credentials=settings.tenancy.ambient_credentials,
            artifact_tls=_spiffe(settings, settings.artifact_servers),
            identities=Identities(
                client,
                own=settings.tenancy.ambient_credentials,
                default_account=settings.tenancy.default_service_account,
            ),
        )
    )
    confined = settings.tenancy.no_cross_namespace_refs
    stored = LRUCache[tuple[str, str], bytes](_STORED_BYTES, lambda data: len(data) + 300)
    renders = LRUCache[tuple[str, str], Packed](_RENDER_BYTES, lambda p: len(p.data) + 400)
    services = Services(
        client,
        Resolver(
            fetcher,
            cue,
            modules,
            policy=policy,
            no_cross_namespace_refs=confined,
            crashes=CrashGuard(folder / "running"),
            has_default_account=bool(settings.tenancy.default_service_account),
        ),
        modules,
        stored,
        renders,
        confined,
        on_check=metrics.analysis_check,
    )
    stack.push_async_callback(services.prometheus.aclose)
    event_tls = _spiffe(settings, settings.event_servers)
    with _flag("--events-addr"):
        reporter = Reporter(client, settings.events_addr, metrics, spiffe=event_tls)
    bundles = Bundles(client, namespace, settings.label_selector, settings.watch_timeout)
    shards = None
    if settings.label_selector:
        shards = OtherShards(services, bundles, namespace, settings.watch_timeout)
        stack.push_async_callback(shards.aclose)
    metrics.track_fill("revisions", lambda: stored.currsize / stored.maxsize)
    metrics.track_fill("renders", lambda: renders.currsize / renders.maxsize)
    metrics.track_fill("inputs", services.resolver.cache.fill)
    checks = ModuleChecks(cue)
    return Environment(settings, namespace, services, checks, bundles, metrics, reporter, shards)


def _fit_children(rendering: Rendering) -> memory.Children:
    wanted = memory.Children(rendering.processes, rendering.memory_bytes, cel_worker.MEMORY_BYTES)
    limit = memory.container_limit()
    children = memory.fit(wanted, limit)
    if limit and children != wanted:
        _log.info(
            "fitted the child processes to the memory limit",
            limitMiB=limit >> 20,
            renders=children.renders,
            renderMiB=children.render_bytes >> 20,
            celMiB=children.cel_bytes >> 20,
        )
    if limit and limit < memory.LEAST_LIMIT:
        least = memory.LEAST_LIMIT >> 20
        _log.error(f"a render may exceed the memory limit; raise it to {least} MiB or more")
    return children


def _spiffe(settings: Settings, servers: tuple[str, ...]) -> ssl.SSLContext | None:
    if not servers:
        return None
    if settings.spiffe_dir is None:
        raise StartError("the --authorized-…-spiffe-id flags need --spiffe-dir")
    with _flag("SPIFFE mTLS"):
        return SpiffeContext(settings.spiffe_dir, servers)


def _connect(settings: Settings, metrics: Metrics) -> Client:
    return Client.from_kubeconfig(
        settings.kubeconfig, settings.context, on_request=metrics.api_request
    )


async def _elector(stack: AsyncExitStack, env: Environment) -> Elector | None:
    settings = env.settings
    if (election := settings.election) is None:
        return None
    name = f"{names.CONTROLLER}-leader-election"
    if settings.label_selector:
        name += f"-{hashlib.sha256(settings.label_selector.encode()).hexdigest()[:8]}"
    # Its own connections, so that a renewal never queues behind applies.
    client = await stack.enter_async_context(_connect(settings, env.metrics))
    with _flag("--enable-leader-election"):
        elector = Elector(
            client,
            settings.namespace or client.namespace,
            name,
            f"{socket.gethostname()}_{uuid.uuid4()}",
            election.lease_duration,
            election.renew_deadline,
            election.retry_period,
        )
    env.services.client.may_write = elector.leading
    return elector


async def _check_selector(env: Environment) -> None:
    """The API server is the judge of a selector. Any other failure is the watch's to retry."""
    if not (selector := env.settings.label_selector):
        return
    try:
        await env.services.client.list(
            names.API_VERSION, names.KIND, "default", label_selector=selector, metadata_only=True
        )
    except ApiError as exc:
        if exc.status == 400:
            raise StartError(f"--watch-label-selector: {exc.message}") from None


async def _listen(stack: AsyncExitStack, env: Environment) -> None:
    settings, informer = env.settings, env.bundles.informer

    def live() -> str | None:
        if (seconds := informer.failing_for()) > settings.liveness_timeout:
            return f"Bundles could not be watched for {seconds:.0f}s; see the log"
        return None

    def ready() -> str | None:
        if informer.kind_missing:
            return "the Bundle CRD is not installed; run `timoni-controller install --crds-only`"
        return None if informer.synced else "Bundles are not being watched"

    with _flag("--metrics-addr"):
        await stack.enter_async_context(serve(settings.metrics_addr, metrics_routes(env.metrics)))
    if settings.web_addr:
        from controller.web.hosted import page_routes

        page = page_routes(settings, env.bundles, env.services.client, env.checks, ready)
        routes = await stack.enter_async_context(page)
        with _flag("--web-addr"):
            await stack.enter_async_context(serve(settings.web_addr, routes))
    with _flag("--health-addr"):
        await stack.enter_async_context(serve(settings.health_addr, health_routes(live, ready)))


async def _lead(env: Environment, elector: Elector | None, policy: PolicyFile | None) -> None:
    """Returns if the Lease is lost. Nothing in memory can be trusted then, so the process ends."""
    scheduler = Scheduler(env)
    env.metrics.leader(elector is None)
    if elector is not None:
        await elector.acquire()
        env.metrics.leader(True)
    work = [scheduler.run(taking_over=elector is not None)]
    work += [elector.keep()] if elector else []
    work += [_reload(env, policy, scheduler)] if policy else []
    await _first_of(*work)


async def _reload(env: Environment, policy: PolicyFile, scheduler: Scheduler) -> None:
    while True:
        if policy.reload():
            _log.info("the policy changed")
            for key in env.bundles.keys():  # noqa: SIM118 (no dictionary)
                scheduler.wake(key, urgent=False)
        await asyncio.sleep(_POLICY_POLL_SECONDS)


async def _first_of(*work: Coroutine[Any, Any, object]) -> None:
    """Run until one ends, stop the others, and raise what that one raised."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    done.pop().result()


@contextmanager
def _flag(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as exc:
        raise StartError(f"{name}: {getattr(exc, 'strerror', None) or exc}") from None
