"""One namespace with a Bundle and its inputs, as its user sees and edits them."""

import json
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from random import Random

from hack.sandbox import Object, Sandbox
from hack.storm import encryption, parts
from hack.storm.oracle.history import GROUP
from hack.storm.oracle.model import AGE, AGE_KEY, GOOD, MOOD, RANGE, SECRET_MARKER, VERSIONS, key_of
from hack.storm.parts import Parts, manifest
from hack.storm.promotion import git_revision, record_files

BUNDLE = f"{GROUP}/v1alpha1", "Bundle"
REPOSITORY = "storm"
# Far beyond any round, so that a lost wake-up is never made up for by a timer.
LONG = "1h"
_NOTE_SOURCE = {"kind": "GitRepository", "name": "note"}
_BUNDLE_FILE = """bundle: {
	apiVersion: "v1alpha1"
	name:       "storm"
	instances: main: {
		module: %s
		namespace: string @timoni(runtime:string:HOME)
		values: {
			gate:   *"" | string @timoni(runtime:string:GATE)
			inline: "%s/\\(gate)"
		}
	}
}
"""


@dataclass
class Tenant:
    sandbox: Sandbox
    namespace: str
    rng: Random
    # The families of parts that this tenant draws from.
    palette: list[str]
    move_weights: dict[str, float]
    field_weights: dict[str, float]
    prometheus: str = ""
    # The module's digest for each version.
    digests: dict[str, str] = field(default_factory=dict)
    name: str = "app"
    spec: Object = field(default_factory=dict)
    families: dict[str, Parts] = field(default_factory=dict)
    # The family that was touched last. Races come from edits to one thing, so moves favour it.
    focus: str = "one"
    # With the name of a key after it, the note's file also holds a password, encrypted.
    note: str = "0"
    age_key: str = "old"
    password: str = "0"
    version: str = VERSIONS[0]
    # What the source of promotion.from holds, in the words of `record_files`.
    record: str = VERSIONS[1]
    # All values that were written, as the families that made them.
    editions: list[dict[str, Parts]] = field(default_factory=list)

    @property
    def home(self) -> str:
        """The namespace of its instances."""
        return str(self.spec.get("targetNamespace") or self.namespace)

    def pick(self, families: Iterable[str]) -> str:
        """One of these families, which becomes the focus."""
        names = sorted(families)
        if names and (self.rng.random() < 0.35 or self.focus not in names):
            self.focus = self.rng.choice(names)
        return self.focus

    def move_in(self) -> None:
        """Create the namespace and the inputs, but no Bundle yet."""
        self.sandbox.kube.create(manifest("v1", "Namespace", self.namespace))
        self.put(manifest("v1", "ServiceAccount", "default"))
        self.set_gate(True)
        self.set_mood(GOOD)
        self.write_inputs()

    def write_inputs(self) -> None:
        self.write_values()
        self.write_password()
        self.write_age_key()
        self.write_note()
        self.write_module()
        self.write_record(self.record.partition("/")[0] if "." in self.record else VERSIONS[0])

    def write_values(self, edition: int | None = None) -> None:
        """As a new edition, or exactly as an earlier one."""
        if edition is None:
            edition = len(self.editions)
            self.editions.append(deepcopy(self.families))
        self.families = deepcopy(self.editions[edition])
        listed = {name: part for family in self.families.values() for name, part in family.items()}
        values = {"edition": str(edition), "parts": listed | parts.seal() if listed else {}}
        self.write_text(json.dumps(values))

    def write_text(self, values: str) -> None:
        self.put(manifest("v1", "ConfigMap", "values", data={"values.yaml": values}))

    def write_password(self) -> None:
        data = {"password": SECRET_MARKER + self.password}
        self.put(manifest("v1", "Secret", "password", stringData=data))

    def write_age_key(self) -> None:
        data = {"storm.agekey": str(encryption.KEYS[self.age_key])}
        self.put(
            manifest("v1", "Secret", AGE, {"labels": {AGE_KEY: self.age_key}}, stringData=data)
        )

    def write_note(self) -> None:
        """The same commit has a bundle file for each version of the module."""
        files = {"note.json": json.dumps({"note": self.note})}
        if key := key_of(self.note):
            values = {"note": self.note, "password": SECRET_MARKER + self.note}
            files["note.json"] = encryption.with_encrypted_password(values, key)
        for version in (VERSIONS[0], RANGE):
            module = {"url": f"oci://{self.sandbox.registry}/{REPOSITORY}", "version": version}
            files[f"{version}.cue"] = _BUNDLE_FILE % (json.dumps(module), self.note)
        self.sandbox.publish(
            "GitRepository", self.namespace, "note", files, git_revision(self.note)
        )

    def write_module(self) -> None:
        self.sandbox.oci_repository(self.namespace, "module", REPOSITORY, tag=self.version)

    def write_record(self, name: str) -> None:
        self.record = name
        files = record_files(name, f"oci://{self.sandbox.registry}/{REPOSITORY}", self.digests)
        self.sandbox.publish("GitRepository", self.namespace, "record", files, git_revision(name))

    def set_gate(self, is_open: bool) -> None:
        self.put(manifest("v1", "ConfigMap", "gate", data={"open": "yes" if is_open else "no"}))

    def set_mood(self, mood: str) -> None:
        self.put(manifest("v1", "ConfigMap", MOOD, data={"mood": mood}))

    def write_bundle(self) -> None:
        """Create the Bundle or replace its spec."""
        spec = {"interval": LONG, "timeout": LONG, "retryInterval": "2s", "instances": [instance()]}
        spec |= self.spec
        if self.spec.get("files"):
            spec |= self._around_bundle_file()
        self.put(
            manifest(*BUNDLE, self.name, spec={k: v for k, v in spec.items() if v is not None})
        )

    def _around_bundle_file(self) -> Object:
        """These give the file's instance the same namespace and inputs as a listed one."""
        inputs = {"inputs": {"instances": {"main": {"valuesFrom": instance()["valuesFrom"]}}}}
        return {
            "instances": None,
            "sourceRef": _NOTE_SOURCE,
            "overrides": inputs | (self.spec.get("overrides") or {}),
            "runtime": (self.spec.get("runtime") or {}) | {"vars": {"HOME": self.home}},
        }

    def bundle(self) -> Object:
        """Empty if it does not exist."""
        return self.sandbox.kube.get(*BUNDLE, self.namespace, self.name) or {}

    def patch_bundle(self, metadata: Object) -> None:
        self.sandbox.kube.patch(*BUNDLE, self.namespace, self.name, {"metadata": metadata})

    def annotate(self, name: str, value: str | None) -> None:
        self.patch_bundle({"annotations": {name: value}})

    def put(self, obj: Object) -> Object:
        return self.sandbox.kube.apply(
            obj | {"metadata": {"namespace": self.namespace} | obj["metadata"]}
        )

    def twin(self, namespace: str) -> "Tenant":
        """A tenant with the same inputs and spec, and no past."""

        def moved(value: object) -> Object:
            found: Object = json.loads(json.dumps(value).replace(self.namespace, namespace))
            return found

        # Writing the newest edition again gives it the same number.
        editions: list[dict[str, Parts]] = [{} for _ in self.editions[1:]]
        spec, families = moved(self.spec), moved(self.families)
        return replace(self, namespace=namespace, spec=spec, families=families, editions=editions)


def instance(**fields: object) -> Object:
    values_from = [
        {"kind": "ConfigMap", "name": "values"},
        {"kind": "Secret", "name": "password", "valuesKey": "password", "targetPath": "password"},
        _NOTE_SOURCE | {"path": "note.json"},
    ]
    module = {"sourceRef": {"kind": "OCIRepository", "name": "module"}}
    whole = {"name": "main", "module": module, "valuesFrom": values_from} | fields
    return {name: value for name, value in whole.items() if value is not None}
