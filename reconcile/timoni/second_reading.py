"""The values as Timoni reads them, where that is not how they are read here.

Here each file is evaluated alone, and plain results are merged. Timoni merges unevaluated CUE, so
a default keeps its alternatives, and patterns and optional fields reach the other layers.

The plain reading comes first, since Bundles that are running were rendered by it. Timoni's is used
if the plain one does not build. If both build, and differ, the user is told.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from reconcile.cue.eval_output import OptionalLabel
from reconcile.cue.program import CueError, CueLimitError
from reconcile.cue.scan import code_only
from reconcile.timoni import choices, values
from reconcile.timoni.values import LoadedLayer, ValuesLayer, as_tree
from reconcile.timoni.values_files import LayerLoader

_OPTIONAL = re.compile(r"\?\s*:")
_PATTERN = re.compile(r"\]\s*:")
_HINTS = ("*", "...", "?", "]:", "] :")


async def as_timoni_reads(
    loader: LayerLoader, given: Sequence[ValuesLayer], plain: Sequence[LoadedLayer]
) -> list[LoadedLayer] | None:
    """The same layers, the module's defaults first. None if Timoni reads them alike."""
    if not any(map(_may_differ, given)):
        return None
    stack = [await _alone(loader, *pair) for pair in zip(given, plain, strict=True)]
    for index, layer in enumerate(given):
        if not isinstance(layer.content, str):
            continue
        code = code_only(layer.content)
        try:
            if _OPTIONAL.search(code) and stack[index + 1 :]:
                stack[index] = await _with_optional(loader, layer.content, stack[index:])
            if index and (_OPTIONAL.search(code) or _PATTERN.search(code)):
                stack[index] = await _with_patterns(loader, layer.content, stack[: index + 1])
        except CueLimitError:
            raise
        except (CueError, ValueError):
            return None  # Timoni refuses these values
    return None if [each.tree for each in stack] == [each.tree for each in plain] else stack


def _may_differ(layer: ValuesLayer) -> bool:
    if isinstance(layer.content, str):
        return any(hint in layer.content for hint in _HINTS)
    return layer.in_timoni is not None


async def _alone(loader: LayerLoader, layer: ValuesLayer, plain: LoadedLayer) -> LoadedLayer:
    if not isinstance(layer.content, str):
        return plain if layer.in_timoni is None else replace(plain, tree=as_tree(layer.in_timoni))
    if not _may_differ(layer):
        return plain
    tree = (await loader.load_defaults(plain.origin, layer.content)).tree
    if "*" in code_only(layer.content):
        source = f"{layer.content}\n{choices.probe('values', tree)}\n"
        try:
            answers = await loader.evaluate(source, "values.cue", f"--expression={choices.PROBE}")
            tree = choices.with_alternatives(tree, answers)
        except (CueError, ValueError) as exc:
            if isinstance(exc, CueLimitError):
                raise
    return replace(plain, tree=tree)


async def _with_optional(
    loader: LayerLoader, source: str, stack: Sequence[LoadedLayer]
) -> LoadedLayer:
    """An optional field is merged like any other, once a later layer sets it."""
    layer, *later = stack
    full = await loader.evaluate(source, "values.cue", "--expression=values", "--show-optional")

    def activate(own: Any, offered: Any, above: Sequence[Any]) -> Any:
        if not (isinstance(own, dict) and isinstance(offered, dict)):
            return own
        result = dict(own)
        for label, item in offered.items():
            key = label.name if isinstance(label, OptionalLabel) else label
            setters = [tree[key] for tree in above if isinstance(tree, dict) and key in tree]
            if setters:
                result[key] = activate(own.get(key, _required(item)), item, setters)
        return result

    return replace(layer, tree=activate(layer.tree, full, [each.tree for each in later]))


def _required(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _required(item) for key, item in tree.items() if isinstance(key, str)}
    return [_required(item) for item in tree] if isinstance(tree, list) else tree


async def _with_patterns(
    loader: LayerLoader, source: str, stack: Sequence[LoadedLayer]
) -> LoadedLayer:
    """Timoni fills the layers below into the file itself, and so does this."""
    merged = values.merge(stack)
    filled = f"{source}\nvalues: {values.print_values(merged)[0]}\n"
    unified = await loader.evaluate(filled, "values.cue", "--expression=values")

    def gained(own: Any, before: Any, after: Any) -> Any:
        if not all(isinstance(tree, dict) for tree in (own, before, after)):
            return own
        result = dict(own)
        for key, item in after.items():
            if key not in before:
                result[key] = item
            elif (inner := gained(own.get(key, {}), before[key], item)) != {}:
                result[key] = inner
        return result

    return replace(stack[-1], tree=gained(stack[-1].tree, merged, unified))


def difference(plain: Sequence[LoadedLayer], other: Sequence[LoadedLayer]) -> str:
    """The first layer and path that the two readings disagree on. It names no value."""
    for ours, theirs in zip(plain, other, strict=True):
        left, right = dict(values.leaves(ours.tree)), dict(values.leaves(theirs.tree))
        for path in (*right, *left):
            if path not in left or path not in right or left[path] != right[path]:
                return f"{values.show_path(path)} from {ours.origin}"
    return "the values"


def dropped(plain: Sequence[LoadedLayer], other: Sequence[LoadedLayer]) -> str:
    """The first key that Timoni ignores because it stands beside `values`, if there is one."""
    for ours, theirs in zip(plain, other, strict=True):
        if "values" in ours.tree and ours.tree.keys() != theirs.tree.keys():
            key = next((key for key in ours.tree if key != "values"), "values")
            return f"{values.show_path((key,)).removeprefix('values.')} of {ours.origin}"
    return ""
