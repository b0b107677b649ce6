"""Learns which line made each autograd node outside the model, such as those of the loss.

Those cannot be replayed, and a node does not know its line. So Python's trace function follows the
user's code there for a few passes, and later passes with the same nodes reuse what it saw.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, Tuple

from ....frames import Instruction, is_users, locals_of, stack
from ....hooks import Gate, dynamo
from ....hooks.modules import sequence_number

#: The places of a pass's model calls, and the names of its other nodes.
Signature = Tuple[Tuple[object, ...], Tuple[str, ...]]

_PASSES_IN_A_ROW = 3  # a step may have several, as a GAN's does
_MOST_PASSES = 24  # where the graph changes with every batch
_MOST_EVENTS = 20_000  # for each pass


class Lines(Gate):
    """It is due while it has passes to follow, or has yet to clean up after them."""

    def __init__(self) -> None:
        self._trace = dynamo.unseen(self._on_event)
        self._is_tracing = self._has_traced = False
        self.passes_due = 0
        self._at: Instruction | None = None
        self._number = 0
        self.forget()

    def forget(self) -> None:
        self.pause()
        self._known: dict[Signature, list[Instruction | None]] = {}
        self._made: dict[int, Instruction | None] = {}  # by sequence number, in this pass
        self.passes_due, self._passes_left = _PASSES_IN_A_ROW, _MOST_PASSES
        self._events_left, self.is_due = _MOST_EVENTS, True

    def resume(self) -> None:
        if not self.passes_due or self._events_left <= 0 or sys.gettrace() is not None:
            return  # or a debugger is at work
        self._is_tracing = self._has_traced = True
        self._at, self._number = None, sequence_number()
        for frame in filter(is_users, stack()):
            frame.f_trace, frame.f_trace_opcodes = self._trace, True
        sys.settrace(self._trace)

    def pause(self, *_: object) -> None:
        if self._is_tracing:
            self._stop()
        if self._has_traced and (not self.passes_due or self._events_left <= 0):
            self._has_traced = False
            for frame in filter(is_users, stack()):
                locals_of(frame)  # drops the copy of its variables that tracing may have left
        self.is_due = bool(self.passes_due) or self._is_tracing

    def _stop(self) -> None:
        if sys.gettrace() is not self._trace:  # another thread, or a debugger has taken over
            return
        sys.settrace(None)
        self._is_tracing = False
        self._note_new_nodes()
        for frame in stack():
            if frame.f_trace is self._trace:
                frame.f_trace, frame.f_trace_opcodes = None, False

    def so_far(self, numbers: list[int], signature: Signature) -> list[Instruction | None]:
        """The line of each node, in a pass that has not come to its backward pass."""
        if self._made:
            return [self._made.get(number) for number in numbers]
        # The job may yet scale the loss, so a longer graph that starts the same will do.
        calls, names = signature
        for (known_calls, known_names), places in self._known.items():
            if (known_calls, known_names[: len(names)]) == (calls, names):
                return places[: len(names)]
        return [None] * len(numbers)

    def end_pass(self, numbers: list[int], signature: Signature) -> list[Instruction | None]:
        """The line of each of its nodes. `signature` tells graphs apart."""
        if self._made:
            self._known[signature] = [self._made.get(number) for number in numbers]
            self._made = {}
        if self.passes_due:
            self.passes_due, self._passes_left = self.passes_due - 1, self._passes_left - 1
        elif signature not in self._known:
            self.passes_due = min(_PASSES_IN_A_ROW, self._passes_left)
            self.is_due = True
        self._events_left = _MOST_EVENTS
        return self._known.get(signature) or [None] * len(numbers)

    def _on_event(self, frame: FrameType, event: str, _: Any) -> Any:
        try:
            self._events_left -= 1
            if self._events_left <= 0:
                self._stop()
                return None
            if event == "call" and not is_users(frame):
                return None
            frame.f_trace_opcodes = True
            self._note_new_nodes()
            self._at = Instruction(frame.f_code, frame.f_lasti, frame.f_lineno)
            return self._trace
        except Exception:  # it would be raised in the job's own frame
            return None

    def _note_new_nodes(self) -> None:
        number = sequence_number()
        self._made.update(dict.fromkeys(range(self._number, number), self._at))
        self._number = number
