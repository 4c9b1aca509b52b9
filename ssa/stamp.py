"""A number that tells, from metadata alone, whether an object was edited."""

import hashlib

import orjson

from ssa.objects import Object
from ssa.pointer import mapping


def stamp(obj: Object) -> int:
    """Equal for an object and its PartialObjectMetadata, and in every process.

    It survives writes to the status of kinds that count generations, and no other write.
    """
    meta = obj["metadata"]
    annotations = dict(meta.get("annotations") or {})
    entries = []
    for entry in meta.get("managedFields") or ():
        if entry.get("subresource") != "status":
            entries.append(entry)
            continue
        # A Deployment's revision, for one, is an annotation that is written with the status.
        for key in mapping(entry, "fieldsV1", "f:metadata", "f:annotations"):
            annotations.pop(key.removeprefix("f:"), None)
    parts = (
        meta.get("uid"),
        meta.get("generation") or meta.get("resourceVersion"),
        meta.get("labels") or {},
        annotations,
        meta.get("deletionTimestamp"),
        entries,
    )
    digest = hashlib.blake2b(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS), digest_size=8)
    return int.from_bytes(digest.digest()) >> 1
