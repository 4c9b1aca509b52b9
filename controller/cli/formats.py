"""The ways in which `build` prints what it rendered."""

import json
from collections.abc import Callable, Sequence

from reconcile.documents import dump_yaml
from reconcile.rendered import Rendered


def as_yaml(renders: Sequence[Rendered]) -> str:
    """The objects in the order of instances and stages, with sorted keys as in `timoni build`."""
    instances = (instance for rendered in renders for instance in rendered.instances)
    return dump_yaml((obj for instance in instances for obj in instance.objects()), sort_keys=True)


def as_json(renders: Sequence[Rendered]) -> str:
    instances = [
        {
            "name": instance.name,
            "namespace": instance.namespace,
            "stages": [{"name": stage.name, "objects": stage.objects} for stage in instance.stages],
        }
        for rendered in renders
        for instance in rendered.instances
    ]
    return json.dumps({"instances": instances}, indent=2, ensure_ascii=False) + "\n"


FORMATS: dict[str, Callable[[Sequence[Rendered]], str]] = {"yaml": as_yaml, "json": as_json}
