"""What held a GPU's memory when JAX or TensorFlow ran out of it.

Neither says what an array is for, so that is read from the objects and names that lead to it.
"""

from __future__ import annotations

import ast
import itertools
import math
import re
import sys
from collections import Counter, deque
from types import ModuleType
from typing import Any, NamedTuple

from ..frames import SourceLine, is_users
from ..probe import Observation
from ..state.calls import Frame, users_line_in
from ..state.memory import BATCH_SHARE, KEPT_SHARE, LEAST_KEPT
from ..state.objects import attributes, describe, entries, is_a
from ..state.variables import Variable, users_variables
from ._source import tree_of

_REQUEST = re.compile(
    r"OOM when allocating tensor with shape\[(?P<shape>[\d,]*)\]"
    r"|Out of memory while trying to allocate (?P<bytes>\d+) bytes"
    r"|Failed to allocate request for \S+ \((?P<exact>\d+)B\)"
    r"|Out of memory while trying|failed to allocate memory"
)
_ELSEWHERE = re.compile(r"allocator (mkl)?cpu|allocator \w*host|device:[CT]PU")
_ROLES = {
    "optimizer_state": re.compile(r"opt(im|imizer)?_?state", re.IGNORECASE),
    "gradients": re.compile(r"grad", re.IGNORECASE),
    "weights": re.compile(r"param|weight|model$|layers|theta|variables", re.IGNORECASE),
}
_LEAST_ON_A_GPU = 2**30  # a job that fails with less has met a GPU that was full already
_DEEPEST, _MOST_OBJECTS = 10, 200_000


def failed_request(error: BaseException) -> int | None:
    """Its bytes, or about that many, if this is a GPU's out-of-memory error."""
    message = str(vars(error).get("_message") or error.args[:1])  # TensorFlow's has no arguments
    found = None if _ELSEWHERE.search(message) else _REQUEST.search(message)
    if found and found["shape"] is not None:
        return array_bytes(map(int, re.findall(r"\d+", found["shape"])), "float32")
    return int(found["bytes"] or found["exact"] or 0) if found else None


class Gpu(NamedTuple):
    devices: int  # with none the CPU stands in, which is how the accounting is tested
    request: int
    in_use: int = 0  # by this process, traced or not
    capacity: int | None = None


def jaxs_gpu(request: int) -> Gpu:
    jax = sys.modules["jax"]
    devices = [each for each in jax.local_devices() if each.platform != "cpu"]
    stats = (devices[0].memory_stats() if devices else None) or {}
    return Gpu(len(devices), request, stats.get("bytes_in_use", 0), stats.get("bytes_limit"))


class Holders:
    """`sizes` are bytes by role, with each array counted once."""

    def __init__(self, frames: list[Frame], gpu: Gpu, model: Any = None) -> None:
        self._frames, self._gpu = frames, gpu
        self._passed: set[tuple[int, str]] = set()  # each object, by the role that it was met in
        self._arrays: dict[int, tuple[str, int]] = {}  # their roles and bytes
        running = [each.frame for each in frames if is_users(each.frame)]
        lines = ((each, self._filling_line(each)) for each in users_variables(running))
        growing = [(variable, line) for variable, line in lines if line]
        self._growing = {id(variable.value) for variable, _ in growing}
        # What is in use comes first, since a growing variable may hold it too.
        self._add(model, "weights")
        for frame in running:
            self._add({**frame.f_globals, **frame.f_locals}, "other")
        self._kept = [(self._add(each.value, "kept"), each.name, line) for each, line in growing]
        self.sizes: Counter[str] = Counter()
        for role, size in self._arrays.values():
            self.sizes[role] += size

    def observation(
        self,
        framework: str,
        optimizer_line: SourceLine | None,
        batch: tuple[int, SourceLine | None] | None = None,
    ) -> Observation | None:
        roles = ("weights", "gradients", "optimizer_state", "kept", "activations")
        sizes = {role: self.sizes[role] for role in roles}
        traced = sum(sizes.values())
        if not traced:
            return None
        gpu = self._gpu
        total = max(traced + self.sizes["other"], gpu.in_use)
        details: dict[str, object] = {role: size or None for role, size in sizes.items()}
        details.update(other=total - traced or None, total=total)
        line: SourceLine | None = None
        facts: list[str] = []
        least = gpu.capacity / 2 if gpu.capacity else _LEAST_ON_A_GPU if gpu.devices else 0
        if gpu.devices <= 1 and total >= least:  # the sizes do not show what filled one of several
            line, facts, more = self._remedy(total + gpu.request, optimizer_line, batch)
            details.update(more)
        rule = "memory-holder" if facts else "memory-held"
        line, facts = line or users_line_in(self._frames), [f"held-by-{framework}", *facts]
        return Observation(rule, line, {"held": sizes}, details, facts, "likely")

    def _remedy(
        self,
        needed: int,
        optimizer_line: SourceLine | None,
        batch: tuple[int, SourceLine | None] | None,
    ) -> tuple[SourceLine | None, list[str], dict[str, object]]:
        """With no facts, the cause's usual fix stands, which is a smaller batch."""
        size, name, line = max(self._kept, default=(0, "", None))
        if size >= KEPT_SHARE * needed:
            return line, ["kept"], {"variable": name, "size": size}
        if batch and batch[0] > 1 and self.sizes["activations"] >= BATCH_SHARE * needed:
            return batch[1], ["activations"], {"batch_size": batch[0], "half": batch[0] // 2}
        weights, state = self.sizes["weights"], self.sizes["optimizer_state"]
        is_most = weights + state + self.sizes["gradients"] >= (1 - BATCH_SHARE) * needed
        if is_most and state > 1.5 * weights > 0:
            return optimizer_line, ["training-state", "adam"], {}
        return None, [], {}

    def _add(self, value: Any, role: str, depth: int = _DEEPEST) -> int:
        """Returns the bytes that it has given a role. An array keeps the first that is known."""
        if array := describe(value):
            is_elsewhere = self._gpu.devices and (array.device or "").startswith("cpu")
            is_known = self._arrays.get(id(value), ("other",))[0] != "other"
            if is_known or is_elsewhere or is_a(value, "numpy", "ndarray") or _is_deleted(value):
                return 0
            size = array_bytes(array.shape, array.dtype)
            self._arrays[id(value)] = role, size
            return size
        size = 0
        for name, part in _parts(value) if depth else ():
            key = id(part), role if role == "kept" else _role_of(name, part, role)
            is_new = key not in self._passed and id(part) not in self._growing
            if is_new and len(self._passed) < _MOST_OBJECTS:
                self._passed.add(key)
                size += self._add(part, key[1], depth - 1)
        return size

    def _filling_line(self, variable: Variable) -> SourceLine | None:
        """Only in a loop that was still running: a list of weights is filled by a loop too."""
        if type(variable.value) not in (list, dict, deque) or len(variable.value) < LEAST_KEPT:
            return None
        is_state = _role_of(variable.name, None, "other") != "other"
        line = None if is_state else variable.filled_at()
        if line is None:
            return None
        failing = [each.line.number for each in self._frames if each.line.path == line.path]
        for node in ast.walk(tree_of(line.path)):
            if isinstance(node, (ast.For, ast.While)):
                body = range(node.lineno, (node.end_lineno or 0) + 1)
                if line.number in body and any(number in body for number in failing):
                    return line
        return None


def array_bytes(shape: Any, dtype: str) -> int:
    """0 for a shape that is not wholly known."""
    bits = re.search(r"\d+", dtype)
    return math.prod(size or 0 for size in shape) * (int(bits[0]) if bits else 8) // 8


def _parts(value: Any) -> list[tuple[object, Any]]:
    kind = type(value)
    if _is_keras(value, "layers", "Layer"):
        optimizer = attributes(value).get("optimizer")
        return [*(("weights", each) for each in value.weights), ("", optimizer)]
    if _is_keras(value, "optimizers", "Optimizer"):
        return [("", each) for each in value.variables]
    if issubclass(kind, tuple):
        names = getattr(kind, "_fields", None) or itertools.count()
        return list(zip(names, tuple.__iter__(value)))
    if kind in (list, deque):  # a corpus of texts or numbers would use up the search
        return list(enumerate(value)) if value and type(value[0]) not in (str, int, float) else []
    if issubclass(kind, (ModuleType, type)):
        return []
    return list((entries(value) or attributes(value)).items())


def _role_of(name: object, value: Any, outer: str) -> str:
    """An optimizer's state repeats the names of the weights."""
    is_optaxs = issubclass(type(value), tuple) and type(value).__module__.startswith("optax.")
    if is_optaxs or _is_keras(value, "optimizers", "Optimizer"):
        return "optimizer_state"
    if outer in ("optimizer_state", "gradients") or type(name) is not str:
        return outer
    return next((role for role, names in _ROLES.items() if names.search(name)), outer)


def _is_keras(value: Any, module: str, name: str) -> bool:
    packages = filter(None, map(sys.modules.get, ("keras", "tf_keras")))
    return any(issubclass(type(value), getattr(getattr(each, module), name)) for each in packages)


def _is_deleted(array: Any) -> bool:
    return type(array).__name__ == "ArrayImpl" and bool(array.is_deleted())
