"""Chooses the steps that probes look at closely, and gathers the modules that ran in them.

It looks at each first step of an optimizer or a notebook's cell, and then ever more rarely.
"""

from __future__ import annotations

from typing import Any
from weakref import ref

import torch

from ..patches import Patches
from ..registry import REGISTRY
from . import Event, Gate
from .modules import Modules
from .steps import Steps

# A fault that starts late is then confirmed within 20 steps. A prime follows no loop's own rhythm.
_LONGEST_GAP = 13


class Looks(Gate):
    def __init__(self, patches: Patches) -> None:
        self.is_due = True  # for the step under way
        self.root_called = Event()  # (module), with gradients on, in such a step
        self.ended = Event()  # (), once such a step has made its updates
        self._roots: dict[int, ref[Any]] = {}
        self._modules: dict[Any, str] = {}  # of those roots, once asked for
        self._age = self._next = 0
        self._is_wanted = False
        steps = REGISTRY.hook(Steps)
        patches.on_undo(REGISTRY.hook(Modules).before_root.subscribe(self._called, when=self))
        patches.on_undo(REGISTRY.cell_started.subscribe(self._restart))
        patches.on_undo(steps.optimizer_built.subscribe(self._restart))
        patches.on_undo(steps.ended.subscribe(self._step_ended))

    def again(self) -> None:
        """Asks for the next step too, to follow up a suspicion."""
        self._is_wanted = True

    def roots(self) -> list[Any]:
        """The outermost modules that have run in this step, with gradients on."""
        return [root for each in self._roots.values() if (root := each()) is not None]

    def modules(self) -> dict[Any, str]:
        """The roots and all within them, parents first, each with its name or else its class."""
        if not self._modules:
            for root in self.roots():
                for name, module in torch.nn.Module.named_modules(root):
                    self._modules.setdefault(module, name or type(module).__name__)
        return self._modules

    def _restart(self, *_: object) -> None:
        self._age, self.is_due, self._modules = 0, True, {}
        self._roots.clear()

    def _called(self, module: Any, *_: object) -> None:
        if torch.is_grad_enabled():
            self._roots[id(module)], self._modules = ref(module), {}
            self.root_called.emit(module)

    def _step_ended(self, _: int) -> None:
        if self._is_due:
            self._next = self._age + min(self._age // 4, _LONGEST_GAP)
            self.ended.emit()
            self._roots.clear()
            self._modules = {}
        self._age += 1
        self.is_due, self._is_wanted = self._is_wanted or self._age >= self._next, False


def own_parameters(module: Any) -> list[Any]:
    return [each for each in vars(module)["_parameters"].values() if each is not None]


def held_by(optimizer: Any) -> list[Any]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]
