"""Appends this process's events to its file."""

from __future__ import annotations

import os

from . import protocol

_LONGEST_TEXT = 4000
# The curve and errors that the job catches can come without end. They leave room for the rest.
_LARGEST_FILE, _LARGEST_FOR_REPEATS = 512 * 1024, 256 * 1024
_ALWAYS_WRITTEN = (protocol.ATTACH, protocol.PACKAGES, protocol.EXCEPTION, protocol.EXIT)


class Journal:
    def __init__(self, folder: str) -> None:
        self._folder = os.path.abspath(folder)

    def write(self, event: dict[str, object]) -> None:
        # Opened each time: a job may close a descriptor that we hold, and reuse its number.
        path = os.path.join(self._folder, f"{os.getpid()}{protocol.EVENTS_SUFFIX}")
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
        descriptor = os.open(path, flags, 0o600)
        try:
            if _fits(event, os.fstat(descriptor).st_size):
                os.write(descriptor, _without_secrets(event).encode() + b"\n")
        finally:
            os.close(descriptor)


def _fits(event: dict[str, object], size: int) -> bool:
    if event["event"] == protocol.MEASURED or event.get("effect") == protocol.FATAL:
        return size < _LARGEST_FOR_REPEATS
    return event["event"] in _ALWAYS_WRITTEN or size < _LARGEST_FILE


def _without_secrets(event: dict[str, object]) -> str:
    text = _to_json(event)
    if event["event"] not in (protocol.EXCEPTION, protocol.OBSERVATION):
        return text
    from ..redaction import hide_values, secret_values

    return hide_values(text, [_to_json(value)[1:-1] for value in secret_values(os.environ)])


def _to_json(value: object) -> str:
    """Importing json would cost every process more than the rest of the agent does."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_to_json(k)}:{_to_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(_to_json, value)) + "]"
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, (int, float)) and value - value == 0:  # NaN and infinity become text
        return repr(int(value) if isinstance(value, int) else float(value))  # not numpy's repr
    text = str(value)[:_LONGEST_TEXT].encode(errors="backslashreplace").decode()
    return '"' + "".join(f"\\u{ord(c):04x}" if c < " " or c in '"\\' else c for c in text) + '"'
