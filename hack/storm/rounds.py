"""One seed's round.

    move in ─► gust ─► calm ─► … ─► mend ─► calm ─► fresh twins ─► calm ─► delete all ─► calm

In a gust every tenant makes a few moves at once, while the proxy misbehaves. In a calm nothing
does, and every Bundle must settle. A lost wake-up shows only if no later edit makes up for it,
which is why gusts are short and many.
"""

import itertools
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from random import Random

from hack.proxy import Request
from hack.sandbox import KubeError
from hack.storm import moves
from hack.storm.fleet import FLEET_MOVES, FleetTenant
from hack.storm.moves import MOVES, SPEC, Move
from hack.storm.oracle import completion, consent, fleet, model, published, rest, safety
from hack.storm.oracle.audit import AuditLog
from hack.storm.oracle.history import Breach, History
from hack.storm.rig import Rig
from hack.storm.tenant import BUNDLE, Tenant
from hack.storm.themes import THEMES, Theme
from hack.storm.weather import Climate, Trap

# A calm fails once no object has changed for this many seconds. A passing round never waits so
# long, so it can be far above what a slow machine needs, yet far below a timeout or an interval.
PATIENCE = 60.0
# It also fails if objects go on changing for this much longer.
_RESTLESS_SECONDS = 180.0
_GUSTS, _TWINS, _FLEETS = 7, 2, 2
# Each new leader has a pass for every tenant, which is most of what a kill costs.
_TENANTS_UNDER_KILLS = 2
# Rounds. A large fleet costs as much as all the other tenants together.
_LARGE_FLEET_EVERY = 4
# Longer than the shortest interval and the longest retry delay, so that both come round.
_QUIET_SECONDS = 2.2
# How long a trap waits for its request, and then for the move's event to reach the controller.
_TRAP_SECONDS, _EVENT_SECONDS = 1.0, 0.2
_numbers = itertools.count()

Rule = Callable[[History], Iterator[Breach]]
_RULES = (*safety.RULES, *consent.RULES, *completion.RULES, published.only_what_has_run)


@dataclass(frozen=True, slots=True)
class Result:
    seed: int
    moves: int
    breaches: Sequence[Breach]
    # Holds the audit log and the moves of a round that failed.
    evidence: Path
    kills: int

    def __str__(self) -> str:
        if not self.breaches:
            return f"seed {self.seed}: {self.moves} moves broke no rule"
        return "\n".join(
            [
                f"seed {self.seed} FAILED after {self.moves} moves:",
                *(f"  {breach}" for breach in self.breaches[:20]),
                f"The audit log and the moves are in {self.evidence}. To run it again:",
                f"  .venv/bin/python -m hack.storm --seed {self.seed} --rounds 1 --repeat 5"
                + (f" --kills {self.kills}" if self.kills else ""),
            ]
        )


class _BrokenError(Exception):
    pass


def play(
    rig: Rig, seed: int, patience: float = PATIENCE, go_on: bool = False, kills: int = 0
) -> Result:
    """With `go_on`, a breach ends only its own tenant, so that a common fault hides no rare one.

    With `kills`, few tenants play, and up to so many leaders are killed from each calm to the next.
    """
    return _Round(rig, seed, patience, go_on, kills).play()


class _Round:
    def __init__(self, rig: Rig, seed: int, patience: float, go_on: bool, kills: int) -> None:
        self._rig, self._seed, self._patience, self._go_on = rig, seed, patience, go_on
        self._kills, self._deaths = kills, Random(f"{seed}/kills")
        self._breaches: list[Breach] = []
        self._name = f"s{seed}-{next(_numbers)}"
        self._rng = Random(seed)
        os.truncate(rig.audit_log, 0)
        self._log = AuditLog(rig.audit_log)
        self._diary: list[str] = []
        self._histories: dict[str, History] = {}
        self._tenants = [self._new_tenant(number, theme) for number, theme in enumerate(THEMES)]
        self._fleets: set[str] = set()
        self._tenants += map(self._new_fleet, range(_FLEETS))
        if kills:
            self._tenants = self._deaths.sample(self._tenants, _TENANTS_UNDER_KILLS)
        self._twins: dict[str, str] = {}
        self._moves = 0

    def play(self) -> Result:
        with suppress(_BrokenError):
            self._play()
        evidence = self._rig.folder / self._name
        if self._breaches:
            evidence.mkdir()
            shutil.copy(self._rig.audit_log, evidence)
            (evidence / "moves.log").write_text("".join(f"{line}\n" for line in self._diary))
        return Result(self._seed, self._moves, self._breaches, evidence, self._kills)

    def _play(self) -> None:
        self._each(self._tenants, lambda tenant: tenant.move_in())
        self._calm("the start")
        upset_at = self._rng.randrange(_GUSTS)
        for gust in range(_GUSTS):
            self._gust(first=not gust, upset=gust == upset_at)
            self._calm(f"gust {gust}")
        self._each(self._tenants, self._clear_the_way)
        self._calm("clearing the way")
        self._each(self._tenants, self._mend)
        self._calm("mending")
        plain = [tenant for tenant in self._tenants if tenant.namespace not in self._fleets]
        originals = self._rng.sample(plain, min(_TWINS, len(plain)))
        self._twins = {t.namespace: t.namespace.replace("-t", "-f") for t in originals}
        twins = [t.twin(self._twins[t.namespace]) for t in originals]
        self._tenants += twins
        self._histories |= {twin.namespace: History(twin.namespace) for twin in twins}
        self._each(twins, Tenant.move_in)
        self._each(twins, Tenant.write_bundle)
        self._calm("the twins", self._at_rest)
        self._each(self._tenants, moves.MOVES["delete the Bundle"].make)
        self._calm("deleting")

    def _new_tenant(self, number: int, theme: Theme) -> Tenant:
        # A History takes the calls whose names hold its namespace, so none may begin another.
        rng, namespace = Random(f"{self._seed}/{number}"), f"{self._name}-t{number:02}"
        palette = [name for name, odds in theme.family_odds().items() if rng.random() < odds]
        tenant = Tenant(
            self._rig.sandbox,
            namespace,
            rng,
            palette,
            theme.move_weights(),
            theme.field_weights(),
            self._rig.prometheus,
            self._rig.digests,
        )
        for name in palette:
            moves.draw_family(tenant, name)
        for name, field in SPEC.items():
            odds = field.from_start * field.weight / (15 if field.hinders else 5)
            if name in theme.start or rng.random() < odds:
                moves.draw_field(tenant, name)
        self._histories[namespace] = History(namespace)
        return tenant

    def _new_fleet(self, number: int) -> Tenant:
        rng, namespace = Random(f"{self._seed}/fleet/{number}"), f"{self._name}-m{number}"
        self._histories[namespace] = History(namespace)
        self._fleets.add(namespace)
        weights = {name: move.weight for name, move in FLEET_MOVES.items()}
        is_due = self._seed % _LARGE_FLEET_EVERY == _LARGE_FLEET_EVERY - 1
        is_large = is_due and not (number or self._kills)
        rig = self._rig
        return FleetTenant(
            rig.sandbox, namespace, rng, [], weights, {}, proxy=rig.proxy, is_large=is_large
        )

    def _gust(self, first: bool, upset: bool) -> None:
        rig, rng = self._rig, self._rng
        rig.weather.rng, rig.weather.climate = Random(rng.random()), Climate.draw(rng)
        self._note("gust", rig.weather.climate)
        scripts = {tenant.namespace: self._script(tenant, first) for tenant in self._tenants}
        for name in rng.sample(list(_watch_faults(rig)), rng.choice((0, 1))):
            rng.choice(list(scripts.values())).insert(1, (name, _watch_faults(rig)[name]))
        if upset:
            name = rng.choice(list(_upsets(rig)))
            rng.choice(list(scripts.values())).insert(1, (name, _upsets(rig)[name]))
        try:
            self._each(self._tenants, lambda t: self._perform(t, scripts[t.namespace]))
        finally:
            rig.weather.climate = Climate()

    def _script(self, tenant: Tenant, first: bool) -> list[tuple[str, Move]]:
        count = tenant.rng.choice((1, 2, 2, 2, 3)) - first
        drawn: list[str] = []
        table = FLEET_MOVES if isinstance(tenant, FleetTenant) else MOVES
        for _ in range(count):
            # A second edit of the same thing is the likeliest to race with the first.
            again = drawn and tenant.rng.random() < 0.4
            fitting = [n for n in table if not again or table[n].edits == table[drawn[-1]].edits]
            drawn += tenant.rng.choices(fitting, [tenant.move_weights[name] for name in fitting])
        opening = [("create the Bundle", Move(lambda t: t.write_bundle(), 0))] if first else []
        return opening + [(name, table[name]) for name in drawn]

    def _perform(self, tenant: Tenant, script: list[tuple[str, Move]]) -> None:
        """Most moves are made while a request that the move before has caused is held up."""
        traps = [None, *(_trap(tenant, move) for _, move in script[1:]), None]
        with ExitStack() as armed:
            for (name, move), trap, following in zip(script, traps, traps[1:], strict=False):
                sprung = trap and trap.sprung.wait(_TRAP_SECONDS)
                if following:
                    armed.enter_context(self._rig.weather.armed(following))
                try:
                    detail = move.make(tenant)
                except KubeError as exc:
                    # Its object may be gone, terminating or immutable just now.
                    if exc.status not in (403, 404, 405, 409, 422):
                        raise
                    detail = f"refused: {exc}"
                self._moves += 1
                self._note(tenant.namespace, name, detail or "", "(in a trap)" if sprung else "")
                if trap:
                    time.sleep(_EVENT_SECONDS if sprung else 0)
                    trap.skip = -1
                    trap.released.set()

    def _clear_the_way(self, tenant: Tenant) -> None:
        """Lift the storm's finalizers, its requests to leave objects alone, and broken hooks."""
        history = self._histories[tenant.namespace]
        hooks = (e["hook"]["hook"]["object"] for e in tenant.editions if "hook" in e)
        if any("pre-delete" in model.failing_moments(hook) for hook in hooks):
            skip = {"metadata": {"annotations": {rest.SKIP_DELETE_HOOKS: "true"}}}
            for key in history.bundles():
                with suppress(KubeError):
                    tenant.sandbox.kube.patch(*BUNDLE, *key[1:], skip)
        for key, obj in history.live().items():
            finalizers = obj["metadata"].get("finalizers", ())
            if rest.FOREIGN_FINALIZER in finalizers or model.is_left_alone(obj):
                patch = {"metadata": {"finalizers": None, "annotations": {model.RECONCILE: None}}}
                with suppress(KubeError):
                    tenant.sandbox.kube.patch(obj["apiVersion"], *key, patch)

    def _mend(self, tenant: Tenant) -> None:
        """Give the tenant sound inputs and a Bundle that nothing hinders."""
        if isinstance(tenant, FleetTenant):
            tenant.mend()
            return
        kube = tenant.sandbox.kube
        for key, obj in self._histories[tenant.namespace].live().items():
            stale_claim = key.kind == "PersistentVolumeClaim" and key.name not in tenant.families
            if (obj.get("immutable") and key.kind == "ConfigMap") or stale_claim:
                kube.delete(obj["apiVersion"], *key)
        tenant.spec = {name: value for name, value in tenant.spec.items() if not SPEC[name].hinders}
        tenant.spec["force"] = True
        if age_key := model.key_of(tenant.note):
            tenant.age_key, tenant.spec["decryption"] = age_key, moves.DECRYPTION
        tenant.families.pop("invalid", None)
        if "web" in tenant.families and model.is_never_ready(
            tenant.families["web"]["web"]["object"]
        ):
            moves.draw_family(tenant, "web")
        if "hook" in tenant.families:
            moves.draw_family(tenant, "hook")
        moves.draw_family(tenant, "one")
        tenant.write_inputs()
        tenant.write_bundle()
        tenant.annotate(moves.ROLLBACK_TO, None)

    def _broken(self, history: History) -> Iterator[Breach]:
        is_fleet = history.namespace in self._fleets
        for rule in fleet.RULES if is_fleet else _RULES:
            yield from rule(history)

    def _unsettled(self, history: History) -> Iterator[Breach]:
        return (fleet.unsettled if history.namespace in self._fleets else rest.unsettled)(history)

    def _at_rest(self, history: History) -> Iterator[Breach]:
        yield from self._unsettled(history)
        yield from rest.written_since(history, time.time() - _QUIET_SECONDS)
        if twin := self._twins.get(history.namespace):
            yield from rest.unlike(history, self._histories[twin])

    def _calm(self, after: str, goal: Rule | None = None) -> None:
        """Wait until every tenant has reached the goal, and judge all that has happened so far."""
        self._note("calm after", after)
        pending = self._await(goal or self._unsettled)
        # The log shows a write a moment after it took effect, and others may have built on it.
        if broken := self._judge([self._broken]):
            time.sleep(_QUIET_SECONDS)
            self._follow()
            broken = self._judge([self._broken])
        self._breaches += self._rig.replicas.breaches()
        self._breaches += [b for found in (*broken.values(), *pending.values()) for b in found]
        ends = self._breaches and not self._go_on
        self._abandon([t for t in self._tenants if ends or t.namespace in broken | pending])
        if not self._tenants:
            raise _BrokenError
        self._rig.replicas.doom(self._kills, self._deaths)

    def _await(self, goal: Rule) -> dict[str, list[Breach]]:
        """What is unmet once nothing has moved for long, or things have moved for too long."""
        began = moved = time.time()
        while True:
            self._follow()
            pending, steady = self._judge([goal]), self._rig.replicas.is_steady
            if steady and not pending:
                return {}
            now = time.time()
            moved = max(moved if steady else now, *(h.changed for h in self._histories.values()))
            began = max(began, self._rig.replicas.killed_at)
            if now > min(moved + self._patience, began + self._patience + _RESTLESS_SECONDS):
                leaderless = [Breach("takes over", "no process leads")]
                return pending if steady else {t.namespace: leaderless for t in self._tenants}
            time.sleep(0.25)

    def _judge(self, rules: Sequence[Rule]) -> dict[str, list[Breach]]:
        """The breaches of each tenant that has any."""
        histories = [self._histories[tenant.namespace] for tenant in self._tenants]
        found = {h.namespace: [b for rule in rules for b in rule(h)] for h in histories}
        return {namespace: breaches for namespace, breaches in found.items() if breaches}

    def _follow(self) -> None:
        self._rig.replicas.tend()
        self._rig.proxy.requests.clear()
        for call in self._log.news():
            for history in self._histories.values():
                history.add(call)
            if call.is_write and (at := call.response.get("metadata", {}).get("resourceVersion")):
                self._rig.weather.recent.append(at)

    def _each(self, tenants: Sequence[Tenant], act: Callable[[Tenant], object]) -> None:
        with ThreadPoolExecutor(len(tenants)) as pool:
            acts = [pool.submit(act, tenant) for tenant in tenants]
            while wait(acts, timeout=0.2).not_done:
                self._rig.replicas.tend()
            for done in acts:
                done.result()
        self._follow()

    def _abandon(self, tenants: Sequence[Tenant]) -> None:
        """Leave nothing of them that could disturb the others, or the next round."""
        kube = self._rig.sandbox.kube
        for tenant in tenants:
            self._note(tenant.namespace, "is abandoned")
            self._tenants.remove(tenant)
            self._clear_the_way(tenant)
            for key in self._histories[tenant.namespace].bundles():
                with suppress(KubeError):
                    kube.patch(*BUNDLE, *key[1:], {"spec": {"suspend": True}})
                    kube.delete(*BUNDLE, *key[1:])

    def _note(self, *words: object) -> None:
        at = datetime.now(UTC).strftime("%H:%M:%S.%f")[:-3]
        self._diary.append(" ".join(map(str, (at, *words))).strip())


def _trap(tenant: Tenant, move: Move) -> Trap | None:
    """None makes the move at once."""
    rng, kind = tenant.rng, tenant.rng.random()

    def match(request: Request, end: str = "") -> bool:
        return f"/{tenant.namespace}" in request.path and request.path.endswith(end)

    if kind < 0.1:
        return None
    if kind < 0.6 and move.edits:
        return Trap(partial(match, end=move.edits), 0, after=rng.random() < 0.8)
    return Trap(match, int(rng.expovariate(1 / 6)), after=rng.random() < 0.5)


def _watch_faults(rig: Rig) -> dict[str, Move]:
    def some(tenant: Tenant) -> Callable[[Request], bool]:
        resource = tenant.rng.choice(("/bundles", "/configmaps", "/deployments", "/secrets", ""))
        return lambda watch: watch.path.endswith(resource)

    return {
        "cut watches": Move(lambda tenant: rig.proxy.cut_watches(some(tenant)), 0),
        "expire watches": Move(lambda tenant: rig.proxy.expire_watches(some(tenant)), 0),
    }


def _upsets(rig: Rig) -> dict[str, Move]:
    return {
        "kill the leader": Move(lambda _: rig.replicas.kill(), 0),
        "freeze the leader briefly": Move(lambda _: rig.replicas.freeze(1), 0),
        "freeze the leader until it is deposed": Move(lambda _: rig.replicas.freeze(60), 0),
    }
