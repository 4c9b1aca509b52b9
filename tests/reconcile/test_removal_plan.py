from api.v1alpha1 import names
from api.v1alpha1.names import Reason
from reconcile import removal_plan as steps
from reconcile.errors import StateError
from reconcile.plan import make_plan, make_uninstall_plan, removal_waves
from reconcile.revision import NOTHING
from reconcile.state.history import StoredHistory
from ssa.objects import Ref
from tests.reconcile.revisions import bundle, complete, config_map, no_progress, revision


def hook(event):
    made = config_map(event)
    made["metadata"]["annotations"] = {names.HOOK: event}
    return made


INSTALLED = revision(
    first=[config_map("a"), hook("pre-delete"), hook("post-delete")], second=[config_map("b")]
)


def installed():
    progress = complete(no_progress(), INSTALLED)
    progress.instance_completed(INSTALLED.instances[0])
    return progress.state, progress.inventory


def told(plan):
    def tell(step):
        if isinstance(step, steps.Delete):
            return " ".join(["delete", *(ref.name for ref in step.refs)])
        return step.event if isinstance(step, steps.RunDeleteHooks) else type(step).__name__

    return [tell(step) for step in plan.removal]


def test_uninstall_goes_stage_by_stage_in_reverse_between_its_hooks():
    plan = make_uninstall_plan(*installed(), StoredHistory((INSTALLED,)))
    assert told(plan)[:3] == ["pre-delete", "delete b", "delete a"]
    assert told(plan)[3:6] == ["NoteUninstalled", "post-delete", "DeleteRecord"]
    assert {ref.name for ref in plan.removal[-1].refs} >= {"pre-delete", "post-delete"}


def test_pre_delete_hooks_do_not_run_once_the_objects_are_gone():
    state, inventory = installed()
    gone = [status.model_copy(update={"uninstalled": True}) for status in state.instances]
    state = state.model_copy(update={"instances": gone})
    steps = told(make_uninstall_plan(state, inventory, StoredHistory((INSTALLED,))))
    assert "pre-delete" not in steps and "post-delete" in steps


def test_uninstall_without_stored_revisions_goes_by_the_inventory():
    plan = make_uninstall_plan(*installed(), StoredHistory())
    assert told(plan)[0] == "delete a b pre-delete post-delete"


def test_hooks_that_are_skipped_or_lost_are_never_guessed():
    skipping = make_uninstall_plan(*installed(), StoredHistory((INSTALLED,), runs_hooks=False))
    assert not [step for step in skipping.removal if isinstance(step, steps.RunDeleteHooks)]
    lost = StoredHistory(lost_hooks=StateError(Reason.RECONCILIATION_FAILED, "missing"))
    assert told(make_uninstall_plan(*installed(), lost)) == ["StopForLostHooks"]


def test_pruning_is_planned_only_for_what_is_stale_and_only_if_it_is_on():
    smaller, history = revision(first=[config_map("a")]), StoredHistory((INSTALLED,))
    plan = make_plan(smaller, *installed(), bundle().spec, history=history)
    assert told(plan) == ["delete b pre-delete post-delete"]
    assert told(make_plan(NOTHING, *installed(), bundle(prune=False).spec, history=history)) == []


def test_custom_resources_go_before_their_operator_whatever_their_group():
    gateway = Ref("gateway.networking.k8s.io", "GatewayClass", "", "a")
    operator, policy = (
        Ref("apps", "Deployment", "x", "a"),
        Ref("networking.k8s.io", "Ingress", "x", "a"),
    )
    assert removal_waves([gateway, operator, policy]) == [[gateway], [policy, operator]]
