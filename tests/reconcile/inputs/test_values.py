import base64

import pyrage
import pytest

from api.v1alpha1.names import Reason
from hack.storm.encryption import encrypted
from reconcile.errors import RetryableError
from reconcile.inputs.files import File
from reconcile.inputs.values import file_values
from ssa.objects import Ref
from tests.reconcile.inputs import echo


def sources(*entries: dict, **more) -> dict:
    return {"valuesFrom": list(entries), **more}


def secret(**more) -> dict:
    return {"kind": "Secret", "name": "s", **more}


def file(path: str, **more) -> dict:
    return {"kind": "GitRepository", "name": "fleet", "path": path, **more}


async def test_layers_of_every_format_merge_in_order_with_inline_values_last(world):
    world.publish(
        {"prod.json": '{"values": {"c": 3, "d": 3}}', "empty.cue": "// none\npackage main\n"}
    )
    world.store("Secret", "s", {"values.cue": "values: {a: 1, b: 1}", "values.yaml": "unused: 1"})
    windows = base64.b64encode("---\r\nb: 2\r\n---\r\nc: 2\r\n".encode("utf-16")).decode()
    world.store("ConfigMap", "c", {"empty": ""}, binaryData={"values.yaml": windows})
    config = {"kind": "ConfigMap", "name": "c"}
    entries = [
        secret(),
        config,
        config | {"valuesKey": "empty"},
        file("prod.json"),
        file("empty.cue"),
    ]
    bundle = world.bundle(sources(*entries, values={"d": 4}))
    assert await world.values(bundle) == {"a": 1, "b": 2, "c": 3, "d": 4}


async def test_target_path_sets_the_text_verbatim(world):
    texts = [
        "yes",
        "no",
        "00417",
        "on",
        "0755",
        "1:30",
        "1.10",
        "1e3",
        "2024-01-01",
        "",
        'a\r\n"\\(b) \U0001f680\n',
    ]
    world.store("Secret", "s", {f"k{i}": text for i, text in enumerate(texts)})
    entries = [secret(valuesKey=f"k{i}", targetPath=rf"env.a\.io/{i}") for i in range(len(texts))]
    values = await world.values(world.bundle(sources(*entries)))
    assert values == {"env": {f"a.io/{i}": text for i, text in enumerate(texts)}}


async def test_what_is_missing_fails_unless_it_is_optional(world):
    world.store("Secret", "s", {"password": "x"})
    missing = [
        (secret(name="gone"), "Secret/.*/gone does not exist"),
        (secret(), "no key values.cue or values.yaml"),
        (secret(valuesKey="pasword", targetPath="a"), "no key pasword; did you mean 'password'"),
        (file("gone.yaml"), "has no file gone.yaml"),
        (file("a.yaml", name="gone"), "gone"),
        ({"kind": "ImagePolicy", "name": "gone", "targetPath": "a"}, "does not exist"),
        ({"kind": "Runtime", "name": "GONE", "targetPath": "a"}, "GONE is not set"),
    ]
    for entry, expected in missing:
        error = await world.failure(world.bundle(sources(entry)), expected)
        assert isinstance(error, RetryableError)
    optional = sources(*(entry | {"optional": True} for entry, _ in missing))
    assert await world.values(world.bundle(optional)) == {}


async def test_optional_forgives_nothing_but_absence_and_errors_quote_no_secret(world):
    data = {
        "a.yaml": "x: [hunter2",
        "b.yaml": "hunter2",
        "c.cue": 'values: x: "hunter2',
        "d.cue": "values: x: hunter2",
        "e.yaml": "replicas: hunter2",
        "f.cue": 'values: replicas: "hun" + "ter2"',
        "binary": b"\xffhunter2",
    }
    world.store("Secret", "s", data)
    for entry, expected in [
        (secret(valuesKey="a.yaml"), "key a.yaml: line"),
        (secret(valuesKey="b.yaml"), "must be a mapping"),
        (secret(valuesKey="c.cue"), "line 1: a string is not closed"),
        (secret(valuesKey="d.cue"), "key d.cue"),
        (secret(valuesKey="e.yaml"), "instance web: .*replicas"),
        (secret(valuesKey="f.cue"), "replicas"),
        (secret(valuesKey="binary", targetPath="a"), "not UTF-8"),
        (secret(valuesKey="b.yaml", targetPath="a[0]"), "list index"),
        (file("../x.yaml"), "leads out of"),
        (file("/etc/hosts"), "leads out of"),
        (file("echo"), "is not a file"),
    ]:
        error = await world.failure(world.bundle(sources(entry | {"optional": True})), expected)
        assert "hunter2" not in error.message


async def test_an_image_policy_gives_each_part_of_its_latest_image(world, kube):
    api, digest = "image.toolkit.fluxcd.io/v1", "sha256:" + "a" * 64
    spec = {"imageRepositoryRef": {"name": "r"}, "policy": {"semver": {"range": "1.x"}}}
    metadata = {"name": "p", "namespace": world.namespace}
    kube.apply({"apiVersion": api, "kind": "ImagePolicy", "metadata": metadata, "spec": spec})
    fields = ("name", "tag", "digest", "ref")
    entries = (
        {"kind": "ImagePolicy", "name": "p", "field": f, "targetPath": f, "optional": True}
        for f in fields
    )
    bundle = world.bundle(sources(*entries))

    def select(**latest) -> None:
        patch = {"status": {"latestRef": latest}}
        kube.patch(api, "ImagePolicy", world.namespace, "p", patch, subresource="status")

    await world.failure(bundle, "has not selected an image yet")
    select(name="r.io/app", tag="1.10")
    await world.failure(bundle, "digestReflectionPolicy")
    select(name="r.io/app", tag="1.10", digest=digest)
    expected = ("r.io/app", "1.10", digest, f"r.io/app:1.10@{digest}")
    assert await world.values(bundle) == dict(zip(fields, expected, strict=True))


async def test_a_large_secret_is_read_and_left_untouched(world):
    world.store("Secret", "s", {"values.yaml": "blob: " + "x" * 300_000})
    ref = Ref.to("v1", "Secret", world.namespace, "s")
    before = await world.client.get(ref)
    assert await world.values(world.bundle(sources(secret()))) == {"blob": "x" * 300_000}
    assert await world.client.get(ref) == before


async def test_encrypted_files_open_only_with_the_bundles_own_key(world):
    identity = pyrage.x25519.Identity.generate()
    in_bundle = '{"bundle": {"instances": {"web": {"values": {"key": "third-marker"}}}}}'
    files = {
        "v.yaml": encrypted("password: first-marker\n", identity),
        "token.txt": encrypted("second-marker", identity, "token.txt"),
        "b/s.json": encrypted(in_bundle, identity, "s.json"),
    }
    world.publish(files | {"b/b.cue": echo.bundle_file()})
    world.store("Secret", "age", {"a.agekey": str(identity)})
    world.store("Secret", "other", {"a.agekey": str(pyrage.x25519.Identity.generate())})
    right, wrong = ({"provider": "sops", "secretRef": {"name": name}} for name in ("age", "other"))
    instance = sources(file("v.yaml"), file("token.txt", targetPath="token"))

    bundle = world.bundle(instance, decryption=right)
    assert await world.values(bundle) == {"password": "first-marker", "token": "second-marker"}
    assert {"first-marker", "second-marker"} <= (await world.render(bundle)).secrets
    from_files = world.bundle(files=["b/b.cue", "b/s.json"], decryption=right)
    assert await world.values(from_files) == {"key": "third-marker"}
    assert "third-marker" in (await world.render(from_files)).secrets
    await world.failure(world.bundle(instance), "set spec.decryption")
    verbatim = sources(file("token.txt", targetPath="token"))
    await world.failure(world.bundle(verbatim), "set spec.decryption")
    await world.failure(world.bundle(instance, decryption=wrong), "v.yaml")
    await world.failure(world.bundle(files=["b/b.cue", "b/s.json"], decryption=wrong), "s.json")


async def test_no_reference_leaves_the_namespace_when_that_is_disabled(world):
    world.configure(no_cross_namespace_refs=True)
    foreign = {"kind": "GitRepository", "name": "fleet", "namespace": "other"}
    query = {"query": "k8s:v1:Secret:other:s", "for": {"A": "obj.data.a"}, "optional": True}
    image = {"kind": "ImagePolicy", "name": "p", "namespace": "other", "targetPath": "a"}
    for bundle in [
        world.bundle({"module": {"sourceRef": foreign}}),
        world.bundle(sources(foreign | {"path": "a.yaml", "optional": True})),
        world.bundle(sources(image)),
        world.bundle(files=["a.cue"], sourceRef=foreign),
        world.bundle(runtime={"files": ["a.cue"]}, sourceRef=foreign),
        world.bundle(runtime={"values": [query]}),
    ]:
        assert (await world.failure(bundle, "in namespace other")).reason is Reason.ACCESS_DENIED
    own = foreign | {"namespace": world.namespace}
    assert await world.values(world.bundle({"module": {"sourceRef": own, "path": "echo"}})) == {}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("values:", {}),
        ("values: [1]", {"values": [1]}),
        ("base: {small: &small {cpu: 1}}\nvalues: {a: *small}", {"a": {"cpu": 1}}),
        ('{"$schema": "s.json", "values": {"a": 1}}', {"a": 1}),
        ("chart: x\nvalues: {a: 1}", {"chart": "x", "values": {"a": 1}}),
        ("a: &a 1\nb: *a", {"a": 1, "b": 1}),
    ],
)
def test_values_is_a_wrapper_unless_it_stands_beside_other_values(text, expected):
    [found] = file_values(File("v.yaml", text.encode(), ""))
    assert found.layer.content == expected
