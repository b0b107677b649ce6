"""Finds the line of the user's own code on the stack."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ..frames import is_users_path
from .protocol import AGENT_DIR

# Not the user's, even when they run from a checkout.
_FRAMEWORKS = {
    "accelerate",
    "flax",
    "jax",
    "keras",
    "lightning",
    "optax",
    "pytorch_lightning",
    "tensorflow",
    "tf_keras",
    "torch",
    "transformers",
}
_IS_FUNCTION = 1  # inspect.CO_OPTIMIZED; importing that module is slow
_MOST_PATHS = 1024
_IS_USERS: dict[str, bool] = {}  # by a file's path


class SourceLine(NamedTuple):
    path: str
    number: int

    def __str__(self) -> str:
        return f"{self.path}:{self.number}"


class Instruction(NamedTuple):
    """A point in running code: quick to note, and it knows its expression's columns."""

    code: CodeType
    offset: int
    number: int

    @property
    def line(self) -> SourceLine:
        return SourceLine(self.code.co_filename, self.number)

    @property
    def position(self) -> tuple[int | None, int | None, int | None, int | None]:
        """Its first and last line, and its first and last column. All None before Python 3.11."""
        if not hasattr(self.code, "co_positions"):
            return None, None, None, None
        return next(itertools.islice(self.code.co_positions(), self.offset // 2, None))

    @property
    def columns(self) -> tuple[int, int] | None:
        """In UTF-8 bytes. None before Python 3.11, and for an expression over several lines."""
        first, last, start, end = self.position
        return (start or 0, end) if first == last == self.number and end else None


def stack() -> Iterator[FrameType]:
    """The calling thread's frames outside the agent, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not frame.f_code.co_filename.startswith(AGENT_DIR):
            yield frame
        frame = frame.f_back


def is_users(frame: FrameType) -> bool:
    return _is_users(frame.f_code.co_filename, str(frame.f_globals.get("__name__")))


@functools.lru_cache(maxsize=_MOST_PATHS)
def _is_users(path: str, module: str) -> bool:
    return module.partition(".")[0] not in _FRAMEWORKS and is_users_path(path)


def locals_of(frame: FrameType) -> dict[str, Any]:
    """A copy of a running frame's variables.

    Before Python 3.13, asking updates a dict that a function's frame keeps. That would change what
    the function has from `locals()`, and keep its tensors alive unless it is emptied again.
    """
    is_function, names = frame.f_code.co_flags & _IS_FUNCTION, frame.f_code.co_names
    if is_function and ("locals" in names or "vars" in names):
        return {}
    snapshot = frame.f_locals
    held = dict(snapshot)
    if is_function and type(snapshot) is dict and frame.f_trace is None:  # a tracer writes it back
        snapshot.clear()
    return held


def variables_in(frames: Iterable[FrameType]) -> Iterator[tuple[str, Any]]:
    """The user's variables by name, innermost frame first."""
    users = list(filter(is_users, frames))
    for scope in [*map(locals_of, users)] + [frame.f_globals for frame in users[:1]]:
        yield from ((name, each) for name, each in list(scope.items()) if name[:1] != "_")


def users_instruction(skipped: int = 1) -> Instruction | None:
    """The calling thread's innermost that is the user's, beyond `skipped` frames of our own.

    It finds what `stack` and `is_users` would, but is quick enough for every step.
    """
    frame: FrameType | None = sys._getframe(skipped + 1)
    while frame is not None:
        is_own = _IS_USERS.get(frame.f_code.co_filename)
        if is_own or (is_own is None and _learn_whose(frame)):
            return Instruction(frame.f_code, frame.f_lasti, frame.f_lineno)
        frame = frame.f_back
    return None


def instruction_among(frames: Iterable[FrameType]) -> Instruction | None:
    """That of the first frame that is the user's."""
    frame = next(filter(is_users, frames), None)
    return None if frame is None else Instruction(frame.f_code, frame.f_lasti, frame.f_lineno)


def _learn_whose(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    is_own = not path.startswith(AGENT_DIR) and is_users(frame)
    if len(_IS_USERS) < _MOST_PATHS and not path.startswith("<"):
        _IS_USERS[path] = is_own
    return is_own


def users_line(building: object = None) -> SourceLine | None:
    """The user's innermost line. It passes over the `__init__` of the object `building`."""
    for frame in filter(is_users, stack()):
        in_init = building is not None and frame.f_code.co_name == "__init__"
        if not (in_init and locals_of(frame).get("self") is building):
            return SourceLine(frame.f_code.co_filename, frame.f_lineno)
    return None
