"""A seeded sample of what `make soak` does at every write."""

from hack.soak import crashes
from hack.soak.story import Story
from tests.e2e.objects import config_map


def test_killed_controller_converges_and_breaks_no_rule(
    sandbox, namespace, proxy, start_controller
):
    controller = start_controller(*crashes.FLAGS, kubeconfig=proxy.kubeconfig)
    story = Story(sandbox, namespace, shard=namespace)
    kills = crashes.tell(story, proxy, controller, crashes.at_random(seed=1, longest=8))
    assert story.breaches == []
    assert kills >= 10


def test_story_notices_an_orphan(sandbox, namespace):
    story = Story(sandbox, namespace, shard=namespace)
    install = next(story.chapters())
    sandbox.kube.apply(config_map("orphan", namespace=namespace))
    story.judge(install)
    assert any("orphan" in breach for breach in story.breaches)
