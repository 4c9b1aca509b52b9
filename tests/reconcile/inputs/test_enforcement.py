"""Constraints on values, included sources, and what a denial may say."""

import json
import textwrap
from contextlib import nullcontext
from dataclasses import replace

import pytest

from hack.sandbox.crds import SOURCE_API
from reconcile.errors import TerminalError
from reconcile.revision import Owner, seal
from reconcile.state.format import pack_revision, unpack_revision
from tests.reconcile.inputs import echo
from tests.reconcile.inputs.test_resolver import denied

SECRET = {"kind": "Secret", "name": "s"}
CONSTRAINTS = textwrap.dedent("""\
    import "strings"
    replicas: <=10
    image: repository: =~"^ghcr[.]io/acme/"
    env: [string]: strings.MaxRunes(8)
    ports: [...{number: >1024}]
    """)


def constrain(world, constraints=CONSTRAINTS):
    world.policy(f"constraints: {json.dumps(constraints)}")


@pytest.mark.parametrize(
    ("values", "breach"),
    [
        ({}, None),
        ({"replicas": 10, "image": {"repository": "ghcr.io/acme/web"}, "other": 1.5}, None),
        ({"replicas": 11}, "replicas does not satisfy `replicas: <=10`"),
        ({"image": {"repository": "docker.io/evil"}}, "image.repository does not satisfy"),
        ({"ports": [{"number": 8080}, {"number": 80}]}, r"ports.1.number does not satisfy"),
        ({"env": {"a.b": "x: incomplete value"}}, 'env."a.b" does not satisfy'),
        ({"env": "none"}, "env does not satisfy"),
    ],
)
async def test_constraints_are_unified_with_the_values(world, values, breach):
    constrain(world)
    bundle = world.bundle({"values": values})
    if breach:
        await denied(world, bundle, rf"\(constraints\): {breach}")
    else:
        assert await world.render(bundle)


@pytest.mark.parametrize(
    "changes",
    [
        {"values.cue": "package main\nvalues: replicas: 20\n"},
        {"more.cue": "package main\nvalues: replicas: *20 | int\n"},
        {
            "timoni.cue": echo.FILES["timoni.cue"].replace("config: values", "config: {}"),
            "more.cue": "package main\nvalues: replicas: *20 | int\n",
        },
        {
            "timoni.cue": echo.FILES["timoni.cue"].replace(
                "config: values", "config: values & {replicas: *20 | int}"
            )
        },
    ],
    ids=["values.cue", "schema", "schema of the values alone", "schema of the config alone"],
)
async def test_constraints_hold_for_defaults(world, changes):
    world.publish({f"echo/{name}": text for name, text in changes.items()})
    constrain(world)
    await denied(world, world.bundle(), "replicas does not satisfy")
    assert await world.render(world.bundle({"values": {"replicas": 2}}))


async def test_a_constraint_can_require_a_field_and_forbids_expressions(world):
    constrain(world, "owner!: string")
    await denied(world, world.bundle(), "owner is required by")
    module = world.bundle().spec.instances[0].module.dump() | {"expressions": ["[]"]}
    await denied(world, world.bundle({"module": module}), "allowExpressions")


async def test_constraints_leave_the_fingerprint_alone(world):
    before = await world.inputs(world.bundle())
    constrain(world)
    assert (await world.inputs(world.bundle())).fingerprint == before.fingerprint


@pytest.mark.parametrize(
    "rule", ["allowedValues: [replicas]", 'constraints: "image: [_]: =~\\"^1\\""']
)
@pytest.mark.parametrize("text", ["image: {abc123}", "image: {abc123: sesame-street}"])
async def test_a_denial_names_no_value_and_no_key_that_only_the_secret_has(world, rule, text):
    world.store("Secret", "s", {"values.yaml": text})
    world.policy(rule)
    error = await world.failure(world.bundle({"valuesFrom": [SECRET]}), r"image\.\*\*\*")
    assert "abc123" not in error.message and "sesame" not in error.message


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("values.yaml", "replicas: {abc123}"),
        ("values.yaml", "image: {tag: {abc123}}\nreplicas: x"),
        ("values.cue", "values: replicas: abc123: 1"),
    ],
)
async def test_a_failed_render_names_no_key_that_only_the_secret_has(world, key, text):
    world.store("Secret", "s", {key: text})
    error = await world.failure(world.bundle({"valuesFrom": [SECRET]}), "replicas")
    assert "abc123" not in error.message


async def test_a_denial_names_no_key_of_a_secret_that_is_read_as_json(world):
    world.store("Secret", "s", {"j": '{"abc123": "alice"}'})
    world.policy("allowedValues: [replicas]")
    entry = SECRET | {"valuesKey": "j", "targetPath": "image", "type": "json"}
    error = await world.failure(world.bundle({"valuesFrom": [entry]}), r"image\.\*\*\*")
    assert "abc123" not in error.message


async def test_keys_that_only_the_secret_has_are_among_the_secrets(world):
    world.store("Secret", "s", {"values.yaml": "replicas: 2\nimage: {abc123}"})
    rendered = await world.render(world.bundle({"valuesFrom": [SECRET]}))
    assert rendered.secrets == {"2", "abc123"}


async def test_policy_follows_what_a_repository_includes(world, monkeypatch):
    kube, namespace = world.sandbox.kube, world.namespace
    inner = world.sandbox.publish("GitRepository", namespace, "inner", {"a": "b"})
    elsewhere = {"spec": {"url": "https://git.invalid/elsewhere"}}
    inner = inner | elsewhere
    top = kube.get(SOURCE_API, "GitRepository", namespace, "fleet")
    top["spec"]["include"] = [{"repository": {"name": "inner"}}]
    top["status"]["includedArtifacts"] = [dict(inner["status"]["artifact"])]

    async def get(ref):
        """The sandbox's source-controller knows no includes."""
        return {"fleet": top, "inner": inner}[ref.name]

    monkeypatch.setattr(world.client, "get", get)
    urls = [source["spec"]["url"] for source in (top, inner)]
    world.policy(f"allowedSources: {urls[:1]}")
    await denied(world, world.bundle(), f"{urls[1]} is not allowed")
    world.policy(f"allowedSources: {urls}")
    assert await world.values(world.bundle()) == {}
    with monkeypatch.context() as lowered:
        lowered.setattr("reconcile.inputs.references._MAX_INCLUDED", 0)
        await world.failure(world.bundle(), "limit of 0 sources")
    top["status"]["includedArtifacts"][0]["digest"] = "sha256:" + "0" * 64
    await world.failure(world.bundle(), "holds an earlier artifact of GitRepository")


@pytest.mark.parametrize("has_provenance", [True, False], ids=["stored today", "stored earlier"])
async def test_a_stored_revision_is_held_against_the_policy(world, has_provenance):
    rendered = await world.render(world.bundle({"values": {"replicas": 11}}))
    revision = unpack_revision(pack_revision(seal(rendered, Owner(world.namespace, "shop"))))
    if not has_provenance:
        revision = replace(revision, instances=(replace(revision.instances[0], provenance=None),))
    rules = {
        "allowedSources: [https://git.invalid]": False,
        "allowedSources: [https://git.example]": True,
        "constraints: 'replicas: <=10'": True,
        "allowedValues: [image]": has_provenance,
        "requireSignature: true": has_provenance,
    }
    for rule, is_denied in rules.items():
        world.policy(rule)
        with pytest.raises(TerminalError, match="denied") if is_denied else nullcontext():
            await world.resolver.check_stored(world.namespace, revision, ["web"])
