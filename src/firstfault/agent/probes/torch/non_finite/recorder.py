"""Keeps, in every step, what a trace would need. It waits for no value."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from ....hooks import Gate
from ....hooks.modules import Modules, sequence_number
from ....hooks.readings import Readings
from ....hooks.steps import Steps
from ....patches import quietly
from ....probe import Probe
from .calls import MOST_BYTES, Call, Calls, is_stock_loss, is_training
from .lines import Lines
from .passes import Pass
from .replay import is_replayable
from .usual import Postponed, Usual

_SIZE = attrgetter("size")


class Recorder:
    def __init__(self, probe: Probe) -> None:
        self.lines = Lines()
        self._passes: list[Pass] = []
        self._usual: Usual | None = None
        self._postponed: Postponed | None = None
        self._has_repeated = False  # the usual pass
        self._last_node = 0  # autograd's count at the last backward pass
        self._is_full = Gate()
        self._readings = readings = probe.hook(Readings)
        steps, modules = probe.hook(Steps), probe.hook(Modules)
        self._calls = calls = Calls(modules)
        probe.patches.on_undo(self.lines.pause)
        probe.on(probe.cell_started, self._forget)
        probe.on(steps.optimizer_built, self._optimizer_built)
        probe.on(modules.before_root, self._pause_lines, when=self.lines)
        probe.on(modules.before_root, calls.begin)
        probe.on(modules.after_root, calls.finish, when=calls)
        probe.on(modules.after_root, self._resume_lines, when=self.lines)
        probe.on(steps.before_backward, self.lines.pause, when=self.lines)
        probe.on(steps.before_backward, self._before_backward)
        probe.on(steps.after_backward, lambda _: readings.take_early(), when=self._is_full)
        probe.on(steps.ended, self._step_ended)

    @property
    def passes(self) -> list[Pass]:
        """Since the last reading."""
        postponed, self._postponed = self._postponed, None
        if postponed is not None:
            with quietly:
                self._passes.append(postponed(self.lines.so_far))
        return self._passes

    def pass_of(self, tensors: list[Any]) -> Pass:
        """Up to tensors that have had no backward pass, perhaps inside a call that raised."""
        calls = self._calls.live()
        if self._calls.unfinished is not None:
            self._calls.unfinished.end = sequence_number()
            calls.append(self._calls.unfinished)
        return Pass(tensors, calls, self.lines.so_far)

    def drop_passes(self, with_calls: bool = False) -> None:
        """A later pass of the step may go through the same calls, as a GAN's generator's does."""
        if with_calls:
            self._calls.release(call for each in self.passes for call in each.calls)
        self._passes, self._postponed = [], None

    def _forget(self) -> None:
        self._passes = self.passes
        self._forget_usual()
        self.lines.forget()

    def _optimizer_built(self, *_: Any) -> None:
        self._forget()
        self.lines.resume()  # the first loss may need no module

    def _pause_lines(self, module: Any, *_: Any) -> None:
        if not is_stock_loss(module):
            self.lines.pause()

    def _resume_lines(self, *_: Any) -> None:
        if is_training():
            self.lines.resume()

    def _before_backward(self, losses: list[Any]) -> None:
        first, self._last_node = self._last_node, sequence_number()
        nodes, live = self._last_node - first, self._calls.live()
        self._calls.unfinished = None
        with quietly:
            if self._usual and not (self._passes or self._postponed) and len(losses) == 1:
                value = self._readings.latest_loss
                self._postponed = self._usual.postpone(losses[0], value, nodes, live)
                if self._postponed:
                    if not self._has_repeated:
                        self._has_repeated = True
                        is_fit = len(live) == 1 and is_replayable(live[0])
                        self._calls.expect(live[0] if is_fit else None)
                    return
            self._add(losses, live, nodes)

    def _add(self, losses: list[Any], live: list[Call], nodes: int) -> None:
        passes, one = self.passes, Pass(losses, live, self.lines.end_pass)
        passes.append(one)
        self._is_full.is_due = is_full = sum(map(_SIZE, passes)) > 2 * MOST_BYTES
        self._forget_usual()
        if len(passes) == 1 and not (is_full or self.lines.passes_due):
            self._usual = Usual.of(one, losses, nodes)

    def _forget_usual(self) -> None:
        self._usual, self._has_repeated = None, False
        self._calls.expect(None)

    def _step_ended(self, _: int) -> None:
        if not self._calls.end_step():
            self.lines.resume()
        self._passes, self._postponed = [], None
