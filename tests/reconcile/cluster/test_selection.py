import pytest

from api.v1alpha1 import BundleSpec, KubeConfig, names
from reconcile.cluster.selection import among, queries, select_one
from reconcile.errors import TerminalError
from tests.reconcile.revisions import bundle

CAPI = "cluster.x-k8s.io/cluster-name"
ALL = {"selector": {}}


def spec(*selectors, **more):
    return BundleSpec.model_validate({"instances": [], "clusterSelectors": selectors} | more)


def by(group, **labels):
    return {"group": group, "selector": {"matchLabels": labels}}


def found(name, kind="Secret", keys=("value",), **labels):
    return {"kind": kind, "metadata": {"name": name, "labels": labels}, "data": dict.fromkeys(keys)}


@pytest.mark.parametrize(
    ("obj", "name"),
    [
        (found("eu"), "eu"),
        (found("eu", keys=["value.yaml"]), "eu"),
        (found("eu", "ConfigMap", ["provider", "address"]), "eu"),
        (found("eu-kubeconfig", **{CAPI: "eu"}), "eu"),
        (found("eu-md-0-x7", keys=["value", "format"], **{CAPI: "eu"}), None),
        (found("eu-ca", keys=["tls.crt"], **{CAPI: "eu"}), None),
        (found("password", keys=["password"]), None),
        (found("values", "ConfigMap", ["value", "provider"]), None),
    ],
)
def test_only_a_kubeconfig_stands_for_a_cluster(obj, name):
    assert [cluster.name for cluster in among(spec(ALL), [obj])] == [name] * bool(name)


def test_first_match_wins_and_groups_go_in_the_order_of_the_selectors():
    selectors = by("first", env="none"), by("last", env="prod"), by("first", canary="yes")
    objects = [
        found("b", env="prod"),
        found("a", env="prod", canary="yes"),
        found("z", canary="yes"),
        found("unmatched"),
    ]
    clusters = among(spec(*selectors), objects)
    assert [(c.name, c.group) for c in clusters] == [("z", "first"), ("a", "last"), ("b", "last")]


def test_listed_cluster_is_not_selected_again_by_its_name_or_its_secret():
    listed = [{"name": "eu", "kubeConfig": {"secretRef": {"name": "europe"}}}]
    assert among(spec(ALL, clusters=listed), [found("eu"), found("europe")]) == []


@pytest.mark.parametrize(
    ("objects", "text"),
    [
        ([found("eu"), found("eu-kubeconfig", **{CAPI: "eu"})], "both stand for cluster eu"),
        ([found("a" * 64)], "at most 63"),
        ([found(f"c{number}") for number in range(501)], "501 clusters, and the limit is 500"),
    ],
)
def test_unusable_selection_is_refused_as_a_whole(objects, text):
    with pytest.raises(TerminalError, match=text):
        among(spec(ALL), objects)


def test_selector_becomes_a_query_that_its_text_cannot_widen():
    expressions = [
        {"key": "zone", "operator": "NotIn", "values": ["a", "b"]},
        {"key": "x.io/gpu", "operator": "Exists"},
        {"key": "old", "operator": "DoesNotExist"},
    ]
    selector = {"matchLabels": {"env": "prod"}, "matchExpressions": expressions}
    query = f"!{names.STATE_OF},env in (prod),zone notin (a,b),x.io/gpu,!old"
    assert queries(spec({"selector": selector})) == [query]
    with pytest.raises(TerminalError, match=r"clusterSelectors\[0\]: 'a,b' cannot be a label's"):
        queries(spec(by("g", env="a,b")))


@pytest.mark.parametrize(("listed", "name"), [("eu", None), ("us", "eu")])
async def test_one_kubeconfig_is_not_selected_if_an_entry_has_its_secret(listed, name):
    class Reader:
        async def get(self, ref):
            return found(ref.name)

    entry = {"name": "one", "kubeConfig": {"secretRef": {"name": listed, "key": "value"}}}
    asked = KubeConfig.model_validate({"secretRef": {"name": "eu"}})
    cluster = await select_one(bundle(clusters=[entry], clusterSelectors=[ALL]), Reader(), asked)
    assert (cluster and cluster.name) == name
