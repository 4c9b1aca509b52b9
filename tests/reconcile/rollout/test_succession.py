import time
from types import SimpleNamespace

from reconcile.rollout import succession


async def test_waiting_for_the_rest_of_a_commit_makes_no_room_for_another_pass(monkeypatch):
    """Or else the deletion of thousands of Bundles would start a pass for each at once."""
    events = []

    async def pause(_seconds):
        events.append("made room")

    async def heirs(_cluster):
        events.append("asked" if time.monotonic() >= context.started + 0.19 else "asked too soon")
        return []

    monkeypatch.setattr(succession, "_SAME_COMMIT", 0.2)
    monkeypatch.setattr(succession, "with_heirs", lambda plan, *_: plan)
    context = SimpleNamespace(started=time.monotonic(), pause=pause, heirs=heirs)
    bundle = SimpleNamespace(metadata=SimpleNamespace(labels={}))
    at = SimpleNamespace(context=context, bundle=bundle, cluster=SimpleNamespace(name=""), state=0)
    plan = SimpleNamespace(removal=["a step"], rollback=False, is_uninstall=False)
    await succession.with_handovers(at, plan)
    assert events == ["asked"]
