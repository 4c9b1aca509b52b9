import io
import json
import logging
from datetime import datetime

import pytest
import structlog

from controller.telemetry import logs


@pytest.fixture
def configure():
    root, stream = logging.getLogger(), io.StringIO()
    handlers, level = root.handlers[:], root.level

    def configure(level="info", encoding="json"):
        logs.configure(level, encoding, stream)
        return stream

    yield configure
    root.handlers, root.level = handlers, level
    logging.captureWarnings(False)
    structlog.reset_defaults()


def test_lines_have_the_fields_and_types_that_flux_logs_decodes(configure):
    stream = configure()
    structlog.get_logger().debug("hidden")
    structlog.get_logger().error("two\nlines", name="web", namespace="apps", error=ValueError(3))
    line = json.loads(stream.getvalue())
    assert datetime.fromisoformat(line.pop("ts")).tzinfo
    assert line == {
        "level": "error",
        "msg": "two\nlines",
        "name": "web",
        "namespace": "apps",
        "error": "3",
        "controllerKind": "Bundle",
    }


def test_libraries_log_as_json_but_never_below_warnings(configure):
    stream = configure("debug")
    logging.getLogger("httpx").info("GET https://example.com/?signature=secret")
    logging.getLogger("asyncio").error("task %s failed", "x")
    line = json.loads(stream.getvalue())
    assert (line["level"], line["msg"], line["logger"]) == ("error", "task x failed", "asyncio")


def test_values_that_json_cannot_hold_do_not_raise(configure):
    stream = configure()
    structlog.get_logger().info("odd \ud800", big=2**80)
    assert json.loads(stream.getvalue())["big"] == str(2**80)


@pytest.mark.parametrize("encoding", logs.ENCODINGS)
def test_tracebacks_show_no_variables(configure, encoding):
    stream, password = configure(encoding=encoding), "hunter2"
    try:
        password + 1
    except TypeError:
        structlog.get_logger().exception("failed")
    assert "TypeError" in stream.getvalue() and password not in stream.getvalue()


def test_unknown_level_names_the_choices():
    with pytest.raises(ValueError, match="trace, debug, info, error"):
        logs.configure("loud", "json")
