"""Each rule for a fleet fires on a log that breaks it, and not on a neighbour that does not."""

import json

import pytest

from hack.storm.oracle import fleet
from hack.storm.oracle.model import FROZEN
from tests.storm.logs import Log, obj

CLUSTERS = ("s1", "s2", "p1", "p2")
MANUAL_PROD = {"groups": {"prod": {"approval": "Manual"}}}


def edition(log, number):
    values = json.dumps({"edition": str(number), "parts": {}})
    return log.put(obj("values", data={"values.yaml": values}), by="user")


def deliver(log, number, *clusters):
    for cluster in clusters:
        log.write(obj(cluster, data={"value": str(number)}))
    return log


def installed(found_by="selected", **spec):
    """With edition 1 everywhere, then with that spec, and with edition 2 to come."""
    log = Log()
    for group, clusters in fleet.GROUPS.items():
        for cluster in clusters:
            log.put(obj(cluster, "Secret", labels={fleet.MEMBER: group}), by="user")
    log.status(clusters=[{"name": cluster, found_by: True} for cluster in CLUSTERS])
    return edition(deliver(edition(log, 1), 1, *CLUSTERS).edit(**spec).status(), 2)


def approved(log, change):
    return log.plan("p", change).annotate("approve", "p")


@pytest.mark.parametrize(
    ("log", "rules"),
    [
        (deliver(installed(), 2, *CLUSTERS), []),
        (deliver(installed(), 2, "s1", "p1"), ["groups in order"]),
        (deliver(installed("summarized"), 2, "s1", "p1"), ["groups in order"]),
        (deliver(installed("leaving"), 2, "s1", "p1"), []),
        (deliver(installed(), 2, *CLUSTERS[:3], "c0"), ["groups in order"]),
        (deliver(installed(rollout={"maxUnavailable": 1}), 2, "s1", "p1"), []),
        (deliver(installed(freezes=[FROZEN]), 2, "s1"), ["consent"]),
        (deliver(installed(rollout=MANUAL_PROD), 2, "s1", "s2", "p1"), ["consent"]),
        (deliver(approved(installed(rollout=MANUAL_PROD), "cluster p1: x"), 2, *CLUSTERS[:3]), []),
        (installed().delete(obj("s1")), ["consent"]),
        (approved(installed(), "cluster s2: delete").delete(obj("s1")), ["consent"]),
        (approved(installed(), "cluster s1: delete").delete(obj("s1")), []),
    ],
)
def test_rules_for_each_write(log, rules):
    history = log.history()
    assert [breach.rule for rule in fleet.RULES for breach in rule(history)] == rules


def test_fleet_has_settled_once_every_cluster_that_no_gate_holds_has_the_edition():
    def is_settled(log):
        return not list(fleet.unsettled(log.history()))

    assert is_settled(deliver(installed(), 2, *CLUSTERS))
    assert not is_settled(deliver(installed(), 2, *CLUSTERS[:3]))
    assert is_settled(deliver(installed(rollout=MANUAL_PROD), 2, "s1", "s2").plan("p"))
    assert not is_settled(deliver(installed(rollout=MANUAL_PROD), 2, "s1").plan("p"))
