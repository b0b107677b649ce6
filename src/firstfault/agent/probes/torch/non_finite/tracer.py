"""Follows NaN and infinity from operator to operator during a replay.

Each non-finite tensor carries the fault that it descends from. So one that never reaches the
output, such as a mask's -inf, is never blamed.
"""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import replace
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ....frames import Instruction, instruction_among, stack
from ....hooks.modules import running_module, sequence_number
from ....hooks.readings import readable
from ....patches import quietly
from .faults import PASSING, SOFTMAXES, SQUASHING, Fault, Layer, Source, explain, is_half
from .passes import name_of
from .tensors import has_nan, is_non_finite, may_be_mask, tensors_in


class Collective(BaseException):
    """Ends a replay before it talks to other ranks. The model's `except Exception` misses it."""


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, call_at: Instruction | None, undo: ExitStack) -> None:
        super().__init__()
        self.latest: Fault | None = None
        self.nodes: dict[int, tuple[Instruction | None, Layer | None]] = {}  # by sequence number
        self.steep: dict[int, Fault] = {}  # the same, for operations with an infinite slope
        self.sources: dict[int, Source] = {}  # by storage, as are the next two
        self._faults: dict[int, Fault] = {}
        self._own: set[int] = set()
        self._ignored_labels: Fault | None = None
        self._call_at, self._undo = call_at, undo
        self._outer: set[FrameType] = set(stack())
        self._modules: dict[int, Layer | None] = {}

    def fault_of(self, tensor: Any) -> Fault:
        """Of a tensor that is not finite."""
        known = self._faults.get(storage_of(tensor))
        return known or Fault("given", tensor=tensor.detach(), is_nan=has_nan(tensor))

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "c10d" in operator.namespace:
            raise Collective
        schema = operator._schema.arguments
        operands = {**dict(zip((each.name for each in schema), args)), **(kwargs or {})}
        if isinstance(operands.get("generator"), torch.Generator):
            generator = operands["generator"]
            self._undo.callback(generator.set_state, generator.get_state())
        written = [each.name for each in schema if each.alias_info and each.alias_info.is_write]
        for name in written:
            operands[name] = self._before_writing(operands.get(name))
        result = operator(*args, **(kwargs or {}))
        if torch._C._current_autograd_node() is None:
            with quietly:
                self._note(name_of(operator.overloadpacket.__name__), operands, result)
        return result

    def _before_writing(self, value: Any) -> Any:
        """Returns a copy to explain the operation by, and arranges to restore the job's tensors."""
        copy = value
        for tensor in tensors_in(value):
            copy = tensor.detach().clone()
            if storage_of(tensor) not in self._own:
                self._undo.callback(tensor.data.copy_, copy)
            self._faults.pop(storage_of(copy), None)
            if storage_of(tensor) in self._faults:
                self._faults[storage_of(copy)] = self._faults[storage_of(tensor)]
        return copy

    def _note(self, name: str, operands: dict[str, Any], result: Any) -> None:
        at, module = self._place()
        self.nodes.setdefault(sequence_number() - 1, (at, module))
        inputs = [
            each for each in tensors_in(list(operands.values())) if readable(each) is not None
        ]
        storages = [storage_of(each) for each in inputs]
        source = self.sources.get(storages[0]) if storages else None
        outputs = list(tensors_in(result, 1))
        operands = {**operands, "result": outputs[0], "result0": outputs[0]}
        if steep := explain(name, operands, is_backward=True):
            self.steep[sequence_number() - 1] = steep
        if name == "nll_loss" and (ignored := explain(name, operands)):
            self._ignored_labels = replace(ignored, at=at, module=module)
        for output in outputs:
            storage = storage_of(output)
            if storage in storages:  # a view
                continue
            self._own.add(storage)
            self.sources.pop(storage, None)
            if name in SQUASHING or (source and name in PASSING):
                self.sources[storage] = source if source and name in PASSING else Source(name, at)
            if "empty" not in name and is_non_finite(output):
                fault = self._origin(name, operands, inputs, output)
                if fault.operation is None:
                    fault = replace(fault, operation=name, at=at, module=module)
                    fault.source = fault.source or source
                self._faults[storage] = self.latest = fault
            elif output.untyped_storage().nbytes() <= output.nbytes:  # all of it is finite
                self._faults.pop(storage, None)

    def _origin(self, name: str, operands: dict[str, Any], inputs: list[Any], output: Any) -> Fault:
        """The fault that the output inherits, or a new one whose operation is left open."""
        bad = [each for each in inputs if is_non_finite(each)]
        is_nan = has_nan(output)
        new = Fault("other", bad=~output.isfinite(), is_nan=is_nan, is_half=is_half(operands))
        if not bad:
            numbers = [each for each in operands.values() if isinstance(each, float)]
            if not all(map(math.isfinite, numbers)):
                return replace(new, reason="other" if is_nan else "constant")
            known = explain(name, operands)
            if known and known.reason == "zero-divisor" and self._ignored_labels:
                return self._ignored_labels  # the sum of no losses over the count of no labels
            if known:
                return replace(known, operation=None, is_nan=is_nan)
            return replace(new, reason="overflow" if new.is_half or not is_nan else "other")
        bad.sort(key=lambda each: (not has_nan(each), self.fault_of(each).reason == "constant"))
        fault = self.fault_of(bad[0])
        if is_nan and fault.reason in ("constant", "given") and may_be_mask(bad[0]):
            mask = Source("mask", fault.at)
            if name in SOFTMAXES:
                return replace(new, reason="masked-row", bad=output.isnan(), source=mask)
            if fault.reason == "constant":
                return replace(new, reason="masked-value", source=mask)
        return fault

    def _place(self) -> tuple[Instruction | None, Layer | None]:
        frames = list(stack())
        inner = [frame for frame in frames if frame not in self._outer]
        # Naming a module goes through all of them, so it is done once for each.
        calls = (f.f_locals.get("self") for f in inner if f.f_code.co_name == "_call_impl")
        owner = next(calls, None)
        if id(owner) not in self._modules:
            name = running_module(frames)
            self._modules[id(owner)] = Layer(name, type(owner).__name__) if name else None
        return instruction_among(inner) or self._call_at, self._modules[id(owner)]


def storage_of(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)
