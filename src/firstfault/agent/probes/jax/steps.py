"""The arguments and the loss of a jitted step: labels out of range, and NaN in either.

A step's loss is looked at once the next has been started, so the device is never left idle.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np

from ... import protocol
from ...hooks.jits import Function, Jits
from ...hooks.optax_optimizers import OptaxOptimizers
from ...patches import quietly
from ...probe import Observation, Probe
from ...state.losses import BadInput, Trend, bad_input
from ._labels import check_labels
from ._sinks import Sink, sinks_of

_MOST_SCALARS = 4
_FEW = 2**14  # elements of an output that may stand in for the loss
_SMALL = 2**18  # elements of an input on the host that may be searched in every step
_on_host, _leaves = Jits.on_host, jax.tree_util.tree_leaves


class _Call(NamedTuple):
    number: int
    data: list[tuple[int, Any]]  # the arguments that are no part of the state, by their index
    watched: list[Any]


class _Step:
    """What is known about one jitted function."""

    def __init__(self) -> None:
        self.sinks: set[Sink] | None = None
        self.names: list[str] = []  # of the flattened arguments
        self.data: list[int] = []
        self.watched: list[int] = []  # its scalar outputs, or else its smallest
        self.has_loss = False
        self.is_new = False  # it has just been compiled, beside which a read-back is nothing
        self.restart()

    def restart(self) -> None:
        """A notebook's next cell may train other weights with the same function."""
        self.is_spoiled = False
        self.trend = Trend()
        self.previous: _Call | None = None
        self.suspect: BadInput | None = None
        self.looks = self.next_look = 0  # at the weights, ever more seldom


def attach(probe: Probe) -> None:
    jits, watch = probe.hook(Jits), _Watch(probe)
    probe.on(jits.compiled, watch.compiled)
    probe.on(jits.called, watch.called)
    probe.on(probe.cell_started, watch.restart)


class _Watch:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._steps: WeakKeyDictionary[Function, _Step] = WeakKeyDictionary()
        self._optimizer = probe.hook(OptaxOptimizers)

    def restart(self) -> None:
        for step in self._steps.values():
            step.restart()

    def compiled(self, function: Function, jaxpr: Any, args: Any, kwargs: Any) -> None:
        step = self._steps.setdefault(function, _Step())
        sinks: set[Sink] = set()
        with quietly:  # this version's graphs are made otherwise
            sinks = sinks_of(jaxpr)
        # Later calls do not say which graph they ran, so only what holds for all is kept.
        step.sinks = sinks if step.sinks is None else step.sinks & sinks
        step.names, step.is_new = list(jaxpr.debug_info.arg_names or ()), True
        made = [variable.aval for variable in jaxpr.outvars]
        floats = [at for at, each in enumerate(made) if _is_float(each)]
        scalars = [at for at in floats if not made[at].shape]
        step.watched = sorted(scalars, key=lambda at: at != function.loss_at)[:_MOST_SCALARS]
        step.has_loss = bool(step.watched)
        if not step.has_loss:
            smallest = sorted(floats, key=lambda at: made[at].size)[:1]
            step.watched = [at for at in smallest if 0 < made[at].size <= _FEW]
        step.data = _not_returned(jaxpr, step.names)

    def called(self, function: Function, args: Any, kwargs: Any, output: Any) -> None:
        step = self._steps.get(function)
        if step is None or step.is_spoiled or not (step.sinks or function.is_training):
            return
        given = function.arguments(args, kwargs)
        if len(given) != len(step.names):  # another of its graphs ran
            return
        data = [(at, given[at]) for at in step.data]
        self._check_labels(function, step, function.calls, given, may_wait=step.is_new)
        step.is_new = False
        if function.is_training and step.watched and not step.is_spoiled:
            made = _leaves(output)
            call = _Call(function.calls, data, [made[at] for at in step.watched if at < len(made)])
            # The first is not put off: it may be the only one, and hold the whole training.
            previous, step.previous = step.previous if call.number > 1 else call, call
            if previous is not None:
                self._check_loss(function, step, previous, made)

    def _check_labels(
        self, function: Function, step: _Step, number: int, given: Any, may_wait: bool
    ) -> None:
        for (at, cut, _), classes, is_one_hot, line in step.sinks or ():
            labels = _read(given[at], may_wait)
            if labels is not None:
                labels = labels[tuple(slice(*axis) for axis in cut or ())]
                call = {"step": number, "function": function.name, "array": step.names[at]}
                step.is_spoiled |= check_labels(
                    self._probe, labels, classes, is_one_hot, line, call
                )

    def _check_loss(self, function: Function, step: _Step, call: _Call, made: list[Any]) -> None:
        losses = [_number(each) for each in map(_on_host, call.watched) if each is not None]
        if not losses:  # still on the accelerator, and these inputs are gone when it is read
            small = [(at, x) for at, x in call.data if type(x) is np.ndarray and x.size <= _SMALL]
            step.suspect = step.suspect or _first_bad(step, call._replace(data=small))
            return
        self._probe.watched("non-finite")
        loss = next((each for each in losses if not math.isfinite(each)), None)
        if loss is None:
            if step.has_loss:
                step.trend.add(losses[0])
            step.suspect = None
        elif call.number >= step.next_look:
            step.looks += 1
            step.next_look = call.number + 2**step.looks // 16
            self._check_labels(function, step, call.number, defaultdict(list, call.data), True)
            # A metric may be NaN in a healthy job, and so may a step that the optimizer skips.
            if not step.is_spoiled and (step.trend.has_blown_up or _has_spread(made)):
                step.is_spoiled, step.previous = True, None
                self._probe.report(self._explain(function, step, call, loss), protocol.LASTING)

    def _explain(self, function: Function, step: _Step, call: _Call, loss: float) -> Observation:
        found = None if step.trend.has_blown_up else step.suspect or _first_bad(step, call)
        if found is not None:
            return found.observation(
                function.line, found.batch, ["jax", "jitted"], function=function.name
            )
        lines = {"step": function.line, "optimizer": self._optimizer.line}
        facts = (
            ["jax", "jitted"] if jax.default_backend() == "cpu" else ["jax", "jitted", "by-step"]
        )
        facts += [] if step.has_loss else ["no-loss"]
        return step.trend.observation(loss, call.number, lines, self._optimizer.rate, facts)


def _number(array: Any) -> float:
    return float(np.abs(array).max() if array.ndim else array)


def _is_float(array: Any) -> bool:
    return hasattr(array, "dtype") and bool(jax.dtypes.issubdtype(array.dtype, np.floating))


def _not_returned(jaxpr: Any, names: list[str]) -> list[int]:
    """The arrays of each argument that does not come back in a like form, as the weights do."""
    made = Counter(variable.aval.str_short() for variable in jaxpr.outvars)
    arguments: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        arguments.setdefault(re.split(r"(?<!args)\W", name)[0], []).append(at)
    data: list[int] = []
    for leaves in arguments.values():
        forms = Counter(jaxpr.invars[at].aval.str_short() for at in leaves)
        if forms - made:
            data += leaves
        made -= forms
    return data


def _read(array: Any, may_wait: bool) -> Any:
    held = _on_host(array)
    if held is None and may_wait and isinstance(array, jax.Array):
        with quietly:  # donated, or spread over other hosts
            return np.asarray(array)
    return held


def _first_bad(step: _Step, call: _Call) -> BadInput | None:
    for at, array in call.data:
        values = _read(array, may_wait=True) if _is_float(array) else None
        if values is not None and (found := bad_input(step.names[at], values)):
            return found._replace(batch=call.number)
    return None


def _has_spread(outputs: list[Any]) -> bool:
    """To the weights or the gradients that the step returns."""
    arrays = (_read(each, may_wait=True) for each in outputs if _is_float(each) and each.shape)
    return any(each is not None and not np.isfinite(each).all() for each in arrays)
