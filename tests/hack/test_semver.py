import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hack.sandbox.simulators.semver import highest

TAGS = ["latest", "0.1.0", "0.1.5", "0.2.0", "1.0.0", "v1.2.0", "1.2.9", "1.10.0", "2.0", "2.0.0"]
TAGS += ["2.1.0-rc.2", "2.1.0-rc.10"]


@pytest.mark.parametrize(
    ("constraint", "tag"),
    [
        ("*", "2.0.0"),
        ("1.x", "1.10.0"),
        ("1.2", "1.2.9"),
        ("1.2.0", "v1.2.0"),
        ("~1.2.0", "1.2.9"),
        ("^1.0.0", "1.10.0"),
        ("^0.1.0", "0.1.5"),
        (">= 1.0.0, <1.2.9", "v1.2.0"),
        ("<=1.2", "1.2.9"),
        ("1.x !=1.10.0", "1.2.9"),
        ("0.1 - 0.2", "0.2.0"),
        ("0.1.x || 1.0.x", "1.0.0"),
        (">=1.0.0-0", "2.1.0-rc.10"),
        (">2", None),
    ],
)
def test_highest_tag_in_range_is_chosen(constraint: str, tag: str | None) -> None:
    assert highest(TAGS, constraint) == tag


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("012.x*<>=!~^|,- va²", max_size=12))
def test_any_text_is_a_range_or_is_called_improper(constraint: str) -> None:
    try:
        assert highest(TAGS, constraint) in (*TAGS, None)
    except ValueError as exc:
        assert "improper constraint" in str(exc)
