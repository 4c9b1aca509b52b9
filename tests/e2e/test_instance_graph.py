"""The order of a Bundle's instances: as listed, or as a graph."""

from hack.sandbox import wait_for
from tests.e2e.objects import config_map, deployment

STUCK = {"metadata": {"finalizers": ["example.com/stuck"]}}
FREED = {"metadata": {"finalizers": None}}


def phases(app):
    return {i["name"]: i["stages"][-1]["phase"] for i in app.get()["status"]["instances"]}


def plain(app, name, *needs):
    return app.instance(config_map(name), name=name, **({"dependsOn": needs} if needs else {}))


def assert_deleted_in_order(app, order, start):
    """Each is deleted while all that follow it are untouched."""
    for name in order:
        app.edit("ConfigMap", name, STUCK)
    start()

    def terminating():
        lives = filter(None, (app.live("ConfigMap", name) for name in order))
        return [o["metadata"]["name"] for o in lives if "deletionTimestamp" in o["metadata"]]

    for name in order:
        wait_for(terminating, "a deletion")
        assert terminating() == [name]
        app.edit("ConfigMap", name, FREED)


def test_without_depends_on_instances_go_in_order_and_leave_in_reverse(app):
    first = app.instance(deployment("db", hold=True), config_map("z"), name="z")
    app.apply(instances=[first, plain(app, "a")])
    app.reaches("Reconciling", "True", text="instance z, stage main: waiting")
    assert phases(app) == {"z": "Applied", "a": "Pending"}
    assert app.live("ConfigMap", "a") is None
    app.release("db")
    app.ready()
    assert_deleted_in_order(app, ["a", "z"], lambda: app.delete(wait=False))
    app.gone()


def test_independent_instances_run_side_by_side(app):
    slow = [app.instance(deployment(name, hold=True), name=name) for name in ("db", "cache")]
    instances = [plain(app, "web", "db", "cache"), *slow, plain(app, "warmer", "cache")]
    # What others depend on is waited for even so.
    app.apply(instances=instances, wait=False)
    wait_for(lambda: app.live("Deployment", "db") and app.live("Deployment", "cache"), "both")
    app.release("cache")
    wait_for(lambda: app.live("ConfigMap", "warmer"), "the instance that needs the cache alone")
    assert app.live("ConfigMap", "web") is None
    app.release("db")
    app.ready()
    assert app.live("ConfigMap", "web")


def test_failure_stops_only_what_depends_on_it_and_prunes_nothing(app):
    def instances(db):
        needs = plain(app, "api", "db"), plain(app, "web", "api"), plain(app, "docs", "cdn")
        return [app.instance(db, name="db"), *needs, plain(app, "cdn")]

    app.deploy(instances=[plain(app, "old")])
    app.apply(instances=instances(config_map("db", {"not a key": "x"})))
    assert "instance db" in app.fails("ReconciliationFailed")
    found = {i["name"]: i["stages"] for i in app.get()["status"]["instances"]}
    assert {name: stages[0]["phase"] for name, stages in found.items() if stages} == {
        "db": "Failed",
        "api": "Pending",
        "web": "Pending",
        "docs": "Ready",
        "cdn": "Ready",
    }
    assert app.inventory() >= {"ConfigMap/old", "ConfigMap/docs"}
    assert app.live("ConfigMap", "api") is None
    app.deploy(instances=instances(config_map("db")))
    assert app.live("ConfigMap", "web") and app.live("ConfigMap", "old") is None


def test_deletion_follows_the_graph_and_not_the_list(app):
    app.deploy(instances=[plain(app, "api", "db"), plain(app, "web", "api"), plain(app, "db")])
    assert_deleted_in_order(app, ["web", "api", "db"], lambda: app.delete(wait=False))
    app.gone()


def test_instances_taken_off_the_list_are_pruned_dependents_first(app):
    graph = [plain(app, "api", "db"), plain(app, "web", "api"), plain(app, "db")]
    app.deploy(instances=[*graph, plain(app, "stays")])
    order = ["web", "api", "db"]
    assert_deleted_in_order(app, order, lambda: app.apply(instances=[plain(app, "stays")]))
    app.ready()


def test_cycle_among_instances_is_reported_with_its_path(app):
    ring = [plain(app, "a", "b"), plain(app, "b", "c"), plain(app, "c", "a")]
    app.apply(instances=[plain(app, "free"), *ring])
    message = app.reaches("Stalled", "True")["message"]
    assert "cycle" in message and "a -> b -> c -> a" in message
    assert app.live("ConfigMap", "free") is None
