"""The one read-back of a step: its losses, its gradients' norm, and whatever probes add to it.

Each read-back waits for the GPU, so probes that need a value ask for it here.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from functools import partial
from operator import attrgetter, is_not
from typing import Any, Callable, NamedTuple

import torch

from ..patches import Patches, quietly
from ..registry import REGISTRY
from . import Event, dynamo, operators
from .steps import Steps

Receiver = Callable[["list[float]"], object]

_MOST_PASSES = 64  # that stay unread while no update comes
_GRADIENT, _EXISTS = attrgetter("grad"), partial(is_not, None)
_TRAITS = attrgetter("__class__", "layout", "requires_grad", "is_nested", "is_cpu", "is_cuda")
_PLAIN = {(torch.Tensor, torch.strided, False, False, cpu, not cpu) for cpu in (True, False)}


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
        self.gathering = Event()  # (optimizer or None): the last moment to `ask`
        self.taken = Event()  # (reading), before the update is made
        self._steps = steps = REGISTRY.hook(Steps)
        self._asked: list[tuple[list[Any], Receiver]] = []
        self._losses: list[float] = []
        self._read_loss: tuple[Any, float | None] = None, None  # ahead of its backward pass
        self._passes = 0
        self._clipped_norm: Any = None
        self._sees_updates = True
        patches.on_undo(steps.ended.subscribe(self._ended))
        patches.on_undo(steps.after_backward.subscribe(self._passed))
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

    def read_now(self, loss: Any) -> float | None:
        """Its value, if it is a scalar and reading it makes nobody wait."""
        if type(loss) is not torch.Tensor or not (_is_on_host() and loss.is_cpu) or loss.ndim:
            return None
        value: float = loss.tolist().real
        self._read_loss = loss, value
        return value

    def take_early(self) -> None:
        """One more read-back, for a probe that cannot hold its tensors until the update."""
        if self._passes:
            self._take(None, is_early=True)

    def gradients(self, optimizer: Any = None) -> list[Any]:
        """This process's part of an optimizer's gradients, or of all optimizers'."""
        weights: list[Any] = []
        for each in list(self._steps.optimizers) if optimizer is None else [optimizer]:
            for group in each.param_groups:
                weights += group["params"]
        return gradients_of(weights)

    def _clips(self, norm: Any, *_: Any, **__: Any) -> None:
        self._clipped_norm = norm.detach() if self._passes or self._losses else None

    def _passed(self, losses: list[Any]) -> None:
        read, read_value = self._read_loss
        for loss in losses:
            value = read_value if loss is read else self.read_now(loss)
            if value is not None:
                self._losses.append(value)
            elif loss.numel() == 1 and not loss.is_complex():
                self.ask(loss, self._losses.extend)
        self._passes, self._read_loss = self._passes + 1, (None, None)
        if not (self._sees_updates and self._steps.has_optimizer):
            self._take(None)
        elif self._passes >= _MOST_PASSES:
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
        self._sees_updates |= optimizer is not None
        self.gathering.emit(optimizer)
        with quietly:  # a device-side assert may surface here, and the job's next call repeats it
            gradients = self.gradients(optimizer)
            if gradients and _is_on_host():
                norms += map(torch.Tensor.tolist, torch._foreach_norm(gradients))
            else:
                self.ask_norms(gradients, norms.extend)
            if self._clipped_norm is not None:
                self.ask(self._clipped_norm, clipped.extend)
            if self._steps.scaler is not None:
                self.ask(self._steps.scaler._scale, scales.extend)
            if self._asked:
                self._read()
        scale = scales[0] if scales else None
        norm = math.hypot(*norms) if norms else None
        is_finite = math.isfinite(norm or 0.0)
        # A fused optimizer unscales the gradients, and skips the update, itself.
        if norm and scale and (optimizer is None or vars(optimizer).get("grad_scale") is not None):
            norm /= scale
        losses = [loss / scale for loss in self._losses] if scale else self._losses[:]
        reading = Reading(
            self._steps.number,
            optimizer,
            losses,
            math.isfinite(math.hypot(*losses)),
            clipped[0] if clipped else norm,
            is_finite,
            scale,
            is_skipped or (not is_finite and hasattr(optimizer, "found_inf")),
            is_early,
        )
        self._passes, self._clipped_norm = 0, None
        if not is_early:
            self._losses.clear()
        self.taken.emit(reading)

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
    gradients = list(filter(_EXISTS, map(_GRADIENT, weights)))
    if _PLAIN.issuperset(map(_TRAITS, gradients)):  # much quicker than `readable` for each
        return gradients
    return list(filter(_EXISTS, map(readable, gradients)))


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
