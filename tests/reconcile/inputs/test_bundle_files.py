from api.v1alpha1.names import Reason
from tests.reconcile.inputs.echo import bundle_file

CLUSTER = """
name: *"none" | string @timoni(runtime:string:TIMONI_CLUSTER_NAME)
group: *"none" | string @timoni(runtime:string:TIMONI_CLUSTER_GROUP)
"""


async def test_files_unify_and_name_modules_of_the_registry_and_of_the_artifact(world):
    url = world.push("1.2.0")
    second = (
        f"bundle:\n  instances:\n    db:\n      module: {{url: '{url}'}}\n      namespace: data\n"
    )
    third = '{"bundle": {"instances": {"web": {"values": {"b": 1.10}}}}}'
    world.publish({"b/a.cue": bundle_file("z: 'raw', a: 1"), "b.yaml": second, "c.json": third})
    rendered = await world.render(world.bundle(files=["b/a.cue", "b.yaml", "c.json"]))
    found = {instance.name: instance for instance in rendered.instances}
    assert rendered.bundle_name == "shop"
    assert (found["db"].namespace, found["db"].module.version, found["db"].module.repository) == (
        "data",
        "1.2.0",
        url,
    )
    [web] = found["web"].objects()
    assert web["spec"]["z"] == "raw"
    assert web["text"].index('"z":"cmF3"') < web["text"].index('"a":1')
    assert '"b":1.10' in web["text"]


async def test_bundle_files_import_packages_of_their_cue_module(world):
    files = {
        "cue.mod/module.cue": 'module: "example.com/fleet"\n',
        "b/a.cue": 'import "example.com/fleet/lib"\n' + bundle_file("size: lib.size"),
    }
    for size in (1, 2):
        world.publish(files | {"lib/lib.cue": f"package lib\nsize: {size}"})
        assert await world.values(world.bundle(files=["b/a.cue"])) == {"size": size}


async def test_a_faulty_bundle_file_is_reported_with_its_cause(world):
    cases = {
        "up.cue": (bundle_file(url="file://../../echo"), "leads out of GitRepository"),
        "root.cue": (bundle_file(url="file:///etc"), "leads out of GitRepository"),
        "gone.cue": (bundle_file(url="file://gone"), "has no module folder b/gone"),
        "unset.cue": (bundle_file("a: string @timoni(runtime:string:HOST)"), "not set: HOST"),
        "name.cue": (bundle_file().replace("web:", "Web:"), "lowercase"),
        "syntax.cue": (bundle_file("a: ]"), "b/syntax.cue: line 8"),
        "empty.yaml": ("", "not a Timoni bundle"),
        "typo.yaml": (
            "bundle:\n\n  instance: {}\n",
            r"(?s)did you mean 'instances'.*b/typo.yaml:3",
        ),
        "twice.yaml": ("bundle: {}\nbundle: {}\n", "line 2: duplicate key"),
        "notes.txt": ("", "must end in .cue"),
    }
    world.publish({f"b/{name}": text for name, (text, _) in cases.items()})
    for name, (_, expected) in cases.items():
        await world.failure(world.bundle(files=[f"b/{name}"]), expected)
    await world.failure(world.bundle(files=["absent.cue"]), "has no file absent.cue")


async def test_queries_override_vars_and_later_queries_earlier_ones(world):
    world.store("ConfigMap", "c", {"a.b": "file", "on": "true"})
    world.store("Secret", "s", {"password": "marker-password"})
    config = f"k8s:v1:ConfigMap:{world.namespace}:c"
    runtime_file = f"""runtime: {{
        apiVersion: "v1alpha1", name: "r"
        values: [
            {{query: "{config}", for: {{B: #"obj.data."a.b""#, C: #""file""#,
                N: "len(obj.data)"}}}},
            {{query: "{config}-gone", for: A: "obj.data.a", optional: true}},
        ]
    }}"""
    fields = [f"{name}: string @timoni(runtime:string:{name})" for name in "ABCP"]
    fields += ["N: int @timoni(runtime:number:N)", "T: bool @timoni(runtime:bool:T)"]
    world.publish({"b/a.cue": bundle_file("\n".join(fields)), "r.cue": runtime_file})
    queries = [
        {"query": config, "for": {"C": '"inline"', "T": "obj.data.on"}},
        {"query": f"k8s:v1:Secret:{world.namespace}:s", "for": {"P": "obj.data.password"}},
    ]
    runtime = {"files": ["r.cue"], "vars": dict.fromkeys("ABC", "var"), "values": queries}
    bundle = world.bundle(files=["b/a.cue"], runtime=runtime)
    assert await world.values(bundle) == {
        "A": "var",
        "B": "file",
        "C": "inline",
        "P": "marker-password",
        "N": 2,
        "T": True,
    }
    assert (await world.render(bundle)).secrets == {"marker-password"}


async def test_a_query_that_gives_no_value_fails_and_quotes_no_secret(world):
    world.store("Secret", "s", {"a": "hunter2-marker"})
    conflict = 'bundle: instances: web: values: a: "other"'
    fields = '_a: string @timoni(runtime:string:A)\na: strings.TrimSuffix(_a, "-marker")'
    world.publish({"b/a.cue": 'import "strings"\n' + bundle_file(fields, more=conflict)})
    for name, expression, optional, expected in [
        ("gone", "obj.data.a", False, "gone, queried for the runtime variables A, does not exist"),
        ("s", "obj.data.b", True, "A .*a field is missing"),
        ("s", "obj.data", True, "one string, number or boolean"),
        ("s", "obj.data.a & 1", True, "cannot be evaluated"),
        ("s", "obj.data.a", True, "conflicting values"),
    ]:
        query = {"query": f"k8s:v1:Secret:{world.namespace}:{name}", "for": {"A": expression}}
        runtime = {"values": [query | {"optional": optional}]}
        error = await world.failure(world.bundle(files=["b/a.cue"], runtime=runtime), expected)
        assert "hunter2" not in error.message and "aHVudGVy" not in error.message


async def test_a_query_has_only_the_bundles_rights_even_when_its_result_is_cached(world):
    world.store("ConfigMap", "c", {"a": "b"})
    query = {
        "query": f"k8s:v1:ConfigMap:{world.namespace}:c",
        "for": {"A": "obj.data.a"},
        "optional": True,
    }
    entry = {"kind": "Runtime", "name": "A", "targetPath": "a"}
    bundle = world.bundle({"valuesFrom": [entry]}, runtime={"values": [query]})
    assert await world.values(bundle) == {"a": "b"}
    tenant = world.client.impersonating(f"system:serviceaccount:{world.namespace}:default")
    error = await world.failure(bundle, "forbidden", reader=tenant)
    assert error.reason is Reason.ACCESS_DENIED


async def test_cluster_variables_come_from_the_target_and_the_runtime_file(world):
    clusters = 'runtime: clusters: {"eu-1": group: "staging", "us-1": group: "prod"}'
    world.publish({"b/a.cue": bundle_file(CLUSTER), "r.cue": clusters})
    plain = world.bundle(files=["b/a.cue"])
    assert await world.values(plain) == {"name": "none", "group": "none"}
    assert await world.values(plain, name="x", group="y") == {"name": "x", "group": "y"}
    declared = world.bundle(files=["b/a.cue"], runtime={"files": ["r.cue"]})
    assert await world.values(declared, name="us-1") == {"name": "us-1", "group": "prod"}
    await world.failure(declared, "cluster x is not among them", name="x")
    await world.failure(declared, "set spec.clusters")
    runtime = {"files": ["r.cue"], "vars": {"TIMONI_CLUSTER_NAME": "EU-1"}}
    chosen = world.bundle(files=["b/a.cue"], runtime=runtime)
    assert await world.values(chosen) == {"name": "eu-1", "group": "staging"}
