"""The loss, gradient norm and learning rate of a sample of the steps, for the report's chart."""

from __future__ import annotations

from ...hooks.readings import Reading, Readings
from ...probe import Probe
from .._curve import Curve
from ._rates import rate_of


def attach(probe: Probe) -> None:
    curve = Curve(probe)

    def taken(reading: Reading) -> None:
        losses = reading.losses
        is_wanted = curve.is_due(reading.step) or not (reading.is_finite and reading.is_loss_finite)
        if is_wanted and not (reading.is_early or reading.is_skipped):
            curve.add(
                reading.step,
                loss=sum(losses) if losses else None,  # accumulation divides each by their number
                gradient_norm=reading.gradient_norm,
                learning_rate=rate_of(reading.optimizer) if reading.optimizer else None,
            )

    probe.on(probe.hook(Readings).taken, taken)
