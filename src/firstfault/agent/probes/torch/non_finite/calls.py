"""Keeps what is needed to run a model's call again: its arguments, random state and precision.

A record hangs on the graph of the call's output, so it is freed with it, or at the step's end.
The call of a usual pass is spared that: its record is kept for the step, without the output.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch

from ....frames import Instruction, users_instruction
from ....hooks import Gate
from ....hooks.modules import Modules, sequence_number
from ....patches import quietly
from .tensors import Held, is_tensor, tensors_in

#: Activations are held up to this many bytes in all, and beyond it only while the job keeps them.
MOST_BYTES = 16 * 2**20
_MOST_KEPT_BYTES = 2**20  # of arguments, which outlive the graph if no step follows the call
_MOST_CALLS = 32  # a loop over time steps may make thousands
_OUR_FRAMES = 5  # at least, from `Call.__init__` out to the hook on modules


class Call:
    def __init__(self, module: Any, args: Any, kwargs: Any, room: int, state: Any) -> None:
        """`state` stands in for the CPU's random state, where the model draws no numbers."""
        self.module = weakref.ref(module)
        self.at: Instruction | None = users_instruction(skipped=_OUR_FRAMES)
        self.size, self.has_returned = 0, False
        self.inputs: list[Held] = []
        self.outputs: list[Held] = []
        self.edges: list[Any] = []  # the nodes that made its arguments
        self._room = room
        self.arguments: Any = tuple(map(self._hold, args)), self._hold(kwargs) if kwargs else {}
        state = torch.default_generator.get_state() if state is None else state
        self.random_states: dict[int | None, Any] = {None: state}
        if torch.cuda._initialized and not torch.cuda.is_current_stream_capturing():
            device = torch.cuda.current_device()
            self.random_states[device] = random_state(device)
        self.autocast = _autocast() if torch._C._is_any_autocast_enabled() else {}
        self.first = self.end = sequence_number()  # the numbers of its nodes

    def finish(self, output: Any) -> bool:
        """Returns whether the output has a graph to hang on."""
        self.end, self.has_returned = sequence_number(), True
        for tensor in [output] if type(output) is torch.Tensor else tensors_in(output):
            node = tensor.grad_fn
            if node is not None:
                self.outputs.append(self._hold_activation(tensor))
                node.metadata.setdefault("firstfault", []).append(self)
        return bool(self.outputs)

    def release(self) -> None:
        self.arguments, self.size = None, 0
        self.inputs, self.outputs, self.edges, self.random_states = [], [], [], {}

    def _hold(self, value: Any) -> Any:
        kind = type(value)
        if kind is torch.Tensor:
            return self._hold_input(value) or value
        if kind in (tuple, list):
            return kind(map(self._hold, value))
        if kind is dict:
            return {name: self._hold(each) for name, each in value.items()}
        held = [self._hold_input(tensor) for tensor in tensors_in(value)]
        return (is_tensor(value) and held[0]) or value

    def _hold_input(self, tensor: Any) -> Held | None:
        if tensor.layout is not torch.strided or tensor.is_inference():
            return None
        if tensor.requires_grad:
            if tensor.grad_fn is not None:
                self.edges.append(tensor.grad_fn)
            held = self._hold_activation(tensor)
        else:  # the graph holds a batch's own tensors until the end of the backward pass anyway
            held = Held(tensor, True)
            self.size += tensor.nbytes
        self.inputs.append(held)
        return held

    def _hold_activation(self, tensor: Any) -> Held:
        size = tensor.nbytes
        if size > self._room:
            return Held(tensor, False)
        self.size += size
        self._room -= size
        return Held(tensor, True)


class Calls(Gate):
    """The calls of this step whose graphs are alive. It is due where `finish` is needed."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._references: list[weakref.ref[Call]] = []
        self.unfinished: Call | None = None  # it stays if the call raises
        self._usual_model: weakref.ref[Any] | None = None
        self._unused_state: Any = None  # a random state, if that model draws no numbers
        self._kept: Call | None = None  # of that model
        self._has_any = False

    def expect(self, call: Call | None) -> None:
        """Takes each step's first call of this model to be like this one, which has just run."""
        self._usual_model = self._unused_state = None
        if call is not None:
            self._usual_model, before = call.module, call.random_states[None]
            self._unused_state = before if before.equal(random_state(None)) else None

    def live(self) -> list[Call]:
        if not self._is_due:
            self._keep()
        calls = [] if self._kept is None else [self._kept]
        for reference in self._references:
            if (call := reference()) is not None:
                calls.append(call)
        return calls

    def begin(self, module: Any, args: Any, kwargs: Any) -> None:
        if self.unfinished is not None and not self._is_due:
            self._keep()
        if is_stock_loss(module):  # its few nodes say enough
            return
        self.unfinished, room = None, MOST_BYTES
        if not is_training():
            return
        is_usual = not (self._has_any or kwargs) and weakref.ref(module) is self._usual_model
        self._has_any = True
        if self._references:
            self._references = [each for each in self._references if each() is not None]
            room -= sum(call.size for call in self.live())
        if len(self._references) < _MOST_CALLS:
            with quietly:
                state = self._unused_state if is_usual else None
                call = self.unfinished = Call(module, args, kwargs, room, state)
                is_kept = is_usual and call.size <= _MOST_KEPT_BYTES and _stand_alone(args)
                self.is_due = not is_kept

    def finish(self, module: Any, _args: Any, _kwargs: Any, output: Any) -> None:
        call, self.unfinished = self.unfinished, None
        if call is not None and call.module() is module:
            with quietly:
                if call.finish(output):
                    self._references.append(weakref.ref(call))

    def _keep(self) -> None:
        """In place of `finish`, unless the call has raised."""
        call, end = self.unfinished, self._modules.nodes_at_return
        if call is not None and end > call.first:
            call.end, call.has_returned = end, True
            self._kept, self.unfinished = call, None

    def release(self, calls: Any) -> None:
        for call in calls:
            call.release()
            if call is self._kept:
                self._kept = None
        self._references = [each for each in self._references if getattr(each(), "arguments", None)]

    def end_step(self) -> bool:
        """Returns whether it had any call."""
        had_any, self._has_any, self._kept = self._has_any, False, None
        if self._references:
            self.release(self.live())
        return had_any


def _stand_alone(args: Any) -> bool:
    """Whether holding them keeps nothing else alive, such as a graph or a view's base."""
    for each in args:
        if type(each) is not torch.Tensor or each.requires_grad or each._base is not None:
            return False
    return True


def is_stock_loss(module: Any) -> bool:
    return bool(type(module).__module__ == "torch.nn.modules.loss")


def is_training() -> bool:
    """Checkpointing calls modules again during the backward pass."""
    return bool(torch.is_grad_enabled()) and torch._C._current_graph_task_id() == -1


def random_state(device: int | None) -> Any:
    """None stands for the CPU."""
    return torch.get_rng_state() if device is None else torch.cuda.get_rng_state(device)


def set_random_state(device: int | None, state: Any) -> None:
    if device is None:
        torch.set_rng_state(state)
    else:
        torch.cuda.set_rng_state(state, device)


def _autocast() -> dict[str, Any]:
    """The dtype for each kind of device on which autocast is on."""
    kinds = [kind for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)]
    return {kind: torch.get_autocast_dtype(kind) for kind in kinds}
