"""Makes the fields of kubectl and of earlier managers ours, so that an apply can remove them."""

from collections.abc import Collection
from dataclasses import dataclass

from ssa import fields
from ssa.fields import Path
from ssa.objects import Object
from ssa.pointer import MISSING

# These protect an object or tie its life to another's: whoever added one gets to remove it.
_NEVER_TAKEN = (("f:metadata", "f:finalizers"), ("f:metadata", "f:ownerReferences"), ("f:status",))


@dataclass(frozen=True, slots=True)
class Takeover:
    entries: list[Object]  # managedFields afterwards
    taken: frozenset[Path]


def plan(
    obj: Object, body: Object, manager: str, previous: Collection[str], ignored: list[Path]
) -> Takeover:
    """Move to `manager` whatever kubectl and the `previous` managers own, bar what is ignored."""
    entries = fields.entries(obj)
    if not any(_yields(entry, manager, previous) for entry in entries):
        return Takeover(entries, frozenset())
    subtrees, nodes = _protected(body, ignored)
    result, taken = [], set()
    for entry in entries:
        if _yields(entry, manager, previous):
            owned = set(fields.members(fields.tree_of(entry)))
            kept = {path for path in owned if path in nodes or fields.within(path, subtrees)}
            taken |= owned - kept
            if kept:
                result.append(entry | {"fieldsV1": fields.build(kept)})
        else:
            result.append(entry)
    if not taken:
        return Takeover(entries, frozenset())
    ours = next((entry for entry in result if fields.is_applier(entry, manager)), None) or {
        "manager": manager,
        "operation": "Apply",
        "apiVersion": obj["apiVersion"],
        "fieldsType": "FieldsV1",
    }
    grown = fields.build(taken.union(fields.members(fields.tree_of(ours))))
    result = [entry for entry in result if entry is not ours] + [ours | {"fieldsV1": grown}]
    return Takeover(result, frozenset(taken))


def surplus(entries: list[Object], body: Object, manager: str) -> list[Path]:
    """What applying `body` removes: the fields that only `manager` owns and no longer states."""
    ours = fields.union(entry for entry in entries if fields.is_applier(entry, manager))
    others = [fields.tree_of(e) for e in entries if not fields.is_applier(e, manager)]

    def held(path: Path) -> bool:
        # A list item goes even if others own fields in it; a map stays for their sake.
        nodes = [node for tree in others if (node := fields.below(tree, path)) is not None]
        return any(path[-1].startswith("f:") or not node or "." in node for node in nodes)

    unstated = (path for path in fields.members(ours) if fields.lookup(body, path) is MISSING)
    return sorted((path for path in unstated if not held(path)), key=len)


def _yields(entry: Object, manager: str, previous: Collection[str]) -> bool:
    name = entry.get("manager") or ""
    if entry.get("subresource") or name == manager:
        return False
    return name in ("kubectl", "before-first-apply", *previous) or name.startswith("kubectl-")


def _protected(body: Object, ignored: list[Path]) -> tuple[list[Path], set[Path]]:
    """The subtrees and single nodes that must stay where they are for ignored fields to last."""
    subtrees, nodes = [*_NEVER_TAKEN, *ignored], set()
    for path in ignored:
        for length in range(1, len(path)):
            parent = path[:length]
            if fields.lookup(body, parent) is MISSING:
                if parent[-1].startswith("f:"):
                    nodes.add(parent)
                else:
                    subtrees.append(parent)
    return subtrees, nodes
