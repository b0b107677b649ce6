"""Spares most steps on a CPU the walk through their graph.

Where a stock loss of the model's output is finite, only the model can spoil the gradients. Then of
all that the loss saved only its target is needed, and the rest can wait for a fault.
"""

from __future__ import annotations

from functools import partial
from math import isfinite
from typing import Any, Callable

from .calls import Call
from .passes import LinesOf, Pass
from .tensors import Held

Postponed = Callable[[LinesOf], Pass]

_LOSSES = {"nll_loss", "mse_loss", "binary_cross_entropy_with_logits", "smooth_l1_loss"}
_HARMLESS = {"log_softmax", "clone", "permute", "squeeze", "to_copy", "transpose", "view"}


class Usual:
    """A pass is taken to be like an earlier one if it has as many nodes and ends in the same."""

    def __init__(self, one: Pass, loss: Any, nodes: int) -> None:
        self._at, self._end, self._nodes = one.at, type(loss.grad_fn), nodes

    @classmethod
    def of(cls, one: Pass, losses: list[Any], nodes: int) -> Usual | None:
        if len(losses) != 1 or not losses[0].is_cpu or not one.names:
            return None
        if one.names[-1] not in _LOSSES or not _HARMLESS.issuperset(one.names[:-1]):
            return None
        # It is missing where reading it would run a hook.
        return cls(one, losses[0], nodes) if one.operations[-1].saved.get("target") else None

    def postpone(
        self, loss: Any, value: float | None, nodes: int, live: list[Call]
    ) -> Postponed | None:
        """None unless this pass is a usual one."""
        end = loss.grad_fn
        if (
            nodes == self._nodes
            and type(end) is self._end
            and value is not None
            and isfinite(value)
        ):
            return partial(self._pass_of, loss, live, Held(end._saved_target, True))
        return None

    def _pass_of(self, loss: Any, live: list[Call], target: Held, lines_of: LinesOf) -> Pass:
        one = Pass([loss], live, lines_of)
        one.at = self._at
        for last in one.operations[-1:]:
            last.saved["target"] = target
        return one
