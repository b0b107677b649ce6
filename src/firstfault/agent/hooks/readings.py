"""The one read-back of a step: its losses, its gradients' norm, and whatever probes add to it.

Each read-back waits for the GPU, so probes that need a value ask for it here.

Most readings are routine: finite, for the job's only optimizer, and after one that was the same.
To spare the step, probes hear of those only in a close look, or where one of them wants it.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable
from operator import is_
from typing import Any, Callable, List, NamedTuple, Optional, Tuple

import torch

from ..patches import Patches, quietly
from ..registry import REGISTRY
from . import Event, Gate, dynamo, operators
from .looks import Looks, held_by
from .steps import Steps

Receiver = Callable[["list[float]"], object]
Noted = Tuple[int, List[float], Optional[float]]  # a step, its losses and its gradients' norm

MOST_NOTED = 256
_MOST_PASSES = 64  # that stay unread while no update comes


class Reading(NamedTuple):
    step: int
    optimizer: Any  # the one about to update, or None
    losses: list[float]  # of the backward passes since the last update; NaN stays NaN
    is_loss_finite: bool  # each of those
    gradient_norm: float | None  # before clipping, where PyTorch did that
    is_finite: bool  # the gradients' norms, as they are now
    scale: float | None  # a GradScaler's; the losses and the norm are already divided by it
    is_skipped: bool  # by that scaler
    is_early: bool  # more passes or the update follow, and a later reading repeats these losses


class Readings:
    def __init__(self, patches: Patches) -> None:
        self.gathering = Event()  # (optimizer or None), unless it updates alone: last time to `ask`
        self.taken = Event()  # (reading), before the update is made
        self.unheard: deque[Noted] = deque(maxlen=MOST_NOTED)  # routine ones, for a probe to take
        self.latest_loss: float | None = None  # of the pass under way, if it needed no wait
        self._steps = steps = REGISTRY.hook(Steps)
        self._asked: list[tuple[list[Any], Receiver]] = []
        self._losses: list[float] = []
        self._passes = 0
        self._clipped_norm: Any = None
        self._sees_updates = True
        self._wanted_step = 0.0
        self._plain_count: int | None = None  # of gradients that were `readable` as they stood
        self._is_due_after_pass = Gate()
        patches.on_undo(steps.ended.subscribe(self._ended))
        patches.on_undo(steps.before_backward.subscribe(self._passing))
        patches.on_undo(steps.after_backward.subscribe(self._passed, self._is_due_after_pass))
        patches.on_undo(steps.before_update.subscribe(lambda _: self.want(), REGISTRY.hook(Looks)))
        patches.on_undo(steps.before_update.subscribe(self._take))
        patches.on_undo(steps.skipped.subscribe(lambda: self._take(None, is_skipped=True)))
        with quietly:  # since PyTorch 2.6
            dynamo.observe(patches, torch.nn.utils.clip_grad, "_get_total_norm", after=self._clips)

    def ask(self, tensor: Any, receive: Receiver) -> None:
        """Has the next reading pass the elements of a small tensor to `receive`, as floats.

        That comes before `taken`. Only keep the values there: its errors are dropped.
        """
        tensor = readable(tensor)
        if tensor is not None:
            self._asked.append(
                ([tensor if tensor.is_floating_point() else tensor.double()], receive)
            )

    def ask_norms(self, tensors: list[Any], receive: Receiver) -> None:
        """As `ask`, for the norms of tensors that are `readable`, in no certain order."""
        groups = [tensors] if tensors else []
        if tensors and tensors[0].is_cuda:  # its quick kernel needs one device and dtype
            alike: dict[object, list[Any]] = {}
            for tensor in tensors:
                alike.setdefault((tensor.device, tensor.dtype), []).append(tensor)
            groups = list(alike.values())
        for group in groups:
            norms = torch._foreach_norm(group)
            self._asked.append(([torch.stack(norms)] if group[0].is_cuda else norms, receive))

    def want(self, step: int = 0) -> None:
        """Has a routine reading heard from this step on. It holds until the next `taken`."""
        self._wanted_step = min(self._wanted_step, step)

    def take_early(self) -> None:
        """One more read-back, for a probe that cannot hold its tensors until the update."""
        if self._passes:
            self._take(None, is_early=True)

    def gradients(self, optimizer: Any = None) -> list[Any]:
        """This process's part of an optimizer's gradients, or of all optimizers'."""
        optimizers = list(self._steps.optimizers) if optimizer is None else [optimizer]
        return gradients_of(weight for each in optimizers for weight in held_by(each))

    def _lone_gradients(self, optimizer: Any) -> list[Any]:
        """As `gradients`, but they are vetted only when their number changes or a read fails."""
        found = []
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if (gradient := weight.grad) is not None:
                    found.append(gradient)
        if len(found) == self._plain_count:
            return found
        gradients = self.gradients(optimizer)
        if len(gradients) == len(found) and all(map(is_, gradients, found)):
            self._plain_count = len(found)
        return gradients

    def _clips(self, norm: Any, *_: Any, **__: Any) -> None:
        self._clipped_norm = norm.detach() if self._passes or self._losses else None

    def _passing(self, losses: list[Any]) -> None:
        self.latest_loss = None
        for loss in losses:
            if type(loss) is torch.Tensor and _is_on_host() and loss.is_cpu and not loss.ndim:
                self.latest_loss = value = loss.tolist().real
                self._losses.append(value)
            elif loss.numel() == 1 and not loss.is_complex():
                self.ask(loss, self._losses.extend)
        self._passes += 1
        if self._passes >= _MOST_PASSES or not (self._sees_updates and self._steps.has_optimizer):
            self._is_due_after_pass.is_due = True

    def _passed(self, _: object) -> None:
        if not (self._sees_updates and self._steps.has_optimizer):
            self._take(None)
            return
        self._is_due_after_pass.is_due = False
        if self._passes >= _MOST_PASSES:
            del self._losses[: -16 * _MOST_PASSES]
            self.take_early()

    def _ended(self, _: int) -> None:
        if self._passes:  # the update was compiled, or made by hand
            self._sees_updates, self._passes = False, 0
            self._asked.clear()
            self._losses.clear()

    def _take(self, optimizer: Any, is_skipped: bool = False, is_early: bool = False) -> None:
        norms: list[float] = []
        clipped: list[float] = []
        scales: list[float] = []
        steps = self._steps
        is_alone = steps.is_alone and optimizer is not None
        self._sees_updates |= optimizer is not None
        if not is_alone:
            self.gathering.emit(optimizer)
        with quietly:  # a device-side assert may surface here, and the job's next call repeats it
            gradients = self._lone_gradients(optimizer) if is_alone else self.gradients(optimizer)
            if gradients and _is_on_host():
                norms += map(torch.Tensor.tolist, torch._foreach_norm(gradients))
            else:
                self.ask_norms(gradients, norms.extend)
            if self._clipped_norm is not None:
                self.ask(self._clipped_norm, clipped.extend)
            if steps.scaler is not None:
                self.ask(steps.scaler._scale, scales.extend)
            if self._asked:
                self._read()
        scale = scales[0] if scales else None
        norm = math.hypot(*norms) if norms else None
        is_finite = math.isfinite(norm or 0.0)
        # A fused optimizer unscales the gradients, and skips the update, itself.
        if scale and norm and (optimizer is None or vars(optimizer).get("grad_scale") is not None):
            norm /= scale
        norm = clipped[0] if clipped else norm
        losses = [loss / scale for loss in self._losses] if scale else self._losses[:]
        is_loss_finite = math.isfinite(math.hypot(*losses))
        self._passes, self._clipped_norm = 0, None
        if not is_early:
            self._losses.clear()
        is_routine = is_alone and bool(norms) and is_finite and is_loss_finite
        if is_routine and steps.number < self._wanted_step:
            self.unheard.append((steps.number, losses, norm))
            return
        self._wanted_step = math.inf if is_routine else 0
        if not is_routine:
            self._plain_count = None
        is_skipped |= not is_finite and hasattr(optimizer, "found_inf")
        values = losses, is_loss_finite, norm, is_finite, scale
        self.taken.emit(Reading(steps.number, optimizer, *values, is_skipped, is_early))

    def _read(self) -> None:
        asked, self._asked = self._asked, []
        if not _is_on_host():
            _read_at_once(asked)
            return
        for tensors, receive in asked:
            values: list[float] = []
            for tensor in tensors:
                values += tensor.flatten().tolist() if tensor.ndim else [tensor.tolist()]
            with quietly:
                receive(values)


def _is_on_host() -> bool:
    """A CPU makes nobody wait, so its values are read one by one, which costs less."""
    return not (torch.cuda._initialized or operators.AS_ON_A_GPU)


def _read_at_once(asked: list[tuple[list[Any], Receiver]]) -> None:
    tensors = [tensor for group, _ in asked for tensor in group]
    gpu = next((each.device for each in tensors if each.is_cuda), None)
    if not tensors or (gpu and not operators.may_wait_for_gpu()):
        return
    flat = [each.to(gpu or "cpu", non_blocking=True).reshape(-1) for each in tensors]
    values = iter(torch.cat(flat).tolist())
    for group, receive in asked:
        its_values = list(itertools.islice(values, sum(each.numel() for each in group)))
        with quietly:
            receive(its_values)


def gradients_of(weights: Iterable[Any]) -> list[Any]:
    return [each for weight in weights if (each := readable(weight.grad)) is not None]


def readable(tensor: Any) -> Any:
    """This process's values of it, as a plain tensor on the CPU or a CUDA device, or else None."""
    if type(tensor) is not torch.Tensor or tensor.requires_grad:
        if not issubclass(type(tensor), torch.Tensor):
            return None
        tensor = vars(tensor).get("_local_tensor", tensor).detach()  # a DTensor's shard
    if type(tensor) is not torch.Tensor or not (tensor.is_cpu or tensor.is_cuda):
        return None
    if tensor.layout is torch.strided:
        return None if tensor.is_nested else tensor
    return tensor._values() if tensor.is_sparse else None
