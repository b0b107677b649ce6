"""Runs a model's call again under the tracer, and leaves the job as it was."""

from __future__ import annotations

import sys
import warnings
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from ....patches import quietly
from .calls import Call, set_random_state
from .faults import Fault, Source, explain, is_half
from .passes import name_of, saved_by
from .state import preserve_objects, preserve_random_state
from .tensors import Held, is_non_finite, is_tensor, tensors_in
from .tracer import Collective, Tracer, storage_of

_WRAPPERS = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)
_SHARDING = ("torch.distributed.", "deepspeed.", "fairscale.", "megatron.")


class Outcome(NamedTuple):
    fault: Fault | None = None
    untraced: str | None = None  # compiled, sharded or unrepeatable
    source: Source | None = None  # the softmax or sigmoid that ends the model


def model_of(call: Call) -> Any:
    model = call.module()
    while isinstance(model, _WRAPPERS):
        model = model.module
    return model


def replay(call: Call, backward: bool = False) -> Outcome:
    """With `backward`, it looks for what makes a gradient non-finite, and stores none."""
    model = model_of(call)
    obstacle = "unrepeatable" if model is None or call.arguments is None else _obstacle(model)
    if obstacle:
        return Outcome(untraced=obstacle)
    try:
        with ExitStack() as undo:
            return _run(call, model, backward, undo)
    except Collective:
        return Outcome(untraced="sharded")
    except Exception:  # such as a lack of memory
        return Outcome(untraced="unrepeatable")


def is_replayable(call: Call) -> bool:
    """As far as can be told without trying."""
    is_intact = all(each.get() is not None for each in call.inputs)
    return is_intact and _obstacle(model_of(call)) is None


def _obstacle(model: Any) -> str | None:
    for module in torch.nn.Module.modules(model):
        packages = [kind.__module__ for kind in type(module).__mro__]
        packages += [type(weight).__module__ for weight in module._parameters.values()]
        if any(package.startswith(_SHARDING) for package in packages):
            return "sharded"
        if packages[0].startswith("torch._dynamo") or vars(module).get("_compiled_call_impl"):
            return "compiled"
    return None


def _run(call: Call, model: Any, backward: bool, undo: ExitStack) -> Outcome:
    leaves = [weight for weight in model.parameters() if weight.requires_grad]
    args, kwargs = _copy(call.arguments, leaves)
    preserve_objects(undo, model, (args, kwargs))
    preserve_random_state(undo, call.random_states)
    for device, state in call.random_states.items():
        set_random_state(device, state)
    undo.enter_context(warnings.catch_warnings())
    warnings.simplefilter("ignore")
    undo.enter_context(torch.enable_grad())
    if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
        undo.enter_context(torch.compiler.set_stance("force_eager"))
    forward = model
    if model is not call.module() and hasattr(type(model), "training_step"):
        forward = model.training_step  # Lightning sends the wrapper's call there
    if hasattr(type(model), "log_dict"):
        vars(model).update(log=_do_nothing, log_dict=_do_nothing)
    tracer = Tracer(call.at, undo)
    try:
        with ExitStack() as modes:
            for kind in {"cpu", *call.autocast, *(["cuda"] if len(call.random_states) > 1 else [])}:
                dtype = call.autocast.get(kind)
                modes.enter_context(torch.autocast(kind, dtype, bool(dtype), cache_enabled=False))
            modes.enter_context(tracer)
            outputs = list(tensors_in(forward(*args, **kwargs)))
    except Exception:
        if tracer.latest is None or call.has_returned:
            raise
        return Outcome(_named(tracer.latest, model))  # it raised in the job too
    if backward:
        with tracer:
            return Outcome(_named(_gradient_fault(outputs, leaves, tracer), model))
    faults = [tracer.fault_of(each) for each in outputs if is_non_finite(each)]
    fault = min(faults, key=lambda each: each.reason == "constant", default=None)
    sources = (tracer.sources.get(storage_of(each)) for each in outputs)
    return Outcome(_named(fault, model), source=next(filter(None, sources), None))


def _do_nothing(*_: Any, **__: Any) -> None:
    pass


def _copy(value: Any, leaves: list[Any]) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_copy(each, leaves) for each in value)
    if type(value) is dict:
        return {name: _copy(each, leaves) for name, each in value.items()}
    if not isinstance(value, Held):
        return value
    tensor = value.get().clone()  # raises if it is gone
    if value.has_gradient:
        leaves.append(tensor.requires_grad_())
    return tensor


def _named(fault: Fault | None, model: Any) -> Fault | None:
    if fault is not None and fault.reason == "given":
        for name, weight in [*model.named_parameters(), *model.named_buffers()]:
            if storage_of(weight) == storage_of(fault.tensor):
                return replace(fault, weight=name)
    return fault


def _gradient_fault(outputs: list[Any], leaves: list[Any], tracer: Tracer) -> Fault | None:
    """The job's own gradients are gone. A slope that is infinite is so for any others too."""
    outputs = [each for each in outputs if each.grad_fn is not None]
    faults: dict[Any, Fault] = {}  # by the node that receives a non-finite gradient

    def passed(node: Any, made: Any, received: Any) -> None:
        for (following, _), gradient in zip(node.next_functions, made):
            if following is not None and is_non_finite(gradient):
                inherited = faults.get(node) if any(map(is_non_finite, received)) else None
                faults.setdefault(following, inherited or _fault_of_node(node, gradient, tracer))

    nodes, waiting = set(), [each.grad_fn for each in outputs]
    with ExitStack() as hooks:
        while waiting:
            node = waiting.pop()
            if node is not None and node not in nodes and node.next_functions:
                nodes.add(node)
                hooks.callback(node.register_hook(partial(passed, node)).remove)
                waiting += [following for following, _ in node.next_functions]
        seeds = [torch.full_like(each, 1 / max(each.numel(), 1)) for each in outputs]
        torch.autograd.grad(outputs, leaves, seeds, allow_unused=True)
    return next((fault for node, fault in faults.items() if not node.next_functions), None)


def _fault_of_node(node: Any, gradient: Any, tracer: Tracer) -> Fault:
    name, saved = name_of(node.name()), saved_by(node)
    at, module = tracer.nodes.get(node._sequence_nr(), (None, None))
    for value in filter(is_tensor, saved.values()):
        if is_non_finite(value) and tracer.fault_of(value).reason != "constant":
            return replace(tracer.fault_of(value), is_backward=True, is_masked_later=True)
    fault = tracer.steep.get(node._sequence_nr())
    if fault is None and (hidden := explain(name, saved)):
        fault = replace(hidden, is_masked_later=True)
    if fault is None:
        fault = Fault("overflow" if is_half(saved) else "other", name, is_half=is_half(saved))
        with quietly:
            fault.bad = ~gradient.isfinite()
    return replace(fault, at=at, module=module, is_backward=True)
