"""Records a sample of the steps, which thins out as the run grows."""

from __future__ import annotations

import math

from .. import protocol
from ..probe import Probe

_GROWTH = 40  # at first each gap is this fraction of the steps so far
# A process's journal is bounded, and a search trains many models. Findings must still fit.
_HALVED_AFTER, _MOST_POINTS = 200, 900


class Curve:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._last = self.next_step = self._points = 0
        self._was_finite = True
        probe.on(probe.cell_started, self._restart)

    def is_due(self, step: int) -> bool:
        return not self._last <= step < self.next_step and self._points < _MOST_POINTS

    def add(self, step: int, **values: float | None) -> None:
        known = {name: value for name, value in values.items() if value is not None}
        is_finite = all(map(math.isfinite, known.values()))
        is_first_nan = self._was_finite and not is_finite
        if known and (is_first_nan or self.is_due(step)):
            self._last, self._points = step, self._points + 1
            growth = _GROWTH >> (self._points // _HALVED_AFTER) or 1
            self.next_step = step + (step // growth or 1)
            self._was_finite &= is_finite
            self._probe.emit(protocol.MEASURED, step=step, **known)

    def _restart(self) -> None:
        self._last = self.next_step = self._points = 0
        self._was_finite = True
