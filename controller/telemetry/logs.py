"""Logs in the JSON form of Flux's controllers, which `flux logs` reads."""

import logging
import sys
from datetime import UTC, datetime
from typing import TextIO

import orjson
import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from api.v1alpha1.names import KIND

LEVELS = {
    "trace": logging.DEBUG,
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "error": logging.ERROR,
}
ENCODINGS = ("json", "console")

# `flux logs` gives up on a stream at the first line where one of these is not a string.
_STRING_FIELDS = ("msg", "error", "logger", "controllerKind", "name", "namespace")


def configure(level: str, encoding: str, stream: TextIO | None = None) -> None:
    """Send our logs, and the warnings of libraries, to `stream` (default: standard error)."""
    if level not in LEVELS:
        raise ValueError(f"unknown log level {level!r}; use one of {', '.join(LEVELS)}")
    if encoding not in ENCODINGS:
        raise ValueError(f"unknown log encoding {encoding!r}; use one of {', '.join(ENCODINGS)}")
    stream = stream or sys.stderr
    # Tracebacks are plain text: one that showed local variables would show secret values.
    fields: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.format_exc_info,
        _flux_fields,
    ]
    renderer = _json if encoding == "json" else _console
    structlog.configure(
        processors=[*fields, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(LEVELS[level]),
        logger_factory=structlog.WriteLoggerFactory(stream),
    )
    handler = logging.StreamHandler(stream)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[structlog.stdlib.add_logger_name, *fields],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, renderer],
        )
    )
    # Below warnings, HTTP libraries log URLs, and a signed URL is a credential.
    logging.basicConfig(handlers=[handler], level=max(LEVELS[level], logging.WARNING), force=True)
    logging.captureWarnings(True)


def _flux_fields(_logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
    # Flux knows three levels, and `flux logs --level` accepts no other.
    level = {"debug": "debug", "info": "info", "warning": "info"}.get(method, "error")
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    line = {"level": level, "ts": now, "msg": event.pop("event", "")}
    line.update((key, value) for key, value in event.items() if key not in line)
    if "exception" in line:
        line["stacktrace"] = line.pop("exception")
    if "name" in line and "namespace" in line:
        line.setdefault("controllerKind", KIND)
    for key in _STRING_FIELDS:
        if key in line:
            line[key] = str(line[key])
    return line


def _json(_logger: WrappedLogger, _method: str, event: EventDict) -> str:
    try:
        return orjson.dumps(event, default=str).decode()
    except orjson.JSONEncodeError:  # a lone surrogate, a huge integer, a key that is no string
        text = {k: str(v).encode(errors="replace").decode() for k, v in event.items()}
        return orjson.dumps(text).decode()


def _console(_logger: WrappedLogger, _method: str, event: EventDict) -> str:
    head = f"{event.pop('ts')} {event.pop('level'):5} {event.pop('msg')}"
    trace = event.pop("stacktrace", "")
    line = " ".join([head, *(f"{key}={value!r}" for key, value in event.items())])
    return f"{line}\n{trace}" if trace else line
