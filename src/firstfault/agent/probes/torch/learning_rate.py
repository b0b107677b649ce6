"""A learning rate that has reached 0 with most of the training still to come, or never left it."""

from __future__ import annotations

import linecache
import re
from typing import Any
from weakref import WeakKeyDictionary

import torch

from ... import protocol
from ...frames import SourceLine, locals_of, stack, users_line
from ...hooks import dynamo
from ...hooks.steps import Steps
from ...patches import quietly
from ...probe import Observation, Probe
from .._loops import Loop, enclosing_loops, users_lines
from .._zero_rate import PATIENCE, is_negligible
from ._rates import rate_of

RULE = "rate-stays-zero"
_SETS_RATE = re.compile(r"param_groups|warm|adjust|sched", re.IGNORECASE)


class _History:
    def __init__(self, optimizer: Any) -> None:
        self.built_in = users_lines()
        self.was_built_at_zero = rate_of(optimizer) == 0
        self.scheduler: tuple[str, SourceLine | None] | None = None
        self.peak = 0.0
        self.before = self.at_zero = self.last_step = 0
        self.first_step = 0  # at zero
        self.share_done = (0.0, 1.0)  # at least and at most, then


def attach(probe: Probe) -> None:
    if probe.is_rehearsal:  # its schedules are cut short
        return
    rates = _Rates(probe)
    dynamo.observe(
        probe.patches, torch.optim.lr_scheduler.LRScheduler, "__init__", after=rates.scheduled
    )


class _Rates:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._steps = steps = probe.hook(Steps)
        self._histories: WeakKeyDictionary[Any, _History] = WeakKeyDictionary()
        probe.on(steps.optimizer_built, self._built)
        probe.on(steps.before_update, self._updating)

    def _built(self, optimizer: Any, _: object) -> None:
        self._histories[optimizer] = _History(optimizer)

    def scheduled(self, _: None, scheduler: Any, /, *args: Any, **kwargs: Any) -> None:
        line = users_line(building=scheduler)
        self._histories[scheduler.optimizer].scheduler = type(scheduler).__name__, line

    def _updating(self, optimizer: Any) -> None:
        rate, history = rate_of(optimizer), self._histories.get(optimizer)
        # A loop with no backward pass only winds a schedule on.
        if rate is None or history is None or not self._steps.has_passed:
            return
        if not history.last_step:
            self._probe.watched("learning-rate")
        history.last_step = self._steps.number
        if not is_negligible(rate, history.peak):
            if rate > history.peak:
                history.peak = rate
            history.before, history.at_zero = history.before + history.at_zero + 1, 0
            return
        history.at_zero += 1
        if history.at_zero == 1:
            history.first_step, history.share_done = self._steps.number, _share_done(history)
        elif history.at_zero % PATIENCE == 0 and not self._another_trains():
            self._judge(optimizer, history, rate)

    def _another_trains(self) -> bool:
        """A rate of 0 is one way to hold a part of the model still."""
        recent = self._steps.number - PATIENCE
        return any(h.last_step > recent and not h.at_zero for h in self._histories.values())

    def _judge(self, optimizer: Any, history: _History, rate: float) -> None:
        if history.peak:
            least, most = history.share_done
            if most > 0.5 and (least > 0.5 or history.at_zero < history.before):
                return
            effect = protocol.LASTING
        else:
            effect = protocol.NOTE if _may_be_warming_up(history) else protocol.LASTING
        name, line = history.scheduler or (None, None)
        values = {"step": history.first_step, "scheduler": name}
        details = {"peak": history.peak or None, "rate": rate or None}
        line = line or self._steps.optimizers.get(optimizer)
        facts = ["pytorch", "decayed" if history.peak else "from-the-start"]
        facts += ["scheduled"] if name else []
        self._probe.report(Observation(RULE, line, values, details, facts, "likely"), effect)


def _training_loops(history: _History) -> list[Loop]:
    """A loop that also builds the optimizer goes over folds or trials."""
    return [loop for loop in enclosing_loops() if not any(map(loop.holds, history.built_in))]


def _share_done(history: _History) -> tuple[float, float]:
    done, total = _trainers_progress() or (None, None)
    for loop in [] if total else _training_loops(history)[:1]:
        done, total = loop.done, loop.total
    return (done / total, (done + 1) / total) if total and done is not None else (0.0, 1.0)


def _trainers_progress() -> tuple[int, int] | None:
    """Steps made and planned, under transformers' Trainer or Lightning's."""
    for frame in stack():
        module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        with quietly:
            if module == "transformers.trainer" and function == "train":
                state = locals_of(frame)["self"].state
                return state.global_step, state.max_steps
            if module.endswith("loops.fit_loop") and function == "run":
                trainer = locals_of(frame)["self"].trainer
                batches = trainer.num_training_batches * (trainer.max_epochs or -1)
                limits = (batches / trainer.accumulate_grad_batches, trainer.max_steps)
                return trainer.global_step, int(min(limit for limit in limits if limit > 0))
    return None


def _may_be_warming_up(history: _History) -> bool:
    """A warm-up by epoch spends its whole first epoch at 0."""
    if any(frame.f_globals.get("__name__") == "transformers.trainer" for frame in stack()):
        return False  # it steps the schedule with each update
    loops = _training_loops(history)
    if _share_done(history)[0] >= 0.5 or (len(loops) > 1 and (loops[0].done or 0) >= 2):
        return False
    if history.scheduler or not history.was_built_at_zero:
        return True
    # The loop may set the rate itself, by the epoch.
    paths = {line.path for line in history.built_in}
    return any(_SETS_RATE.search(text) for path in paths for text in linecache.getlines(path))
