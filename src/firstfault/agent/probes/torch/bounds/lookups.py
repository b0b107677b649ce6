"""Skips the checks of repeated lookups, and goes over them on the host after a device-side assert.

A pass lasts until the next batch or the end of a backward pass, so a whole generation is one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ....frames import SourceLine, users_line
from ....hooks import Gate
from ....hooks.batches import Batch
from .checks import EMBEDDING, ONE_HOT, Kind, Suspect

_MOST_SKIPPED = 32
_IGNORED_LABEL = -100


class Skipped(NamedTuple):
    kind: Kind
    limit: int
    size: int  # of the indices


class Lookups(Gate):
    """It is due once the job has made one."""

    def __init__(self) -> None:
        self.skipped: dict[Skipped, SourceLine | None] = {}  # the latest, oldest first
        self._calls: dict[object, int] = {}

    def start_pass(self, *_: object) -> None:
        self._calls.clear()

    def allows(self, name: str, args: tuple[Any, ...]) -> bool:
        """Whether to wait for this call's values. If not, it is remembered."""
        key: object
        if name == "one_hot":  # a mixture of experts has one in every layer
            key, allowed = name, 1
        elif torch.is_grad_enabled():  # an encoder and a decoder may share a table
            key, allowed = args[0].data_ptr(), 2
        else:  # a sharded table moves at each token
            key, allowed = args[0].shape, 1
        self._calls[key], self.is_due = self._calls.get(key, 0) + 1, True
        if self._calls[key] <= allowed:
            return True
        if name == "one_hot":
            call = Skipped(ONE_HOT, args[1] if len(args) > 1 else -1, args[0].numel())
        else:
            call = Skipped(EMBEDDING, len(args[0]), args[1].numel())
        self.skipped[call] = self.skipped.pop(call) if call in self.skipped else users_line()
        if len(self.skipped) > _MOST_SKIPPED:
            del self.skipped[next(iter(self.skipped))]
        return False


def suspect_in(batches: list[Batch], call: Skipped) -> tuple[Suspect, int | None] | None:
    """An index of a recent batch that this call would have refused, and its sample.

    Which of a batch's tensors the call read is unknown. One counts if it has the call's size and
    was within the limit in the loader's oldest batch, unlike a text's ids beside its class.
    """
    oldest: dict[object, Batch] = {}
    for batch in batches:
        first = oldest.setdefault(batch.loader, batch)
        for before, tensor in zip(first.tensors(), batch.tensors()):
            if not (_are_indices(before) and _are_indices(tensor) and tensor.numel() == call.size):
                continue
            bad = _outside(tensor, call.limit).reshape(-1).nonzero()
            if len(bad) and not _outside(before, call.limit).any():
                position = int(bad[0])
                value = int(tensor.reshape(-1)[position])
                sample = batch.sample_in(tensor, position // (tensor.numel() // len(tensor)))
                return Suspect(call.kind, tensor, position, value, call.limit), sample
    return None


def _are_indices(tensor: Any) -> bool:
    return tensor is not None and tensor.is_cpu and tensor.dtype in (torch.int64, torch.int32)


def _outside(indices: Any, limit: int) -> Any:
    return ((indices < 0) & (indices != _IGNORED_LABEL)) | (indices >= limit)
