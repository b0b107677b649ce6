"""Notices the first NaN or infinity of a training run before its update, and traces it."""

from __future__ import annotations

import atexit
import math
import re
import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

import torch

from .... import protocol
from ....frames import is_users, locals_of, stack, users_line, variables_in
from ....hooks import dynamo
from ....hooks.batches import Batches
from ....hooks.exceptions import Exceptions, frames_of
from ....hooks.operators import Operators
from ....hooks.readings import Reading, Readings, gradients_of
from ....hooks.steps import Steps
from ....patches import quietly
from ....probe import Observation, Probe
from .faults import Fault
from .history import Histories
from .observations import Scene, observe
from .passes import Pass
from .recorder import Recorder
from .samples import Finder
from .search import backward_fault, forward_fault
from .tensors import has_nan, is_non_finite, is_tensor

_MOST_TRACES = 6  # each costs about as much as a few steps
_SKIPS_BEFORE_A_TRACE = 3
_ABOUT_NAN = re.compile(r"\b(nans?|inf)\b|finite|invalid values|between 0 and 1", re.IGNORECASE)


def attach(probe: Probe) -> None:
    _Monitor(probe)


class _Monitor:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._steps, self._readings = probe.hook(Steps), probe.hook(Readings)
        self._batches = probe.hook(Batches)
        self._recorder, self._histories = Recorder(probe), Histories(probe)
        self._own_norms: list[float] = []
        self._restart()
        probe.on(probe.cell_started, self._restart)
        probe.on(self._steps.optimizer_built, self._restart)
        probe.on(self._readings.gathering, self._gather)
        probe.on(self._readings.taken, self._check)
        probe.on(probe.hook(Exceptions).uncaught, self._check_at_error)
        at_exit = dynamo.listener(self._check_at_exit)
        probe.patches.observe(sys, "exit", before=at_exit)
        atexit.register(at_exit)
        probe.patches.on_undo(lambda: atexit.unregister(at_exit))
        for name in ("isnan", "isfinite"):
            with quietly:
                probe.on(probe.hook(Operators).before(name), self._check_with_the_job)

    def _restart(self, *_: Any) -> None:
        self._traces_left, self._skips = _MOST_TRACES, 0
        self._was_finite = self._is_reported = False
        self._pending: Observation | None = None  # traced, and a fault unless the job mends it
        self._unplaced: tuple[Observation, object, int] | None = None

    def _gather(self, optimizer: Any) -> None:
        if optimizer is not None or self._steps.optimizers:
            self._histories.ask_first_weights(optimizer)
        else:  # the job updates its weights itself
            self._histories.ask_first_own_weights(self._own_weights())
            self._readings.ask_norms(self._gradients(None), self._own_norms.extend)

    def _own_weights(self) -> list[Any]:
        return [weight for each in self._recorder.passes for weight in each.weights()]

    def _gradients(self, optimizer: Any) -> list[Any]:
        if self._steps.optimizers:
            return self._readings.gradients(optimizer)
        return gradients_of(self._own_weights())

    def _check(self, reading: Reading) -> None:
        if self._own_norms:
            norm = math.hypot(*self._own_norms)
            reading = reading._replace(gradient_norm=norm, is_finite=math.isfinite(norm))
            self._own_norms.clear()
        self._histories.catch_up()
        if reading.losses:
            self._probe.watched("non-finite")
        if not reading.is_early:
            self._skips = self._skips + 1 if reading.is_skipped else 0
        if self._unplaced is not None and self._is_reported:
            self._place_earlier_fault(*self._unplaced)
        if not reading.is_loss_finite:
            self._check_losses()
        elif not reading.is_finite and any(map(is_non_finite, self._gradients(reading.optimizer))):
            self._check_gradients(reading)
        elif not reading.is_early:
            self._was_finite, self._is_reported, self._pending = True, False, None
            self._histories.add(reading)
        self._recorder.drop_passes(with_calls=reading.is_early)

    def _check_losses(self) -> None:
        bad = [one for one in self._recorder.passes if any(map(is_non_finite, one.losses))]
        if bad and self._may_trace():
            self._report(self._trace_loss(bad[0], stack()))
        self._was_finite = False

    def _check_gradients(self, reading: Reading) -> None:
        """They are a fault once an update applies them, or a scaler cannot get rid of them."""
        is_applied = not (reading.is_skipped or reading.is_early)
        may_overflow = not is_applied and reading.scale is not None and reading.scale >= 1
        is_due = self._skips + reading.is_early == _SKIPS_BEFORE_A_TRACE or not may_overflow
        if is_due and self._pending is None and self._recorder.passes and self._may_trace():
            try:
                self._pending = self._trace_gradients(may_overflow)
            except Exception:
                self._pending = None if may_overflow else self._untraced("backward")
        if self._pending is not None and not reading.is_early:
            self._report(self._pending)
        self._was_finite &= not is_applied

    def _trace_gradients(self, may_overflow: bool) -> Observation | None:
        passes = self._recorder.passes
        traced = ((backward_fault(one), one) for one in passes)
        fault, one = next((each for each in traced if each[0]), (None, passes[-1]))
        if may_overflow and (fault is None or fault.reason in ("overflow", "other", "unknown")):
            return None
        seen = self._observe(fault or Fault("unknown", is_backward=True), one, stack())
        if seen.rule == "nan-not-traced" and _has_other_ranks():
            if fault is None:  # all is well here: the rank that made it says so
                self._is_reported = True
                return None
            return seen._replace(facts=[*seen.facts, "other-ranks"], confidence="likely")
        return seen

    # The job, or a library, may notice a NaN first, and never get to the update.

    def _check_with_the_job(self, _: Any, args: Any, __: Any) -> None:
        """It tests its loss, so it is about to wait for the GPU itself."""
        loss = args[0]
        if loss.grad_fn is None or loss.numel() != 1 or self._pending or self._is_reported:
            return
        with quietly, Operators.as_if_outside():
            # A job that skips many such batches must leave some traces for a later fault.
            if self._traces_left > _MOST_TRACES // 2 and is_non_finite(loss):
                self._hold_trace([loss], list(stack()))
                if self._pending and "ipykernel" in sys.modules:  # a cell has no exit
                    self._probe.report(self._pending, protocol.WARNING)

    def _check_at_error(self, error: BaseException) -> None:
        self._recorder.lines.pause()
        is_check = isinstance(error, (AssertionError, FloatingPointError))
        if is_check or _ABOUT_NAN.search(str(error.args[:1])):
            frames = [frame for frame, _ in frames_of(error)][::-1]
            scopes = [frame.f_locals for frame in frames]
            dynamo.listener(self._check_at_end)(scopes, frames, any_shape=True)

    def _check_at_exit(self, *_: Any) -> None:
        self._recorder.lines.pause()
        if self._steps.optimizers or self._pending:
            frames = list(stack())
            scopes = [locals_of(frame) for frame in frames if is_users(frame)]
            self._check_at_end([*scopes, vars(sys.modules["__main__"])], frames, any_shape=False)

    def _check_at_end(self, scopes: list[Any], frames: list[FrameType], any_shape: bool) -> None:
        if torch.cuda.is_initialized() and not torch.cuda.current_stream().query():
            return  # the job has not just read a value, and a hung GPU would keep it from ending
        self._readings.take_early()
        if self._pending is None and not self._is_reported:
            values = [value for scope in scopes for value in list(scope.values())]
            made = [each for each in values if is_tensor(each) and each.grad_fn is not None]
            bad = [each for each in made if each.numel() == 1 and is_non_finite(each)]
            self._hold_trace(bad or [each for each in made if any_shape and has_nan(each)], frames)
        if self._pending is not None:
            self._report(self._pending)

    def _hold_trace(self, tensors: list[Any], frames: list[FrameType]) -> None:
        one = self._recorder.pass_of(tensors)
        # Without a call of this step, they are left over from an earlier one, or no loss at all.
        if one.calls and self._may_trace():
            self._pending = self._trace_loss(one, frames)
            self._readings.want()  # a finite update shows that the job has mended it

    # Tracing and reporting.

    def _may_trace(self) -> bool:
        if self._is_reported or not self._traces_left:
            return False
        self._traces_left -= 1
        return True

    def _trace_loss(self, one: Pass, frames: Iterable[FrameType]) -> Observation:
        try:
            return self._observe(forward_fault(one), one, frames)
        except Exception:
            return self._untraced("loss")

    def _untraced(self, where: str) -> Observation:
        """The trace itself failed, as when memory ran out. The step is still worth knowing."""
        values, facts = {"step": self._steps.number}, ("pytorch", "trace-failed", where)
        return Observation(
            "nan-not-traced", users_line(), values, {"what": "NaN or infinity"}, facts
        )

    def _observe(self, fault: Fault, one: Pass, frames: Iterable[FrameType]) -> Observation:
        data, step, frames = one.data(), self._steps.number, list(frames)
        running = " ".join(str(frame.f_globals.get("__name__")) for frame in frames)
        holds = {
            "trainer": "transformers.trainer" in running,
            "lightning": "lightning" in running,
            "transformers": "transformers" in sys.modules,
            "notebook": "ipykernel" in sys.modules,
            "autocast": any(call.autocast for call in one.calls),
        }
        finder = Finder(self._batches, data, list(variables_in(frames)), step)
        training = self._histories.latest(one.weights(), holds["trainer"])
        facts = tuple(filter(holds.get, holds))
        seen = observe(fault, Scene(step, one.at, data, finder, training, self._was_finite, facts))
        if seen.line is None and fault.position is not None:
            self._unplaced = seen, one.signature, fault.position
        return seen

    def _report(self, seen: Observation) -> None:
        self._is_reported, self._pending = True, None
        self._probe.report(seen, protocol.LASTING)

    def _place_earlier_fault(self, seen: Observation, signature: object, position: int) -> None:
        """A branch of the loss that ran for the first time has no lines until it runs again."""
        for one in self._recorder.passes:
            if one.signature == signature and (at := one.operations[position].at):
                self._unplaced = None
                self._report(seen._replace(line=at.line, span=at.columns, places={}))


def _has_other_ranks() -> bool:
    ranks = torch.distributed
    return bool(ranks.is_available() and ranks.is_initialized() and ranks.get_world_size() > 1)
