"""When a learning rate counts as 0, for every framework."""

from __future__ import annotations

PATIENCE = 10  # updates: a cosine touches 0 and rises again
_NEGLIGIBLE = 1e-6  # of the peak. OneCycleLR ends at 4e-6.
_SMALLEST_RATE = 1e-8  # that anyone chooses. After a range test the peak says nothing.


def is_negligible(rate: float, peak: float) -> bool:
    return rate <= _SMALLEST_RATE and rate <= peak * _NEGLIGIBLE
