import base64
import json
import random
import string

from controller.cli.changes import markdown, text
from reconcile.diff.live import Entry
from reconcile.diff.report import Veil
from reconcile.revision import Revision
from ssa.objects import Ref

BUNDLE = Ref.to("example.com/v1", "Bundle", "apps", "app")


def knowing(*secrets):
    return Veil([Revision("", "", (), frozenset(secrets), ())], blind=False)


def widget(spec):
    return {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, **spec}


def report(veil, before, after, note=""):
    after, before = widget(after), before and widget(before)
    entry = Entry(Ref.of(after), "change" if before else "create", before, after, note=note)
    return veil.report(BUNDLE, "", [entry])


def sides(veil, before, after):
    [field] = report(veil, {"spec": before}, {"spec": after}).changes[0].fields
    return field.before, field.after


def test_an_unknown_value_that_a_secret_replaces_is_hidden_too():
    assert sides(knowing("the-new-one"), "pw=the-old-one", "pw=the-new-one") == ("***", "pw=***")


def test_the_plain_part_of_a_text_with_a_secret_still_shows_its_change():
    assert sides(knowing("password1"), "password1@a", "password1@b") == ("***@a", "***@b")


def test_a_secret_number_is_hidden_and_other_numbers_are_not():
    assert sides(knowing("42"), 42, 420) == ("***", 420)


def test_no_format_shows_a_secret_wherever_it_is_in_an_object():
    rng = random.Random(7)

    def nested(secret, depth):
        if depth == 0:
            encoded = base64.b64encode(f"user:{secret}".encode()).decode()
            return rng.choice(
                [secret, f"a\n{secret}\nb\n", encoded, json.dumps([secret]), {secret: rng.random()}]
            )
        inner = nested(secret, depth - 1)
        return rng.choice([[inner], ["plain", inner], {"a": inner}, {"a": "plain", "b": inner}])

    for _ in range(300):
        cores = ["".join(rng.choices(string.ascii_letters, k=12)) for _ in range(2)]
        old, new = (
            core + rng.choice(["", "/x", "~", '"', "'", "\\", " é", "\t"]) for core in cores
        )
        before = rng.choice([None, {"spec": nested(old, rng.randrange(3))}])
        found = report(knowing(old, new), before, {"spec": nested(new, rng.randrange(3))}, new)
        lines = [line.text for line in text.lines(found)]
        shown = "\n".join([*lines, markdown.markdown([found]), json.dumps(text.as_data(found))])
        for core in cores:
            assert core not in shown
            assert base64.b64encode(f"user:{core}".encode()).decode()[8:20] not in shown
