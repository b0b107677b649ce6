"""Parameters that compute the loss and are not updated, and an optimizer that updates nothing.

A gradient outside every optimizer is normal for a linear probe, a teacher and master weights, and
a parameter without one for an unused head. Only what those cannot explain is a fault.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from ... import protocol
from ...frames import SourceLine, is_users, stack, users_line
from ...hooks.looks import Looks, held_by, own_parameters
from ...hooks.origins import Origins
from ...hooks.readings import Reading, Readings, readable
from ...hooks.steps import Steps
from ...probe import Observation, Probe
from ._cuts import Cuts

OTHER_MODEL_RULE = "optimizer-holds-other-model"
TOO_EARLY_RULE = "optimizer-built-too-early"
LEFT_OUT_RULE = "module-in-no-optimizer"
_STEPS = 7
_MOST_OPTIMIZERS = 8  # more are one for each parameter, stepped inside the backward pass
# These swap the parameters that compute for others that are updated.
_SHARDING = ("FSDP", "FullyShardedDataParallel", "DeepSpeedEngine", "PipelineEngine")


class _Update(NamedTuple):
    optimizer: Any
    idle: list[Any]  # held and trainable, but without a gradient
    has_gradient: bool
    is_stale: bool  # the gradient is 0, or just what it was


class _Suspicion(NamedTuple):
    seen: Observation
    weights: list[Any]  # acquitted if one of these changes, as under an update by hand
    effect: str = protocol.LASTING


def attach(probe: Probe) -> None:
    _Parameters(probe)


class _Parameters:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._steps, self._looks = probe.hook(Steps), probe.hook(Looks)
        self._readings, self._origins = probe.hook(Readings), probe.hook(Origins)
        self._trainable_then: WeakKeyDictionary[Any, set[int]] = WeakKeyDictionary()
        self._norms: WeakKeyDictionary[Any, float | None] = WeakKeyDictionary()
        self._updates: list[_Update] = []
        self._has_passed = False
        self._suspected: object = None
        self._sizes: list[list[float]] = []
        self._settled: set[object] = set()
        probe.on(self._steps.optimizer_built, self._built)
        probe.on(self._steps.before_backward, self._before_backward, when=self._looks)
        probe.on(self._readings.taken, self._updating, when=self._looks)
        probe.on(self._looks.ended, self._step_ended)
        probe.on(probe.cell_started, self._settled.clear)

    def _built(self, optimizer: Any, _: object) -> None:
        self._settled.clear()
        if len(self._steps.optimizers) <= _MOST_OPTIMIZERS:
            built = [each for each in self._origins.modules() if "_parameters" in vars(each)]
            weights = (weight for module in built for weight in own_parameters(module))
            self._trainable_then[optimizer] = {id(w) for w in weights if w.requires_grad}

    def _before_backward(self, losses: list[Any]) -> None:
        """PyTorch is about to raise, and will not say that everything is frozen."""
        self._has_passed = True
        if losses and not any(loss.requires_grad for loss in losses):
            frozen = self._all_frozen(self._looks.modules(), users_line())
            if frozen:
                self._probe.report(frozen.seen._replace(confidence="likely"), protocol.WARNING)

    def _updating(self, reading: Reading) -> None:
        optimizer, norm = reading.optimizer, reading.gradient_norm
        if optimizer is None or len(self._updates) > _MOST_OPTIMIZERS:
            return
        weights = held_by(optimizer)
        idle = [each for each in weights if each.grad is None and each.requires_grad]
        has_gradient = any(each.grad is not None for each in weights)
        is_stale = norm is not None and norm in (0, self._norms.get(optimizer))
        self._norms[optimizer] = norm
        self._updates.append(_Update(optimizer, idle, has_gradient, is_stale))

    def _step_ended(self) -> None:
        updates, self._updates = self._updates, []
        has_passed, self._has_passed = self._has_passed, False
        if not updates or len(self._steps.optimizers) > _MOST_OPTIMIZERS:
            return
        self._probe.watched("optimizers")
        suspicion = self._suspicion(updates, has_passed)
        key = suspicion and (suspicion.seen.rule, suspicion.seen.line)
        if key != self._suspected:
            self._suspected, self._sizes = key, []
        if suspicion is None or key in self._settled:
            return
        if len(self._sizes) < _STEPS - 1:
            known = [each for each in map(readable, suspicion.weights[-4:]) if each is not None]
            sizes = [each.norm().double().to(known[0].device) for each in known]
            self._readings.ask(torch.stack(sizes) if sizes else torch.zeros(1), self._sizes.append)
            self._looks.again()
            return
        self._settled.add(key)
        if all(each == self._sizes[0] for each in self._sizes):
            values = {"step": max(self._steps.number - _STEPS + 1, 1), **suspicion.seen.values}
            self._probe.report(suspicion.seen._replace(values=values), suspicion.effect)
        self._suspected = None

    def _suspicion(self, updates: list[_Update], has_passed: bool) -> _Suspicion | None:
        modules = self._looks.modules()
        if any(type(each).__name__.startswith(_SHARDING) for each in modules):
            return None
        held = {id(weight) for each in self._steps.optimizers for weight in held_by(each)}
        running = [weight for each in modules for weight in own_parameters(each)]
        outside = [w for w in running if id(w) not in held and w.is_leaf and w.grad is not None]
        has_gradient = any(update.has_gradient for update in updates)
        if has_gradient and not outside:
            return None
        owners = {id(weight): each for each in modules for weight in own_parameters(each)}
        if outside:
            for update in updates:
                found = self._mismatch(update, len(updates) == 1, outside, owners, modules)
                if found:
                    return found
        if has_gradient:
            return self._left_out(updates[0], outside, owners, modules)
        optimizer = updates[0].optimizer
        line = self._steps.optimizers.get(optimizer)
        # An optimizer of another make may need no gradient, and Lightning may skip a step.
        is_plain = type(optimizer).__module__.startswith("torch.optim.")
        frozen = self._all_frozen(modules, line)
        # With no forward pass either, the loop only winds a schedule on.
        is_training = has_passed or (modules and is_users(next(_callers())))
        if frozen or not is_plain or not is_training:
            return frozen
        if optimizer in self._probe.hook(Cuts).explained:
            return None
        values, places = {"optimizer": type(optimizer).__name__}, {"optimizer": line}
        seen = Observation("no-gradient", users_line(), values, {}, ["pytorch"], "likely", places)
        return _Suspicion(seen, held_by(optimizer))

    def _mismatch(
        self,
        update: _Update,
        is_alone: bool,
        outside: list[Any],
        owners: dict[int, Any],
        modules: dict[Any, str],
    ) -> _Suspicion | None:
        """The optimizer holds another model than the one that runs, or an older state of it."""
        optimizer = update.optimizer
        weights = held_by(optimizer)
        if not any(id(each) in owners for each in weights):
            shared = Counter(w.shape for w in weights) & Counter(w.shape for w in outside)
            is_alike = 2 * sum(shared.values()) > len(weights)
            is_idle = not update.has_gradient
            if (is_idle and is_alone) or ((is_idle or update.is_stale) and is_alike):
                return self._about(OTHER_MODEL_RULE, optimizer, outside, owners, modules)
            return None
        then = self._trainable_then.get(optimizer)
        later = [
            each
            for each in (outside if then is not None else [])
            if id(each) not in (then or ()) and self._origins.of(owners[id(each)])
        ]
        if not later:
            return None
        gone = [each for each in update.idle if id(each) not in owners]
        replaced = [new for new in later if any(_is_like(new, old) for old in gone)]
        ours = {owners[id(each)] for each in weights if id(each) in owners}
        for weight in replaced or later:
            owner = owners[id(weight)]
            if (replaced or owner.training) and self._share_a_model(owner, ours):
                found = self._about(TOO_EARLY_RULE, optimizer, [weight], owners, modules)
                confidence = "confirmed" if replaced else "likely"
                return found._replace(seen=found.seen._replace(confidence=confidence))
        return None

    def _share_a_model(self, module: Any, others: set[Any]) -> bool:
        parents = (each for each in self._origins.modules() if vars(each).get("_modules"))
        families = (set(torch.nn.Module.modules(parent)) for parent in parents)
        return any(module in family and not others.isdisjoint(family) for family in families)

    def _left_out(
        self, update: _Update, outside: list[Any], owners: dict[int, Any], modules: dict[Any, str]
    ) -> _Suspicion | None:
        """A forgotten submodule looks just like a linear probe's backbone."""
        training = [each for each in outside if owners[id(each)].training]
        if not training or not any(id(each) in owners for each in held_by(update.optimizer)):
            return None
        found = self._about(LEFT_OUT_RULE, update.optimizer, training, owners, modules)
        return found._replace(effect=protocol.NOTE)

    def _about(
        self,
        rule: str,
        optimizer: Any,
        weights: list[Any],
        owners: dict[int, Any],
        modules: dict[Any, str],
    ) -> _Suspicion:
        owner = owners[id(weights[-1])]
        name = None if modules[owner] == type(owner).__name__ else modules[owner]
        values = {"module": name, "optimizer": type(optimizer).__name__}
        origin = self._origins.of(owner)
        places = {"built": origin.calls[-1].line if origin else None}
        line = self._steps.optimizers.get(optimizer) or users_line()
        details = {"kind": type(owner).__name__}
        seen = Observation(rule, line, values, details, ["pytorch"], "confirmed", places)
        return _Suspicion(seen, weights)

    def _all_frozen(self, modules: dict[Any, str], line: SourceLine | None) -> _Suspicion | None:
        weights = [weight for each in modules for weight in own_parameters(each)]
        if not weights or any(each.requires_grad for each in weights):
            return None
        adapter = next((each for each, name in modules.items() if "lora_" in name), None)
        facts = ["pytorch", *(["adapter"] if adapter is not None else [])]
        line = (adapter is not None and self._origins.line_of(adapter)) or line
        details = {"count": len(weights)}
        return _Suspicion(Observation("nothing-trainable", line, {}, details, facts), weights)


def _is_like(new: Any, old: Any) -> bool:
    """As a head is like one for another number of classes."""
    differing = sum(a != b for a, b in zip(new.shape, old.shape))
    return bool(new.dim() == old.dim() and differing <= 1)


def _callers() -> Iterator[FrameType]:
    """Of `optimizer.step`, from within its hook."""
    return (f for f in stack() if not str(f.f_globals.get("__name__")).startswith("torch."))
