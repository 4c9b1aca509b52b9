"""The layout of a Bundle's instances."""

import itertools
import random
import re

from api.v1alpha1 import InstanceStatus
from controller.web.graph import BOX_WIDTH, lay_out


def instance(name, *after, stages=1, namespace="apps"):
    stages = [{"name": f"s{n}", "phase": "Ready"} for n in range(stages)]
    return InstanceStatus(name=name, namespace=namespace, depends_on=after or None, stages=stages)


def waits(*instances):
    return [box.after for box in lay_out(instances).boxes]


def test_instances_without_depends_on_form_a_chain():
    assert waits(instance("a"), instance("b"), instance("c")) == [(), ("a",), ("b",)]


def test_one_depends_on_frees_the_others_from_their_order():
    assert waits(instance("a", "c"), instance("b"), instance("c")) == [("c",), (), ()]


def test_leaving_instance_changes_nothing_about_the_order():
    leaving = instance("a", "b", stages=0, namespace="old")
    assert waits(instance("a"), instance("b"), leaving) == [(), ("a",), ()]
    assert waits(instance("a"), instance("b", "a"), leaving) == [(), ("a",), ()]


def test_no_instances_give_an_empty_graph():
    assert lay_out([]).boxes == []


def random_instances(rng):
    names = [f"i{n}" for n in range(rng.randint(1, 12))]
    instances = [
        instance(name, *rng.sample(names[:n], min(n, rng.randint(0, 3))), stages=rng.randint(1, 4))
        for n, name in enumerate(names)
    ]
    return rng.sample(instances, len(instances))


def test_lines_join_exactly_what_waits_and_nothing_overlaps():
    for seed in range(200):
        graph = lay_out(random_instances(random.Random(seed)))

        def box_at(x, y, boxes=graph.boxes):
            hit = (b for b in boxes if b.x <= x <= b.x + BOX_WIDTH and b.y <= y <= b.y + b.height)
            return next(hit, None)

        for a, b in itertools.combinations(graph.boxes, 2):
            assert a.x != b.x or a.y + a.height < b.y or b.y + b.height < a.y
        assert all(
            b.x + BOX_WIDTH < graph.width and b.y + b.height < graph.height for b in graph.boxes
        )
        arrows, lanes = [], {}
        for line in graph.lines:
            x0, y0, *_, x, y = map(int, re.findall(r"\d+", line.path)[:8])
            if line.arrow:
                arrows.append(((x0, y0), box_at(x, y)))
            else:
                assert box_at(x, y) is None and y < graph.height
                lanes[x + BOX_WIDTH, y] = x0, y0
        drawn = []
        for start, end in arrows:
            while start in lanes:
                start = lanes[start]
            drawn.append((box_at(*start).instance.name, end.instance.name))
        assert sorted(drawn) == sorted((a, b.instance.name) for b in graph.boxes for a in b.after)
