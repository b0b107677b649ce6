"""PyTorch's training steps: backward passes, optimizers and their updates, and the step's number.

A step ends once each optimizer in use has made an update, so accumulated passes are one step, and
so are a GAN's two updates. With no optimizer, each backward pass is a step.
"""

from __future__ import annotations

import functools
import types
from typing import Any, Callable
from weakref import WeakKeyDictionary, WeakSet, ref

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ..frames import SourceLine, stack, users_line
from ..importlib_bootstrap_wrapper import observed
from ..patches import Patches
from . import Event, dynamo
from .dynamo import is_compiling

_graph_task = torch._C._current_graph_task_id
_CLOSURES = (types.FunctionType, types.MethodType, functools.partial)


class Steps:
    def __init__(self, patches: Patches) -> None:
        self.number = 1  # of the step under way
        self.optimizers: WeakKeyDictionary[Any, SourceLine | None] = WeakKeyDictionary()
        self.optimizer_built = Event()  # (optimizer, the user's line)
        self.before_backward, self.after_backward = Event(), Event()  # (losses), a list of tensors
        self.before_update, self.after_update = Event(), Event()  # (optimizer)
        self.skipped = Event()  # (), where a GradScaler has skipped the step's updates
        self.ended = Event()  # (number)
        self.has_passed = False  # this step has had a backward pass
        self.updated: WeakSet[Any] = WeakSet()  # the optimizers that have made an update
        self.is_alone = False  # no other optimizer than the latest updated in the step before
        self.has_optimizer = False  # as of the latest backward pass
        self._begun_updating: set[ref[Any]] = set()  # a WeakSet is slow for every step
        self.scaler: Any = None  # the GradScaler that scaled a loss of this step
        self._is_update_due = self._has_skipped = False
        self._this_step: set[ref[Any]] = set()
        self._last_step: set[ref[Any]] | None = None
        self._versions: int | None = None

        dynamo.observe(patches, torch.optim.Optimizer, "__init__", after=self._built)
        begun, done = (dynamo.listener(f, unless_traced=True) for f in (self._begun, self._done))

        def passed(*args: Any, **kwargs: Any) -> None:
            if self.after_backward.listeners or not self.has_optimizer:
                done(*args, **kwargs)

        dynamo.skip(passed)
        patches.observe(torch.autograd, "backward", before=begun, after=passed, unless=is_compiling)
        dynamo.observe(patches, torch.cuda.amp.GradScaler, "scale", after=self._scaled)
        dynamo.observe(patches, torch.cuda.amp.GradScaler, "update", before=self._rescaling)
        patches.on_undo(register_optimizer_step_pre_hook(_uncompiled(self._stepping)).remove)
        patches.on_undo(register_optimizer_step_post_hook(_uncompiled(self._stepped)).remove)

    def _scaled(self, _: Any, scaler: Any, *__: Any, **___: Any) -> None:
        self.scaler = scaler

    def _rescaling(self, scaler: Any, *_: Any, **__: Any) -> None:
        if self._is_update_due and scaler is self.scaler and scaler._scale is not None:
            self._has_skipped = True
            self.skipped.emit()
            self._end_step()
        self.scaler = None

    def _built(self, _: None, optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
        line = self.optimizers[optimizer] = users_line(building=optimizer)
        self._versions = None
        self.optimizer_built.emit(optimizer, line)

    def _begun(self, tensors: Any, *_: Any, **__: Any) -> None:
        if _graph_task() != -1:  # checkpointing runs a backward pass inside the job's own
            return
        if not self._begun_updating:
            if self._last_step is not None:  # the earlier training's optimizers are gone
                self.number, self._last_step, self._versions = 1, None, None
            self._count_unseen_update()
        self._is_update_due = self.has_passed = True
        self.has_optimizer = bool(self._begun_updating or self.optimizers)
        self.before_backward.emit(_losses(tensors))

    def _done(self, _: None, tensors: Any, *__: Any, **___: Any) -> None:
        if _graph_task() == -1:
            self.after_backward.emit(_losses(tensors))
            if not self.has_optimizer:
                self._end_step()

    def _count_unseen_update(self) -> None:
        """A compiled `optimizer.step` raises no event, but it changes the parameters' versions."""
        groups = [group for each in self.optimizers for group in each.param_groups]
        versions = sum(weight._version for group in groups for weight in group["params"][-4:])
        if groups and self._versions not in (None, versions):
            self._end_step()
        self._versions = versions if groups else None

    def _stepping(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        if _may_nest(optimizer.__class__) and _is_inner_step(optimizer):
            return None
        reference, last = ref(optimizer), self._last_step or ()
        self.is_alone = len(last) == 1 and reference in last
        if reference not in last:
            if not self._begun_updating and not self._has_skipped:
                self.number, self._last_step = 1, None
            self._begun_updating.add(ref(optimizer, self._begun_updating.discard))
            self.optimizers.setdefault(optimizer, None)  # a copy, or built before the agent came
        self._has_skipped = False
        if reference in self._this_step:  # another was expected to update too, and did not
            self._end_step()
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not isinstance(closure, _CLOSURES):
            self.before_update.emit(optimizer)
            return None

        # As under Lightning, the gradients exist only once the step has called its closure.
        def evaluated(*_: Any, **__: Any) -> None:
            observers.clear()
            self.before_update.emit(optimizer)

        observers = {"after": dynamo.listener(evaluated)}
        closure = observed(closure, observers)
        if len(args) > 1:
            return (args[0], closure, *args[2:]), kwargs
        return args, {**kwargs, "closure": closure}

    def _stepped(self, optimizer: Any, *_: Any) -> None:
        if _may_nest(optimizer.__class__) and _is_inner_step(optimizer):
            return
        self._is_update_due = False
        self.after_update.emit(optimizer)
        self._this_step.add(ref(optimizer))
        if self._this_step != self._last_step:
            self.updated.add(optimizer)
            expected = [each for each in self._last_step or () if each() is not None]
            if not self._this_step.issuperset(expected or self.optimizers.keyrefs()):
                return
        self._end_step()

    def _end_step(self) -> None:
        self.ended.emit(self.number)
        self.number += 1
        self._is_update_due = self.has_passed = False
        if self._this_step:
            self._last_step, self._this_step = self._this_step, set()


def _uncompiled(method: Callable[..., Any]) -> Callable[..., Any]:
    listener = dynamo.listener(method, unless_traced=True)

    def hook(optimizer: Any, args: Any, kwargs: Any) -> Any:
        return None if is_compiling() else listener(optimizer, args, kwargs)

    dynamo.skip(hook)
    return hook


def _losses(tensors: Any) -> list[Any]:
    if type(tensors) is torch.Tensor:
        return [tensors]
    given = tensors if isinstance(tensors, (list, tuple)) else [tensors]
    return [each for each in given if isinstance(each, torch.Tensor)]


@functools.lru_cache(maxsize=64)
def _may_nest(kind: type) -> bool:
    classes = [each for each in kind.__mro__ if each is not torch.optim.Optimizer]
    return sum("step" in vars(each) for each in classes) > 1


def _is_inner_step(optimizer: Any) -> bool:
    """A subclass's `super().step()` runs the optimizer's hooks a second time."""
    frame: Any = next(stack())
    code = frame.f_code
    while frame := frame.f_back:
        if frame.f_code is code and frame.f_locals.get("self") is optimizer:
            return True
    return False
