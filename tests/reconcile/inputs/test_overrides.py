"""spec.overrides, typed values, and the commit that a revision stands for."""

import pytest

from api.v1alpha1 import LabelSelector, ValuesFrom
from api.v1alpha1.names import Reason
from hack.sandbox import KubeError
from reconcile.inputs.typed import as_type
from reconcile.text.documents import DocumentError
from tests.reconcile.inputs import echo
from tests.reconcile.inputs.conftest import SOURCE

CLUSTERS = [
    {"name": name, "labels": {"region": name}, "kubeConfig": {"secretRef": {"name": name}}}
    for name in ("eu", "us")
]
IN_EU = {"matchLabels": {"region": "eu"}}


def web(selector=None, **change):
    return {"instances": {"web": change}} | ({"clusterSelector": selector} if selector else {})


def add(key, value):
    return [
        {"target": {"kind": "Echo"}, "patch": f"[{{op: add, path: /spec/{key}, value: {value}}}]"}
    ]


async def test_overrides_follow_the_instances_own_values_in_the_order_of_their_names(world):
    world.store("ConfigMap", "c", {"values.yaml": "{b: map, c: map, d: map}"})
    overrides = {
        "2-late": web(values={"d": "late"}, patches=add("p", "late")),
        "1-early": web(valuesFrom=[{"kind": "ConfigMap", "name": "c"}], values={"c": "early"}),
    }
    own = {"values": dict.fromkeys("abcd", "own"), "patches": add("p", "own") + add("q", "own")}
    expected = {"a": "own", "b": "map", "c": "early", "d": "late", "p": "late", "q": "own"}
    assert await world.values(world.bundle(own, overrides=overrides)) == expected


async def test_a_selector_changes_only_its_clusters_and_not_what_they_share(world):
    overrides = {"eu": web(IN_EU, values={"a": 1}, patches=add("p", 1))}
    bundle = world.bundle(clusters=CLUSTERS, overrides=overrides)
    assert await world.values(bundle, name="eu") == {"a": 1, "p": 1}
    assert await world.values(bundle, name="us") == {}
    eu, us = [await world.inputs(bundle, name=name) for name in ("eu", "us")]
    assert eu.shared_fingerprint == us.shared_fingerprint
    overrides["eu"] = web(IN_EU, values={"a": 1}, patches=add("p", 2))
    edited = await world.inputs(world.bundle(clusters=CLUSTERS, overrides=overrides), name="eu")
    assert len({eu.fingerprint, us.fingerprint, edited.fingerprint}) == 3
    assert edited.shared_fingerprint != eu.shared_fingerprint


@pytest.mark.parametrize("in_files", [False, True])
async def test_an_override_sets_the_version_and_values_of_any_instance(world, in_files):
    url = world.push("1.0.0")
    world.push("2.0.0")
    world.publish(
        {
            "b.cue": echo.bundle_file("a: 1", url).replace(
                "namespace:", 'module: version: "1.0.0"\nnamespace:'
            )
        }
    )
    own = {"module": {"url": url, "version": "1.0.0"}, "values": {"a": 1}}
    content = {"files": ["b.cue"]} if in_files else {"instance": own}
    bundle = world.bundle(**content, overrides={"prod": web(version="2.x", values={"a": 2})})
    assert (await world.inputs(bundle)).instances[0].artifact.pin.tag == "2.0.0"
    assert await world.values(bundle) == {"a": 2}
    await world.failure(
        world.bundle(**content, overrides={"prod": web(version="3.0.0")}), "override prod"
    )
    misspelt = {"prod": {"instances": {"wbe": {}}}}
    error = await world.failure(
        world.bundle(**content, overrides=misspelt), "override prod: .* wbe"
    )
    assert error.reason is Reason.INVALID_SPEC


async def test_a_new_version_does_not_lift_a_digest(world):
    url = world.push("1.0.0")
    world.push("2.0.0")
    first = await world.inputs(world.bundle({"module": {"url": url, "version": "1.0.0"}}))
    pinned = {
        "module": {"url": url, "version": "1.0.0", "digest": first.revision.partition("@")[2]}
    }
    await world.failure(
        world.bundle(pinned, overrides={"p": web(version="2.0.0")}), "override p: .*digest"
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": {"replicas": "x"}}, "values.replicas from override prod"),
        ({"valuesFrom": [{"kind": "Secret", "name": "s"}]}, r"override prod: valuesFrom\[0\]"),
        ({"patches": [{"patch": "[]"}]}, r"instance web: override prod: patches\[0\]"),
        ({"version": "1.0.0"}, "override prod: version and digest go with"),
    ],
)
async def test_errors_name_the_override(world, change, message):
    await world.failure(world.bundle(overrides={"prod": web(**change)}), message)


@pytest.mark.parametrize(
    ("rule", "change"),
    [
        ("allowedValues: [a]", {"values": {"b": 1}}),
        ("allowedValues: [a]", {"valuesFrom": [{"kind": "ConfigMap", "name": "c"}]}),
        ("allowPatches: false", {"patches": add("p", 1)}),
    ],
)
async def test_policy_covers_overrides(world, rule, change):
    world.policy(rule)
    world.store("ConfigMap", "c", {"values.yaml": "b: 1"})
    world.publish({"b.cue": echo.bundle_file("a: 1", "file://echo")})
    for content in ({}, {"files": ["b.cue"]}):
        bundle = world.bundle(overrides={"prod": web(**change)}, **content)
        assert (await world.failure(bundle, "override prod")).reason is Reason.POLICY_DENIED


async def test_the_api_server_refuses_what_the_model_refuses(world):
    typed = {"valuesFrom": [{"kind": "Secret", "name": "s", "type": "number"}]}
    for override, message in (
        (web(IN_EU, version="1"), "one version"),
        (web(**typed), "targetPath"),
    ):
        with pytest.raises(ValueError, match=message):
            world.bundle(overrides={"a": override})
        manifest = world.bundle().dump()
        manifest["metadata"] = {"name": "shop", "namespace": world.namespace}
        manifest["spec"]["overrides"] = {"a": override}
        with pytest.raises(KubeError, match=message):
            world.sandbox.kube.create(manifest)


async def test_a_typed_value_reaches_the_module_and_stays_secret(world):
    world.store("Secret", "s", {"n": "3\n", "j": '{"a": ["hidden-marker"]}'})
    entries = [
        {
            "kind": "Secret",
            "name": "s",
            "valuesKey": "n",
            "targetPath": "replicas",
            "type": "number",
        },
        {"kind": "Secret", "name": "s", "valuesKey": "n", "targetPath": "text"},
        {"kind": "Secret", "name": "s", "valuesKey": "j", "targetPath": "j", "type": "json"},
        {"kind": "Runtime", "name": "ON", "targetPath": "on", "type": "bool"},
    ]
    bundle = world.bundle({"valuesFrom": entries}, runtime={"vars": {"ON": "true"}})
    expected = {"replicas": 3, "text": "3\n", "j": {"a": ["hidden-marker"]}, "on": True}
    assert await world.values(bundle) == expected
    assert "hidden-marker" in (await world.inputs(bundle)).secrets


async def test_number_that_is_spelt_anew_is_a_new_input(world):
    entry = {
        "kind": "ConfigMap",
        "name": "c",
        "valuesKey": "n",
        "targetPath": "n",
        "type": "number",
    }
    bundle, fingerprints = world.bundle({"valuesFrom": [entry]}), set()
    for text in ("1.1", "1.10", "1.10\n"):
        world.store("ConfigMap", "c", {"n": text})
        fingerprints.add((await world.inputs(bundle)).fingerprint)
    assert len(fingerprints) == 2


@pytest.mark.parametrize(
    ("text", "type_", "expected"),
    [
        (" 3\r\n", "string", " 3\r\n"),
        ("\ufeff9007199254740993\r\n", "number", 9007199254740993),
        ("-0.5", "number", -0.5),
        ("False\n", "bool", False),
        ("null", "json", None),
        ('[1, "2"]', "json", [1, "2"]),
    ],
)
def test_content_is_read_as_its_type(text, type_, expected):
    value = as_type(text, type_, "key")
    assert value == expected and isinstance(value, type(expected))


@pytest.mark.parametrize(
    ("text", "type_"),
    [
        *((text, "number") for text in ("", "1,5", "007", "NaN", "1e999", "true", '"1"', "marker")),
        *((text, "bool") for text in ("yes", "1", "")),
        *((text, "json") for text in ("marker", "{a: marker}", "1], [2", "")),
    ],
)
def test_content_of_another_type_is_refused_without_being_quoted(text, type_):
    with pytest.raises(DocumentError, match=r"^key is not") as caught:
        as_type(text, type_, "key")
    assert "marker" not in str(caught.value)


def test_an_entry_without_a_type_keeps_the_text_that_stored_fingerprints_were_made_from():
    assert "type" not in ValuesFrom(kind="Runtime", name="A", target_path="a").model_dump_json()


@pytest.mark.parametrize(
    ("operator", "values", "matching"),
    [
        ("In", ["eu"], "eu"),
        ("NotIn", ["eu"], "us none"),
        ("Exists", [], "eu us"),
        ("DoesNotExist", [], "none"),
    ],
)
def test_selectors_match_as_in_kubernetes(operator, values, matching):
    expression = {"key": "region", "operator": operator, "values": values}
    selector = LabelSelector.model_validate({"matchExpressions": [expression]})
    clusters = {"eu": {"region": "eu"}, "us": {"region": "us"}, "none": {}}
    assert [
        name for name, labels in clusters.items() if selector.matches(labels)
    ] == matching.split()


async def test_the_origin_revision_is_the_users_commit_and_not_the_module_authors(world):
    theirs = "main@sha1:" + "f" * 40
    module = echo.write(world.folder / "module", echo.FILES)
    annotations = {"org.opencontainers.image.revision": theirs}
    world.sandbox.push_module(module, f"{world.namespace}/echo", "1.0.0", annotations=annotations)
    url = f"oci://{world.sandbox.registry}/{world.namespace}/echo"
    files = {
        "v.yaml": "a: 1",
        "b.cue": echo.bundle_file("", url).replace(
            "namespace:", 'module: version: "1.0.0"\nnamespace:'
        ),
    }
    ours = world.publish(files)["status"]["artifact"]["revision"]
    alone = {"module": {"url": url, "version": "1.0.0"}}
    with_values = alone | {"valuesFrom": [SOURCE | {"path": "v.yaml"}]}
    for bundle, expected in (
        (world.bundle(with_values), ours),
        (world.bundle(files=["b.cue"]), ours),
        (world.bundle(alone), theirs),
        (world.bundle(), ""),
    ):
        assert (await world.inputs(bundle)).origin_revision == expected
