"""What held the accelerator's memory when it ran out, and so which line to edit."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ....frames import SourceLine
from ....probe import Observation
from ....state.calls import users_line_in
from ....state.memory import BATCH_SHARE, KEPT_SHARE, LEAST_KEPT
from ....state.objects import is_tensor, tensor_field
from ....state.storage import Tally
from ....state.variables import MAPPINGS, SEQUENCES, Variable, items_of, users_variables
from .crash import Crash


class Kept(NamedTuple):
    size: int
    in_graphs: int
    name: str
    line: SourceLine | None


def holders(crash: Crash) -> Observation | None:
    is_typed = type(crash.error).__name__ == "OutOfMemoryError"
    if not (is_typed or "out of memory" in crash.message):
        return None
    modules, optimizers = crash.origins.modules(), list(crash.steps.optimizers)
    weights = [each for module in modules for each in _own_tensors(module)]
    # With no GPU in use the CPU stands in, which is how the accounting is tested.
    device = f"cuda:{torch.cuda.current_device()}" if torch.cuda.is_initialized() else "cpu"
    tally = Tally(device)
    sizes = {
        "weights": tally.tensors(weights),
        "gradients": tally.tensors(tensor_field(w, "grad") for w in weights if _is_leaf(w)),
        "optimizer_state": tally.tensors(t for o in optimizers for t in _tensors_in(o.state)),
    }
    kept = sorted(_kept(crash, tally), reverse=True, key=lambda each: each.size)
    in_use = [t for each in crash.frames for t in _tensors_in(dict(each.frame.f_locals))]
    sizes["kept"] = sum(each.size for each in kept)
    in_graphs = tally.graphs(in_use)
    sizes["activations"] = in_graphs + tally.tensors(in_use)
    total = sum(sizes.values())
    if not total:
        return None
    details: dict[str, Any] = {name: size or None for name, size in sizes.items()}
    if device != "cpu":
        details["other"] = max(torch.cuda.memory_allocated() - total, 0) or None
        # One huge request, or another process, is at fault, and the error's numbers say which.
        if total < torch.cuda.get_device_properties(device).total_memory / 2:
            return Observation("memory-held", users_line_in(crash.frames), {"held": sizes}, details)
    line, facts, more = _remedy(crash, sizes, kept, weights, in_graphs)
    details.update(more, total=total)
    return Observation("memory-holder", line, {"held": sizes}, details, facts)


def _remedy(
    crash: Crash, sizes: dict[str, int], kept: list[Kept], weights: list[Any], in_graphs: int
) -> tuple[SourceLine | None, list[str], dict[str, Any]]:
    total, loader = sum(sizes.values()), crash.loader
    if kept and kept[0].size >= KEPT_SHARE * total:
        graph = ["with-graph"] if kept[0].in_graphs > kept[0].size / 2 else []
        return kept[0].line, ["kept", *graph], {"variable": kept[0].name, "size": kept[0].size}
    if sizes["activations"] >= BATCH_SHARE * total:
        root = crash.module_frames[-1].owner if crash.module_frames else None
        if root is not None and not vars(root)["training"] and in_graphs > sizes["activations"] / 2:
            outside = crash.frames[crash.frames.index(crash.module_frames[-1]) + 1 :]
            return users_line_in(outside), ["activations", "in-evaluation"], {}
        size = loader.batch_size if loader else None
        facts = ["activations", *(["trainers-loader"] if loader and loader.is_trainers else [])]
        if loader is None or size is None or size == 1:
            return users_line_in(crash.frames), [*facts, *([] if size else ["no-loader"])], {}
        return loader.line, facts, {"batch_size": size, "half": size // 2}
    optimizers = crash.steps.optimizers
    stepping = [each.owner for each in crash.frames if any(each.owner is o for o in optimizers)]
    if stepping or sizes["gradients"] + sizes["optimizer_state"] >= sizes["weights"] / 2:
        optimizer = [*stepping, *optimizers, None][0]
        is_trainers = loader is not None and loader.is_trainers
        line = loader.line if loader and is_trainers else optimizer and optimizers[optimizer]
        kind = type(optimizer).__name__
        facts = ["training-state", *(["trainers-loader"] if is_trainers else [])]
        return line, [*facts, *(["adam"] if "Adam" in kind else [])], {"optimizer": kind}
    largest = max(weights, key=lambda weight: tensor_field(weight, "shape").numel())
    is_wide = tensor_field(largest, "dtype") in (torch.float32, torch.float64)
    origin = crash.origins.of(crash.origins.owner_of(largest))
    facts = ["weights", *(["wide"] if is_wide else [])]
    if origin is None:
        return users_line_in(crash.frames), facts, {}
    return origin.calls[-1].line, [*facts, *(["pretrained"] if origin.is_loaded else [])], {}


def _own_tensors(module: Any) -> list[Any]:
    held = vars(module)
    return [
        t for store in ("_parameters", "_buffers") for t in held[store].values() if t is not None
    ]


def _is_leaf(tensor: Any) -> bool:
    return bool(tensor_field(tensor, "is_leaf"))


def _kept(crash: Crash, tally: Tally) -> Iterator[Kept]:
    """The variables that some line of the user's adds to."""
    for variable in users_variables([each.frame for each in crash.frames]):
        tensors = list(_tensors_in(variable.value))
        line = variable.filled_at() if _may_have_grown(variable, tensors, crash) else None
        if line and not _is_differentiated(variable.name, line.path):
            in_graphs = tally.graphs(tensors)
            yield Kept(in_graphs + tally.tensors(tensors), in_graphs, variable.name, line)


def _may_have_grown(variable: Variable, tensors: list[Any], crash: Crash) -> bool:
    """What a module's call collects is one step's activations."""
    outermost = crash.frames.index(crash.module_frames[-1]) + 1 if crash.module_frames else 0
    inside = (each.frame for each in crash.frames[:outermost])
    if any(variable.value is value for frame in inside for value in frame.f_locals.values()):
        return False
    return len(tensors) >= LEAST_KEPT or any(tensor_field(t, "grad_fn") for t in tensors)


def _is_differentiated(name: str, path: str) -> bool:
    """A sum of losses for one backward pass needs its graphs."""
    named = re.compile(rf"\b{re.escape(name.rpartition('.')[2])}\b")
    return any("backward(" in text and named.search(text) for text in linecache.getlines(path))


def _tensors_in(value: Any, depth: int = 3) -> Iterator[Any]:
    if is_tensor(value):
        yield value
    elif depth and type(value) in (*SEQUENCES, *MAPPINGS):
        for item in list(items_of(value)):
            yield from _tensors_in(item, depth - 1)
