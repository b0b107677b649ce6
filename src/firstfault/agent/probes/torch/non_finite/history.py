"""The recent steps of each optimizer, which show whether its updates blew up."""

from __future__ import annotations

import math
import sys
from collections import deque
from typing import Any, Callable, NamedTuple
from weakref import WeakKeyDictionary, ref

import torch

from ....frames import SourceLine, users_line
from ....hooks.looks import held_by
from ....hooks.readings import MOST_NOTED, Noted, Reading, Readings, readable
from ....hooks.steps import Steps
from ....imports import after_import
from ....probe import Probe

_ADAPTIVE_RATE = 1e-3


class Point(NamedTuple):
    step: int
    loss: float  # its size
    gradient_norm: float


class History:
    def __init__(self) -> None:
        self.first: Noted | None = None
        self.recent: deque[Noted] = deque(maxlen=MOST_NOTED)
        self.first_weight_norms: list[float] = []


class Training(NamedTuple):
    """What last changed the weights."""

    optimizer: Any  # None where the job does so itself
    line: SourceLine | None  # that sets the learning rate
    first: Point
    recent: list[Point]
    growth: float | None  # of the weights' norm since the first step, unless that was 0
    began_finite: bool  # its weights

    @property
    def peak(self) -> Point:
        """Of the last few steps, since a loss that swings ever wider also has low points."""
        return max(self.recent[-4:], key=lambda point: point.loss)

    @property
    def rate(self) -> float | None:
        """As the user wrote it, unless a schedule has gone above that."""
        groups = self.optimizer.param_groups if self.optimizer else []
        rates = [float(g.get(name) or 0) for g in groups for name in ("lr", "initial_lr", "max_lr")]
        return max((rate for rate in rates if 0 < rate < math.inf), default=None)

    def blew_up(self, is_overflow: bool) -> bool:
        """An overflow needs less proof than a fault that healthy weights can reach, like log(0)."""
        is_early, growth = self.recent[-1].step - self.first.step < 10, self.growth
        loss_rose = self.peak.loss > 50 * self.first.loss
        gradients_rose = self.recent[-1].gradient_norm > 1000 * self.first.gradient_norm
        if growth is None:
            return loss_rose and is_overflow
        if is_overflow:
            has_jumped = growth > (5 if is_early else 1000)
            return has_jumped or (growth > 1.5 and (loss_rose or gradients_rose))
        return (is_early and growth > 100) or (loss_rose and growth > 5)

    def safer_rate(self) -> float | None:
        """A power of ten. If each step multiplies the gradient by g, rate / (g + 1) is stable."""
        if (rate := self.rate) is None:
            return None
        if "eps" in self.optimizer.defaults:  # it scales its steps itself
            safer = min(rate / 10, _ADAPTIVE_RATE)
        else:
            norms = [point.gradient_norm for point in self.recent]
            growths = [b / a for a, b in zip(norms, norms[1:]) if 0 < 3 * a < b < math.inf]
            safer = min(rate / 10, 0.01, *(rate / (g + 1) for g in growths[:1]))
        return float(10.0 ** math.floor(math.log10(safer) + 1e-9))


class Histories:
    def __init__(self, probe: Probe) -> None:
        self._steps, self._readings = probe.hook(Steps), probe.hook(Readings)
        self._by_optimizer: WeakKeyDictionary[Any, History] = WeakKeyDictionary()
        self._latest: Callable[[], Any] = lambda: None  # a weak reference to the optimizer
        self._own, self._own_weight = History(), 0  # without one; and its first weight's id
        self._arguments_line: SourceLine | None = None

        def built(*_: Any) -> None:
            self._arguments_line = users_line()

        def watch_arguments(module: str) -> None:
            arguments = sys.modules[module].TrainingArguments
            probe.patches.observe(arguments, "__post_init__", after=built)

        probe.patches.on_undo(after_import("transformers.training_args", watch_arguments))

    def ask_first_weights(self, optimizer: Any) -> None:
        if optimizer is not None and optimizer not in self._by_optimizer:
            history = self._by_optimizer[optimizer] = History()
            weights = _readable(held_by(optimizer))
            self._readings.ask_norms(weights, history.first_weight_norms.extend)

    def ask_first_own_weights(self, weights: list[Any]) -> None:
        if weights and id(weights[0]) != self._own_weight:
            self._own, self._own_weight = History(), id(weights[0])
            self._readings.ask_norms(_readable(weights), self._own.first_weight_norms.extend)

    def add(self, reading: Reading) -> None:
        history = self._own
        if (optimizer := reading.optimizer) is not None:
            self.ask_first_weights(optimizer)  # its first step may never have called its closure
            history, self._latest = self._by_optimizer[optimizer], ref(optimizer)
        noted = reading.step, reading.losses, reading.gradient_norm
        history.recent.append(noted)
        history.first = history.first or noted

    def catch_up(self) -> None:
        """Routine readings are for the optimizer of the reading before them."""
        if (optimizer := self._latest()) is not None:
            self._by_optimizer[optimizer].recent.extend(self._readings.unheard)
        self._readings.unheard.clear()

    def latest(self, weights: list[Any], is_trainers: bool) -> Training | None:
        """`weights` are those of the pass at fault. None if no update was seen to change them."""
        self.catch_up()
        optimizer, history, line = self._latest(), self._own, None
        if optimizer is not None:
            history, weights = self._by_optimizer[optimizer], held_by(optimizer)
            line = self._steps.optimizers.get(optimizer)
            if is_trainers and line == users_line():  # built in the call that is still running
                line = self._arguments_line or line
        elif not weights or id(weights[0]) != self._own_weight:
            return None
        if history.first is None:
            return None
        now = math.hypot(*(float(torch.linalg.vector_norm(each)) for each in _readable(weights)))
        first = math.hypot(*history.first_weight_norms)
        growth = (math.inf if math.isnan(now) else now / first) if first else None
        points = [_point(*each) for each in (history.first, *history.recent)]
        return Training(optimizer, line, points[0], points[1:], growth, math.isfinite(first))


def _point(step: int, losses: list[float], gradient_norm: float | None) -> Point:
    return Point(step, max(map(abs, losses), default=0.0), gradient_norm or 0.0)


def _readable(weights: list[Any]) -> list[Any]:
    return [
        w for w in map(readable, weights) if w is not None and w.is_floating_point() and w.numel()
    ]
