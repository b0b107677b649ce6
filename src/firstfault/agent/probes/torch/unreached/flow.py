"""Follows the values of some modules through one step, past the point where they leave the graph.

It is a `TorchFunctionMode`, which passes every call on as it is. Unlike a dispatch mode, that
leaves the choice of kernels alone, except in the layers for which it steps aside.
"""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, Dict, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode, _push_mode
from torch.utils.weak import WeakIdKeyDictionary

from ....frames import SourceLine, instruction_among, is_users, stack
from ....hooks import dynamo
from ....patches import hide_frame
from ..._loops import users_lines
from .source import Span, block_without_gradients, running_span, uses_of

_MOST_CALLS, _MOST_CUTS = 100_000, 64
# In eval mode these take a fused kernel, unless a mode is on.
_FUSED = (nn.MultiheadAttention, nn.TransformerEncoder, nn.TransformerEncoderLayer)
_READS_NO_VALUES = re.compile(r"new(_\w+)?|\w+_like|grad|backward|register_hook|retain_grad")
_READS_ONLY_FIRST = re.compile(r"to|\w+_as")
_TO_PYTHON = {"item", "tolist", "numpy", "array", "float", "int"}
_SUMS = {"add", "radd", "iadd", "sub", "rsub", "isub", "stack"}
# For this step a call's warnings would come from this file, and so be shown a second time.
_OUR_WARNINGS: Any = ("ignore", None, Warning, re.compile(re.escape(__name__)), 0)


class Cut(NamedTuple):
    operation: str  # or "no_grad", or "checkpoint"
    line: SourceLine | None  # None where a library made it
    columns: tuple[int, int] | None = None


class Path(NamedTuple):
    """How a module's values came to be in a tensor."""

    cut: Cut | None = None
    use: str = ""  # since the cut: "input" of a layer that learns, or "term" of a sum of losses


Paths = Dict[Any, Path]  # by module


class Flow(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, modules: list[Any]) -> None:
        self._paths = WeakIdKeyDictionary()  # each with whether its tensor required a gradient
        self._memory = WeakIdKeyDictionary()  # the storages of those that have just been cut
        self._sources = {id(w): each for each in modules for w in nn.Module.parameters(each)}
        self._outside: dict[CodeType, list[tuple[list[Span], Paths]]] = {}
        self._calls_left, self._cuts_left = _MOST_CALLS, _MOST_CUTS
        self._fused: Any = None  # the layer that is running without us
        self.is_on = False

    def start(self) -> None:
        """Not beside another mode, which would pop ours, or code that would be compiled again."""
        has_compiled = getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0)
        is_free = not (has_compiled or torch._C._len_torch_function_stack() or self._fused)
        if is_free and self._calls_left > 0:
            _push_mode(self)
            warnings.filters.insert(0, _OUR_WARNINGS)  # type: ignore[attr-defined]
            self.is_on = True

    def stop(self) -> None:
        """From another thread, or within one of its calls, it can only stop following."""
        self._calls_left = 0
        self._step_aside()

    def entering(self, module: Any) -> None:
        if self._calls_left <= 0:
            self._step_aside()
        elif self.is_on and isinstance(module, _FUSED) and not module.training:
            self._step_aside()
            self._fused = module

    def leaving(self, module: Any, args: Any, kwargs: Any, output: Any) -> None:
        if module is self._fused:
            self._fused = None
            self._note("", (args, list(nn.Module.parameters(module))), kwargs, output)
            self.start()

    def paths_to(self, tensor: Any) -> Paths:
        if id(tensor) in self._sources:
            return {self._sources[id(tensor)]: Path()}
        if tensor not in self._paths:  # `Variable` and `Parameter` wrap another's memory unseen
            is_wrapper = tensor.grad_fn is None and _has_storage(tensor)
            return dict(self._memory.get(tensor.untyped_storage(), {})) if is_wrapper else {}
        paths, had_gradient = self._paths[tensor]
        if tensor.grad_fn is not None and not had_gradient:  # a custom Function has returned it
            return {module: Path() if _is_by_mode(p) else p for module, p in paths.items()}
        return dict(paths)

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if dynamo.is_compiling():
            return func(*args, **(kwargs or {}))
        try:
            result = func(*args, **(kwargs or {}))
        except BaseException as error:
            hide_frame(error)
            raise
        if self._calls_left > 0:
            _follow(self, func, args, kwargs, result)
        return result

    def _step_aside(self) -> None:
        if self.is_on and _get_current_function_mode() is self:
            _pop_mode()
            self.is_on = False
            if _OUR_WARNINGS in warnings.filters:
                warnings.filters.remove(_OUR_WARNINGS)  # type: ignore[attr-defined]

    def _note(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        self._calls_left -= 1
        made = list(_tensors(args[0] if name == "setitem" else result))
        if not (made or name in _TO_PYTHON) or _READS_NO_VALUES.fullmatch(name):
            return
        given = args[:1] if _READS_ONLY_FIRST.fullmatch(name) else (*args, *(kwargs or {}).values())
        paths = self._paths_into(name, given, made)
        is_joined = [each.grad_fn is not None for each in made] or [False]
        severed = paths
        if not all(is_joined) and any(path.cut is None for path in paths.values()):
            cut = _cut_by(name)
            severed = {module: path if path.cut else Path(cut) for module, path in paths.items()}
        if severed and not any(is_joined) and (severed is not paths or not made):
            self._may_leave(severed)
        for tensor, joined in zip(made, is_joined):
            if id(tensor) not in self._sources:
                self._paths[tensor] = paths if joined else severed, tensor.requires_grad
            if name in ("data", "detach") and severed and _has_storage(tensor):
                self._memory[tensor.untyped_storage()] = severed

    def _paths_into(self, name: str, given: Any, made: list[Any]) -> Paths:
        tensors = list(_tensors(given))
        operands = [(self.paths_to(each), each.grad_fn is None) for each in tensors]
        if self._outside and any(map(self._is_from_outside, _operands(given))):
            operands += [(paths, True) for paths in self._coming_back()]
        is_learning = any(each.grad_fn is not None for each in made)
        is_layer = is_learning and any(map(self._is_trained, tensors))
        is_sum = is_learning and name in _SUMS and all(each.numel() == 1 for each in tensors)
        merged: Paths = {}
        for paths, is_constant in operands:
            use = "input" if is_layer else "term" if is_sum and is_constant else ""
            for module, path in paths.items():
                now = Path(path.cut, path.use or use) if path.cut else path
                merged[module] = max(merged.get(module, now), now, key=_precedence)
        return merged

    def _is_trained(self, tensor: Any) -> bool:
        is_weight = isinstance(tensor, nn.Parameter) and tensor.numel() > 1  # not a temperature
        return is_weight and tensor.requires_grad and id(tensor) not in self._sources

    def _may_leave(self, paths: Paths) -> None:
        """Numbers and NumPy's arrays are out of a mode's sight, so the source is followed."""
        frame = next(each for each in stack() if not _is_pytorchs(each))
        span = running_span(frame) if is_users(frame) and self._cuts_left else None
        if span is not None:
            self._cuts_left -= 1
            uses = uses_of(frame.f_code.co_filename, span)
            self._outside.setdefault(frame.f_code, []).append((uses, paths))

    def _is_from_outside(self, operand: Any) -> bool:
        if isinstance(operand, torch.Tensor):
            is_data = operand.grad_fn is None and not isinstance(operand, nn.Parameter)
            return is_data and operand not in self._paths
        return type(operand) is float or type(operand).__module__ == "numpy"

    def _coming_back(self) -> Iterator[Paths]:
        for frame in stack():
            span = running_span(frame) if frame.f_code in self._outside else None
            for uses, paths in self._outside[frame.f_code] if span else ():
                if span is not None and any(map(span.holds, uses)):
                    yield paths


def _note_call(flow: Flow, func: Any, args: Any, kwargs: Any, result: Any) -> None:
    named = func.__self__ if func.__name__ == "__get__" else func  # a property, such as `data`
    flow._note(named.__name__.strip("_"), args, kwargs, result)


_follow = dynamo.listener(_note_call, unless_traced=True)
dynamo.skip(Flow.__torch_function__)


def _cut_by(name: str) -> Cut:
    if not torch.is_grad_enabled():
        if any(f.f_globals.get("__name__") == "torch.utils.checkpoint" for f in stack()):
            return Cut("checkpoint", next(iter(_lines_round_checkpoint()), None))
        blocks = filter(None, map(block_without_gradients, users_lines()))
        return Cut("no_grad", next(blocks, None))
    caller = instruction_among([next(each for each in stack() if not _is_pytorchs(each))])
    return Cut(name, caller.line, caller.columns) if caller else Cut(name, None)


def _lines_round_checkpoint() -> list[SourceLine]:
    lines: list[SourceLine] = []
    for frame in stack():
        if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            lines.clear()
        elif is_users(frame):
            lines.append(SourceLine(frame.f_code.co_filename, frame.f_lineno))
    return lines


def _has_storage(tensor: Any) -> bool:
    return type(tensor) in (torch.Tensor, nn.Parameter) and tensor.layout is torch.strided


def _is_by_mode(path: Path) -> bool:
    return path.cut is not None and path.cut.operation in ("no_grad", "checkpoint")


def _precedence(path: Path) -> tuple[bool, bool]:
    return path.cut is None, bool(path.use)


def _is_pytorchs(frame: Any) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "torch"


def _operands(value: Any, depth: int = 3) -> Iterator[Any]:
    if not isinstance(value, (list, tuple)):
        yield value
    elif depth:
        for each in value[:256]:
            yield from _operands(each, depth - 1)


def _tensors(value: Any) -> Iterator[Any]:
    return (each for each in _operands(value) if isinstance(each, torch.Tensor))
