"""Turns `values` and `valuesFrom` into layers of values."""

import base64
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from api.v1alpha1 import Instance, InstanceOverride, ValuesFrom
from api.v1alpha1.instance import ValueType
from api.v1alpha1.names import Reason
from reconcile.cue.lexer import CueSyntaxError, secret_literals, tokenize
from reconcile.errors import RetryableError, TerminalError, error_context
from reconcile.inputs.cache import ContentCache
from reconcile.inputs.errors import MissingObjectError, UnsetValuesVariableError
from reconcile.inputs.files import DATA_SUFFIXES, File, looks_encrypted, read_data, read_file
from reconcile.inputs.model import PinnedFiles, Values, digest
from reconcile.inputs.overrides import Applied
from reconcile.inputs.record import Image, RecordedImage
from reconcile.inputs.references import BundleReferences
from reconcile.inputs.runtime import Variables
from reconcile.inputs.typed import as_type
from reconcile.permits import in_turn
from reconcile.size import for_values
from reconcile.text.documents import Document, DocumentError, decode_text, suggestion, with_floats
from reconcile.text.masking import leaves
from reconcile.text.value_path import parse_path
from reconcile.timoni.values import ValuesLayer
from ssa.footprint import size_of
from ssa.objects import Object, Ref

DEFAULT_KEYS = ("values.cue", "values.yaml")
# Keys that start like this, such as $schema, are meant for editors or as notes.
_NOTE_PREFIXES = ("$", "_", ".", "x-")
# Each is merged with all that came before it.
_MAX_LAYERS = 1000
INLINE = "the Bundle's values"
IMAGE_API = "image.toolkit.fluxcd.io/v1"


class _AbsentError(Exception):
    """What an entry names does not exist: the only failure that `optional` forgives."""

    def __init__(self, message: str, if_required: type[RetryableError] = RetryableError) -> None:
        super().__init__(message)
        self.if_required = if_required


class ValuesReader:
    """Resolves the values of a Bundle's instances for one cluster."""

    def __init__(
        self, references: BundleReferences, cache: ContentCache, variables: Variables
    ) -> None:
        self._references = references
        self._cache = cache
        self._variables = variables
        self._budget = for_values()
        self.sources: dict[Ref, PinnedFiles] = {}

    async def read(self, instance: Instance) -> tuple[Values, ...]:
        return await self._layers(instance, instance.name, f"instance {instance.name}")

    async def read_override(self, instance: str, override: Applied) -> tuple[Values, ...]:
        def named(values: Values) -> Values:
            own = values.layer.origin
            origin = str(override) if own == INLINE else f"{own} in {override}"
            per_cluster = values.per_cluster or override.per_cluster
            return replace(
                values, layer=replace(values.layer, origin=origin), per_cluster=per_cluster
            )

        layers = await self._layers(override.change, instance, f"instance {instance}: {override}")
        return tuple(map(named, layers))

    async def _layers(
        self, instance: Instance | InstanceOverride, name: str, where: str
    ) -> tuple[Values, ...]:
        found: list[Values] = []
        for index, entry in enumerate(instance.values_from):
            subject = f"{where}: valuesFrom[{index}]"
            try:
                path = parse_path(entry.target_path) if entry.target_path else None
            except ValueError as exc:
                raise TerminalError(Reason.INVALID_SPEC, f"{subject}: targetPath {exc}") from None
            try:
                layers = await self._entry(name, entry, path)
                if len(found) + len(layers) > _MAX_LAYERS:
                    raise DocumentError(f"over the limit of {_MAX_LAYERS} documents of values")
                with error_context(subject):
                    self._budget.spend(self._budget.measure([v.layer.content for v in layers]))
                found += layers
            except _AbsentError as exc:
                if not entry.optional:
                    raise exc.if_required(Reason.BUILD_FAILED, f"{subject}: {exc}") from None
            except DocumentError as exc:
                raise TerminalError(Reason.BUILD_FAILED, f"{subject}: {exc}") from None
        if instance.values:
            # Modules hash their values into checksums, so key order matters. The API server sorts
            # keys, and the command must render the same.
            values = _sorted(instance.values)
            found.append(Values(ValuesLayer(INLINE, values), digest(values)))
        return tuple(found)

    async def _entry(
        self, instance: str, entry: ValuesFrom, path: tuple[str, ...] | None
    ) -> Sequence[Values]:
        if entry.kind == "Runtime":
            assert path
            return [self._variable(entry.name, path, entry.type)]
        if entry.kind == "ImagePolicy":
            assert path
            return [await self._image(instance, entry, path)]
        secret = entry.kind == "Secret"
        file = await (self._source_file(entry) if entry.path else self._key(entry))
        identities = await self._references.identities() if file.may_be_encrypted else None

        async def make() -> tuple[Sequence[Values], int]:
            if path:
                args = file, path, entry.type, identities, secret
                found = [await in_turn(_single_value, *args)]
            else:
                found = await in_turn(file_values, file, identities, secret=secret)
            return found, size_of([v.layer.content for v in found]).memory + 500 * len(found)

        key = digest("values", file.name, file.digest, path, entry.type, identities, secret)
        return await self._cache.get(key, make)

    def _variable(self, name: str, path: tuple[str, ...], type_: ValueType | None) -> Values:
        variables = self._variables
        if name not in variables.values:
            raise _AbsentError(
                f"the runtime variable {name} is not set; set it in spec.runtime"
                + suggestion(name, variables.values),
                UnsetValuesVariableError,
            )
        text = variables.values[name]
        secret = text in variables.secrets
        per_cluster = name in variables.per_cluster
        return _at(path, text, type_, f"runtime variable {name}", secret, per_cluster)

    async def _image(self, instance: str, entry: ValuesFrom, path: tuple[str, ...]) -> Values:
        assert entry.target_path
        if (promoted := await self._references.promoted()) is None:
            namespace = self._references.namespace(entry.namespace, f"ImagePolicy {entry.name}")
            ref = Ref.to(IMAGE_API, "ImagePolicy", namespace, entry.name)
            latest = await self._latest_image(ref)
            chosen = RecordedImage(policy=entry.name, target_path=entry.target_path, image=latest)
            return _image_values(entry, path, chosen, str(ref))
        if (recorded := promoted.image(instance, entry)) is None:
            raise _AbsentError(f"{promoted} has no image for {entry.target_path}")
        return _image_values(entry, path, recorded, f"ImagePolicy {entry.name} of {promoted}")

    async def _latest_image(self, ref: Ref) -> Image:
        latest = ((await self._get(ref)).get("status") or {}).get("latestRef") or {}
        if not (latest.get("name") and latest.get("tag")):
            # Even if the entry is optional: the module's default would roll out another image.
            message = f"{ref} has not selected an image yet; see its status"
            raise RetryableError(Reason.BUILD_FAILED, message)
        pinned = str(latest.get("digest") or "")
        return Image(name=str(latest["name"]), tag=str(latest["tag"]), digest=pinned or None)

    async def _key(self, entry: ValuesFrom) -> File:
        ref = Ref.to("v1", entry.kind, self._references.bundle.namespace, entry.name)
        obj = await self._get(ref)
        text: dict[str, str] = {} if entry.kind == "Secret" else obj.get("data") or {}
        encoded = obj.get("data" if entry.kind == "Secret" else "binaryData") or {}
        wanted = (entry.values_key,) if entry.values_key else DEFAULT_KEYS
        key = next((key for key in wanted if key in text or key in encoded), None)
        if key is None:
            hint = suggestion(wanted[-1], [*text, *encoded])
            raise _AbsentError(f"{ref} has no key {' or '.join(wanted)}{hint}")
        data = text[key].encode() if key in text else base64.b64decode(encoded[key] or "")
        return File(f"{ref} key {key}", data, digest(data), is_key=True)

    async def _source_file(self, entry: ValuesFrom) -> File:
        assert entry.path
        ref = self._references.source_ref(entry.kind, entry.namespace, entry.name)
        if entry.optional and not await self._references.source_exists(ref):
            raise _AbsentError(f"{ref} does not exist")
        artifact = self.sources[ref] = await self._references.files(ref)
        if (file := await read_file(self._cache, artifact, entry.path)) is None:
            raise _AbsentError(f"{ref} has no file {entry.path} at {artifact.pin.revision}")
        return file

    async def _get(self, ref: Ref) -> Object:
        if (obj := await self._references.reader.get(ref)) is None:
            message = f"{ref} does not exist; create it, or mark the entry optional"
            raise _AbsentError(message, MissingObjectError)
        return obj


def _image_values(
    entry: ValuesFrom, path: tuple[str, ...], chosen: RecordedImage, origin: str
) -> Values:
    if (image := chosen.image) is None:
        # Whether the record's lack of it matters depends on the values that follow.
        return Values(ValuesLayer(origin, {}), digest(None), image=chosen)
    if entry.field == "ref":
        text = f"{image.name}:{image.tag}" + (f"@{image.digest}" if image.digest else "")
    elif not (text := getattr(image, entry.field or "tag")):
        message = f"{origin} reports no digest; set its spec.digestReflectionPolicy"
        raise RetryableError(Reason.BUILD_FAILED, message)
    return replace(_at(path, text, entry.type, origin), image=chosen)


def _sorted(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _sorted(data[key]) for key in sorted(data)}
    return [_sorted(item) for item in data] if isinstance(data, list) else data


def _at(
    path: tuple[str, ...],
    text: str,
    type_: ValueType | None,
    origin: str,
    secret: bool = False,
    per_cluster: bool = False,
) -> Values:
    content = as_type(text, type_, origin)
    secrets = frozenset([text, *leaves(content)] if secret else ())
    has_secret_keys = secret and isinstance(content, dict | list)
    # CUE sees a number as it is spelt, which JSON would not tell apart.
    spelling = [] if isinstance(content, str) else [repr(content)]
    for key in reversed(path):
        content = {key: content}
    layer = ValuesLayer(origin, content, secret, secret_keys=has_secret_keys)
    return Values(layer, digest(content, secret, *spelling), secrets, per_cluster)


def _single_value(
    file: File,
    path: tuple[str, ...],
    type_: ValueType | None,
    identities: Sequence[str] | None,
    secret: bool,
) -> Values:
    if looks_encrypted(file):
        # sops wraps a file that is neither YAML nor JSON in a single field.
        [content, *more] = (document.value for document in read_data(file, identities)[0])
        if more or list(content) != ["data"] or not isinstance(content["data"], str):
            raise DocumentError(
                f"{file.name} is an encrypted document, not one string; remove targetPath, "
                "or encrypt it with --input-type binary"
            )
        return _at(path, content["data"], type_, file.name, secret=True)
    try:
        return _at(path, file.data.decode(), type_, file.name, secret)
    except UnicodeDecodeError:
        raise DocumentError(
            f"{file.name} is not UTF-8 text, and targetPath sets a string; "
            "save it as UTF-8, or store it in base64"
        ) from None


def file_values(
    file: File, identities: Sequence[str] | None = None, *, secret: bool = False
) -> list[Values]:
    """The layers in a CUE, YAML or JSON file: one for each document, none if it is empty."""
    name = file.name.lower()
    if name.endswith(".cue"):
        return _cue_values(file, secret)
    if not name.endswith(DATA_SUFFIXES) and not file.is_key:
        raise DocumentError(f"{file.name}: a values file must end in .cue, .yaml, .yml or .json")
    documents, decrypted = read_data(file, identities, secret=secret)
    found = []
    for index, document in enumerate(documents):
        content = _unwrapped(document)
        if not isinstance(content, dict):
            raise DocumentError(
                f"{file.name}: line {document.line(())}: values must be a mapping of names to "
                "values; to use the whole content as one string, set targetPath"
            )
        secrets = frozenset(leaves(content)) if secret else decrypted or frozenset()
        hidden = secret or decrypted is not None
        layer = ValuesLayer(file.name, content, hidden, secret, _in_timoni(document, content))
        found.append(Values(layer, digest(file.digest, index, hidden), secrets))
    return found


def _unwrapped(document: Document) -> Any:
    """What is under `values`, unless other keys show that to be one value among several."""
    content = document.value
    if not isinstance(content, dict) or not isinstance(content.get("values", ""), dict | None):
        return content
    others = content.keys() - {"values"} - document.anchored
    if all(key.startswith(_NOTE_PREFIXES) for key in others):
        return content["values"] or {}
    return content


def _in_timoni(document: Document, content: dict[str, Any]) -> dict[str, Any] | None:
    """Timoni takes what is under `values` whatever stands beside it, and knows 1_000.5."""
    data = document.value
    if document.grouped_floats:
        data = with_floats(data, set(document.grouped_floats))
    if isinstance(data.get("values", ""), dict | None):
        data = data["values"] or {}
    return None if data is content or data == content else dict(data)


def _cue_values(file: File, secret: bool) -> list[Values]:
    if looks_encrypted(file):
        raise DocumentError(f"{file.name} is encrypted; only YAML and JSON files can be decrypted")
    text = decode_text(file.data, file.name)
    try:
        tokens = tokenize(text)
    except CueSyntaxError as exc:
        raise DocumentError(f"{file.name}: {exc}") from None
    if re.fullmatch(r"(package \S+)?", " ".join(token.text for token in tokens[:4]).strip()):
        return []
    secrets = frozenset(secret_literals(tokens) if secret else ())
    layer = ValuesLayer(file.name, text, secret, secret_keys=secret)
    return [Values(layer, digest(file.digest, secret), secrets)]
