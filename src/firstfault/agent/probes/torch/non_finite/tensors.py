"""Finding tensors in a job's values, testing them, and holding them without costing it memory."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

import torch

from ....hooks.readings import readable

_MOST_ITEMS = 32


class Held:
    """A tensor as it is now, apart from its graph. A weak hold lasts while the job keeps it."""

    __slots__ = ("_tensor", "_version", "has_gradient")

    def __init__(self, tensor: Any, is_strong: bool) -> None:
        self.has_gradient: bool = tensor.requires_grad
        self._version = tensor._version
        if not is_strong:
            self._tensor = weakref.ref(tensor)
        else:
            self._tensor = tensor.detach() if self.has_gradient else tensor

    def get(self) -> Any:
        """None once it is gone, or was changed in place."""
        tensor: Any = self._tensor() if type(self._tensor) is weakref.ref else self._tensor
        return tensor.detach() if tensor is not None and tensor._version == self._version else None


def is_tensor(value: object) -> bool:
    return issubclass(type(value), torch.Tensor)


def tensors_in(value: Any, depth: int = 3) -> Iterator[Any]:
    """Also in an object's attributes, as of a distribution. It runs none of the user's code."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        yield value
    elif depth and not issubclass(kind, (torch.nn.Module, type)) and not callable(value):
        if issubclass(kind, (list, tuple)):
            items = value[:_MOST_ITEMS] if kind in (list, tuple) else list(value)[:_MOST_ITEMS]
        elif issubclass(kind, dict):
            items = list(dict.values(value))[:_MOST_ITEMS]
        else:
            items = list(vars(value).values())[:_MOST_ITEMS] if kind.__dictoffset__ else []
        for item in items:
            yield from tensors_in(item, depth - 1)


def has_nan(tensor: Any) -> bool:
    tensor = _floats(tensor)
    return tensor is not None and bool(tensor.isnan().any())


def is_non_finite(tensor: Any) -> bool:
    tensor = _floats(tensor)
    return tensor is not None and not tensor.isfinite().all()


def may_be_mask(tensor: Any) -> bool:
    """Whether -inf is all that is wrong with it."""
    return not (has_nan(tensor) or (readable(tensor).real == float("inf")).any())


def _floats(value: Any) -> Any:
    tensor = readable(value)
    is_float = tensor is not None and (tensor.is_floating_point() or tensor.is_complex())
    return tensor if is_float and tensor.element_size() > 1 else None  # float8 lacks the tests
