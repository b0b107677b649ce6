"""The loss, gradient norm and learning rate of a sample of the steps, for the report's chart."""

from __future__ import annotations

from ...hooks.readings import Reading, Readings
from ...probe import Probe
from .._curve import Curve
from ._rates import rate_of


def attach(probe: Probe) -> None:
    curve, readings = Curve(probe), probe.hook(Readings)

    def taken(reading: Reading) -> None:
        if not (reading.is_early or reading.is_skipped):
            curve.add(
                reading.step,
                # Accumulation divides each by their number.
                loss=sum(reading.losses) if reading.losses else None,
                gradient_norm=reading.gradient_norm,
                learning_rate=rate_of(reading.optimizer) if reading.optimizer else None,
            )
        if curve.is_due(curve.next_step):
            readings.want(curve.next_step)

    probe.on(readings.taken, taken)
