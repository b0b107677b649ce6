"""The DataLoaders' recent batches, and which sample each of their rows came from.

It remembers the sampler's indices and the small tensors of recent batches. A sample is named only
if the faulty tensor equals one of those, and the row's owner is certain. The data set's own code is
never run.
"""

from __future__ import annotations

import operator
import weakref
from collections import UserDict, deque
from typing import Any, Callable

import torch
from torch.utils.data import dataloader

from ..patches import Patches
from . import Event, dynamo, rows

_MOST_BATCHES = 64  # trainers fetch all the batches of an accumulated step ahead
_MOST_BYTES = 16 * 2**20
_MOST_TENSORS = 16
_LARGEST_IDS, _LARGEST_FLOATS = 2**20, 2**14  # bytes; larger floats are features, not targets
_LARGEST_LIST = 2**10  # bytes of class labels: so few are quicker to copy to a list
_FEW_ELEMENTS = 4  # so few may equal an unrelated tensor of an older batch by chance


class Batch:
    __slots__ = ("_held", "indices", "loader", "size")

    def __init__(self, indices: tuple[Any, ...], loader: _Loader, data: Any) -> None:
        self.indices, self.loader, self.size = indices, loader, 0
        self._held: list[Any] = []  # tensors, lists, or weak references with the tensors' versions
        self._hold(data if type(data) is list else [data], depth=3)

    def tensors(self) -> list[Any]:
        """Those with a row for each sample. One that is gone or changed is None."""
        return list(map(_tensor_of, self._held))

    def samples(self) -> list[int] | None:
        """Indices into the data set beneath any Subset. The rows may be in another order."""
        return self._beneath_subsets()[1]

    def sample_in(self, tensor: Any, row: int) -> int | None:
        """The sample that this row of one of the batch's tensors holds, where that is certain."""
        dataset, indices = self._beneath_subsets()
        if indices is None:
            return None
        if len(indices) == 1 or self.loader.in_order:
            return indices[row]
        if dataset is None:
            return None
        return rows.owner_by_stored_labels(dataset, indices, tensor, row)

    def _hold(self, items: Any, depth: int) -> None:
        for item in items[:_MOST_TENSORS]:
            if not isinstance(item, torch.Tensor):
                if depth and len(self._held) < _MOST_TENSORS:
                    self._hold(_items_of(item), depth - 1)
            elif item.layout is torch.strided and item.ndim and item.shape[0] == len(self.indices):
                size = item.nbytes
                if size <= _LARGEST_LIST and item.dtype is torch.int64 and item.is_cpu:
                    self._held.append(item.tolist())
                elif size <= (_LARGEST_FLOATS if item.is_floating_point() else _LARGEST_IDS):
                    # The job may change it in place, and shared or pinned memory is scarce.
                    # `cat` copies in half the time of `clone`, since the collator has just used it.
                    self._held.append(torch.cat([item.detach() if item.requires_grad else item]))
                    self.size += size
                elif not item.is_inference():
                    self._held.append((weakref.ref(item), item._version))

    def _beneath_subsets(self) -> tuple[Any, list[int] | None]:
        dataset = self.loader.dataset()
        is_lost = dataset is None and self.loader.has_subset  # its indices went with it
        if is_lost or not all(hasattr(index, "__index__") for index in self.indices):
            return None, None
        return rows.unwrap_subsets(dataset, list(map(operator.index, self.indices)))


class _Loader:
    """One iterator over a DataLoader, and what it has asked its data set for."""

    def __init__(self, iterator: Any) -> None:
        self.dataset = _dataset_of(iterator)
        innermost = rows.unwrap_subsets(iterator._dataset, [])[0]
        self.has_subset = innermost is not iterator._dataset
        self.in_order = (
            iterator._auto_collation
            and rows.collates_in_order(iterator._collate_fn)
            and rows.fetches_in_order(innermost)
        )
        self.by_task: dict[int, tuple[Any, ...]] = {}
        self.by_arrival: dict[int, tuple[Any, ...] | None] = {}


class Batches:
    def __init__(self, patches: Patches) -> None:
        self.recent: deque[Batch] = deque()  # oldest first; only of data sets that have indices
        self.delivered = Event()  # (batch, data), where data is what the loader yields
        self._size = 0
        self._fetching: dict[int, Any] = {}  # indices, by the id of an iterator without workers
        self._loaders: weakref.WeakKeyDictionary[Any, _Loader] = weakref.WeakKeyDictionary()
        alone = dataloader._SingleProcessDataLoaderIter
        with_workers = dataloader._MultiProcessingDataLoaderIter
        dynamo.observe(patches, with_workers, "_get_data", after=self._arrived)
        dynamo.observe(patches, with_workers, "_process_data", after=self._processed)
        dynamo.observe(patches, alone, "_next_data", after=self._fetched)
        sent, fetching = dynamo.listener(self._sent), self._fetching

        def requested(indices: Any, iterator: Any) -> None:
            if isinstance(iterator, alone):  # too little to need hiding as a listener
                fetching[id(iterator)] = indices
            else:
                sent(indices, iterator)

        dynamo.skip(requested)
        patches.observe(alone, "_next_index", after=requested, unless=dynamo.is_compiling)

    def sample_of(self, faulty: Any, position: int) -> int | None:
        """The sample behind an element, by its flat index, if the tensor came from a batch."""
        faulty = faulty.cpu()
        batches = list(self.recent)[-2 if faulty.numel() < _FEW_ELEMENTS else 0 :]
        owners = []
        for batch in batches:
            for tensor in filter(lambda held: held is not None, batch.tensors()):
                row = rows.row_of(faulty, position, tensor.cpu())
                if row is not None:
                    owners.append(batch.sample_in(tensor.cpu(), row))
        # An earlier epoch may have had the same batch, but two owners are one too many.
        return owners[-1] if len(set(owners) - {None}) == 1 else None

    def dataset_with(self, sample: int) -> Any:
        """The data set, beneath any Subset, of the latest batch that held this sample, or None."""
        found = (batch._beneath_subsets() for batch in reversed(self.recent))
        return next((dataset for dataset, indices in found if sample in (indices or ())), None)

    def _loader_of(self, iterator: Any) -> _Loader | None:
        loader = self._loaders.get(iterator)
        if loader is None and iterator._dataset_kind == dataloader._DatasetKind.Map:
            loader = self._loaders[iterator] = _Loader(iterator)
        return loader

    def _fetched(self, data: Any, iterator: Any) -> None:
        indices = self._fetching.pop(id(iterator))
        if isinstance(indices, (list, tuple)) and (loader := self._loader_of(iterator)):
            self._remember(loader, tuple(indices), data)

    def _sent(self, indices: Any, iterator: Any) -> None:
        if loader := self._loader_of(iterator):
            if iterator._send_idx == 0:  # a new epoch
                loader.by_task.clear()
                loader.by_arrival.clear()
            if isinstance(indices, (list, tuple)):
                loader.by_task[iterator._send_idx] = tuple(indices)

    def _arrived(self, result: tuple[Any, Any], iterator: Any) -> None:
        """Workers finish out of order, and only here does a batch come with its task's number."""
        if (loader := self._loaders.get(iterator)) and isinstance(result[0], int):
            loader.by_arrival[id(result[1])] = loader.by_task.pop(result[0], None)

    def _processed(self, data: Any, iterator: Any, *_: Any) -> None:
        if loader := self._loaders.get(iterator):
            self._remember(loader, loader.by_arrival.pop(id(data), None), data)

    def _remember(self, loader: _Loader, indices: tuple[Any, ...] | None, data: Any) -> None:
        if not indices:
            return
        batch = Batch(indices, loader, data)
        self.recent.append(batch)
        self._size += batch.size
        while len(self.recent) > _MOST_BATCHES or self._size > _MOST_BYTES:
            self._size -= self.recent.popleft().size
        self.delivered.emit(batch, data)


def _items_of(data: Any) -> Any:
    if isinstance(data, UserDict):  # a tokenizer's BatchEncoding
        data = data.data
    if isinstance(data, dict):
        return list(dict.values(data))
    return data if isinstance(data, (list, tuple)) else ()


def _tensor_of(held: Any) -> Any:
    if type(held) is list:
        return torch.tensor(held, dtype=torch.int64, device="cpu")
    if type(held) is not tuple:
        return held
    tensor, version = held[0](), held[1]
    return tensor if tensor is not None and tensor._version == version else None


def _dataset_of(iterator: Any) -> Callable[[], Any]:
    """A way back to the data set that does not keep it in memory."""
    try:
        return weakref.ref(iterator._dataset)
    except TypeError:  # a plain list
        reference = weakref.ref(iterator)
        return lambda: getattr(reference(), "_dataset", None)
