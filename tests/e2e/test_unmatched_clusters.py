"""A cluster that no selector matches any more, until its removal is approved."""

from api.v1alpha1 import names
from hack.sandbox import wait_for
from tests.e2e.fleet import Entry, Fleet
from tests.e2e.objects import config_map


def label(entry, env):
    labels = {"env": env, "cluster.x-k8s.io/cluster-name": entry.name}
    entry.app.edit("Secret", f"{entry.name}-kubeconfig", {"metadata": {"labels": labels}})
    return entry


def test_workloads_stay_and_are_guarded_though_another_entry_leads_to_their_cluster(
    own_app, start_controller, remote, tmp_path
):
    app, controller, fleet = own_app, start_controller(), Fleet(own_app, tmp_path)
    leaving, staying = (label(fleet.entry(name, remote), "prod") for name in ("a", "b"))
    fleet.deploy(clusterSelectors=[{"selector": {"matchLabels": {"env": "prod"}}}])

    controller.kill()
    label(leaving, None)
    controller.start()
    app.fails("ApprovalRequired", "no selector matches a")
    leaving.repairs_drift()

    app.annotate(names.APPROVE, app.get()["status"]["plan"]["id"])
    wait_for(lambda: leaving.live() is None, "the approved removal")
    assert leaving.status(app.ready("on 1 cluster")) is None and staying.live()


def test_new_entry_with_other_objects_there_takes_nothing_over(app, remote, tmp_path):
    fleet = Fleet(app, tmp_path)
    leaving, other = (fleet.entry(name, remote) for name in ("a", "b"))
    label(leaving, "prod")
    fleet.deploy(clusterSelectors=[{"selector": {"matchLabels": {"env": "prod"}}}])
    uid = leaving.live()["metadata"]["uid"]

    label(leaving, None)
    app.fails("ApprovalRequired", "no selector matches a")
    label(other, "prod")
    app.wait(lambda bundle: (other.status(bundle) or {}).get("ready"), "b to be ready")
    app.fails("ApprovalRequired", "no selector matches a")
    label(leaving, "prod")
    app.ready("on 2 clusters")
    assert leaving.live()["metadata"]["uid"] == uid


def test_new_entry_with_the_same_objects_there_is_a_rename(app, remote):
    old, new = (Entry(app, name, remote) for name in ("a", "b"))
    label(old, "prod")
    app.deploy(config_map("a-0"), clusterSelectors=[{"selector": {"matchLabels": {"env": "prod"}}}])
    uid = old.live()["metadata"]["uid"]

    label(old, None)
    label(new, "prod")
    app.wait(lambda bundle: new.status(bundle) and not old.status(bundle), "b to replace a")
    assert len(new.status(app.ready("on 1 cluster"))["history"]) == 1
    assert old.live()["metadata"]["uid"] == uid
