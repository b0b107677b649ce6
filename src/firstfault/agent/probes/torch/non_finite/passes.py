"""One pass as its graph shows it, taken before the backward pass frees what the graph has saved.

It is a series of model calls, which can be replayed, and of the operations around them.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable, NamedTuple

import torch

from ....frames import Instruction, users_instruction
from .calls import MOST_BYTES, Call
from .faults import PASSING, SQUASHING, Source, operation_name
from .lines import Signature
from .tensors import Held

_MOST_NODES = 256
_LEAF = "AccumulateGrad"
_SETTINGS = ("dim", "exponent", "ignore_index", "other", "self_sym_numel")
_HAVE_A_SOURCE = {"log", "log1p", "log2", "log10", "log_softmax", "softmax", "sqrt", "mul"}

LinesOf = Callable[["list[int]", Signature], "list[Instruction | None]"]
name_of = functools.lru_cache(maxsize=1024)(operation_name)


class Operation(NamedTuple):
    number: int  # autograd's, which counts up
    name: str
    saved: dict[str, Any]  # tensors are Held
    source: tuple[str, int] | None  # the name and number of the node that made its operand
    at: Instruction | None

    def operands(self) -> dict[str, Any]:
        values = {k: v.get() if isinstance(v, Held) else v for k, v in self.saved.items()}
        return {name: value for name, value in values.items() if value is not None}


class Pass:
    """Few of them are ever read, so it notes the least that it can."""

    def __init__(self, losses: list[Any], live: list[Call], lines_of: LinesOf) -> None:
        self.at = users_instruction()
        self.losses: list[Any] = []
        self.calls: list[Call] = []
        self._leaves: list[Any] = []
        self.size = 0
        nodes = self._walk(losses, live)
        self._numbers, self._noted = sorted(nodes), []
        names, places = [], []
        for number in self._numbers:
            node = nodes[number]
            name = name_of(node.name())
            source = _source(node) if name in _HAVE_A_SOURCE else None
            names.append(name)
            self._noted.append((number, name, self._hold(node), source))
        if len(self.calls) > 1:
            self.calls.sort(key=lambda call: call.first)
        for call in self.calls:
            self.size += call.size
            places.append(call.at and call.at[1:])  # a code object is slow to hash
        self.names = tuple(names)
        self.signature = tuple(places), self.names
        self._places = lines_of(self._numbers, self.signature)

    @functools.cached_property
    def operations(self) -> list[Operation]:
        return [Operation(*noted, at) for noted, at in zip(self._noted, self._places)]

    def data(self) -> list[Any]:
        """The tensors that came from outside the graph, the model's arguments first."""
        held = [each for call in self.calls for each in call.inputs]
        for operation in self.operations:
            held += [each for each in operation.saved.values() if isinstance(each, Held)]
        tensors = (each.get() for each in held if not each.has_gradient)
        return [tensor for tensor in tensors if tensor is not None and tensor.dim()]

    def weights(self) -> list[Any]:
        models = [model for model in (call.module() for call in self.calls) if model is not None]
        found = [*(weight for model in models for weight in model.parameters()), *self._leaves]
        return list({id(weight): weight for weight in found}.values())

    def position_of(self, operation: Operation) -> int:
        return self._numbers.index(operation.number)

    def source_of(self, operation: Operation) -> Source | None:
        if operation.source is None:
            return None
        name, number = operation.source
        return Source(name, next((o.at for o in self.operations if o.number == number), None))

    def _walk(self, losses: list[Any], live: list[Call]) -> dict[int, Any]:
        """The nodes outside the calls, by their numbers."""
        nodes: dict[int, Any] = {}
        waiting = []
        for loss in losses:
            waiting.append(loss.grad_fn)
            if loss.numel() == 1:
                self.losses.append(loss.detach())
        while waiting:
            node = waiting.pop()
            if node is None:
                continue
            if type(node).__name__ == _LEAF:
                self._leaves.append(node.variable)
                continue
            number = node._sequence_nr()
            for call in live:
                if call.first <= number < call.end:
                    if call not in self.calls:
                        self.calls.append(call)
                        waiting += call.edges
                    break
            else:
                if number not in nodes and len(nodes) < _MOST_NODES:
                    nodes[number] = node
                    for following, _ in node.next_functions:
                        waiting.append(following)
        return nodes

    def _hold(self, node: Any) -> dict[str, Any]:
        saved = saved_by(node)
        for name, value in saved.items():
            if not isinstance(value, torch.Tensor):
                continue
            saved[name] = None
            if value.layout is torch.strided and not value.is_nested:
                fits = self.size + value.nbytes <= MOST_BYTES
                saved[name] = Held(value, fits)
                self.size += value.nbytes if fits else 0
        return saved


def saved_by(node: Any) -> dict[str, Any]:
    saved = {}
    for name, attribute, packed in _saved_names(node.__class__):
        try:
            # Unpacking through a hook would run a checkpoint's code again.
            if not (packed and getattr(getattr(node, packed), "unpack_hook", None)):
                saved[name] = getattr(node, attribute)
        except RuntimeError:  # an earlier backward pass has freed it
            continue
    return saved


@functools.lru_cache(maxsize=1024)
def _saved_names(kind: Any) -> list[tuple[str, str, str | None]]:
    """Each name with its attribute, and for a tensor the attribute that gives it still packed."""
    names = [name[len("_saved_") :] for name in dir(kind) if name.startswith("_saved_")]
    if kind.__name__.startswith("NllLoss"):  # its scores are the log-softmax's result
        names = ["target", "ignore_index"]
    found = []
    for name in names:
        packed = sys.intern(f"_raw_saved_{name}") if hasattr(kind, f"_raw_saved_{name}") else None
        if packed or name in _SETTINGS:
            found.append((name, sys.intern(f"_saved_{name}"), packed))
    return found


def _source(node: Any) -> tuple[str, int] | None:
    for _ in range(6):
        for following, _ in node.next_functions:
            if following is not None:
                break
        else:
            return None
        node, name = following, name_of(following.name())
        if name in SQUASHING or name in ("masked_fill", "relu"):
            return name, node._sequence_nr()
        if name not in PASSING and name != "log_softmax":
            break
    return None
