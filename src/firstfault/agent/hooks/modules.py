"""The calls of PyTorch's modules, outside compiled graphs and tracers.

PyTorch's global forward hooks would do, but torch.compile warns of them and compiles them in.
"""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch

from ..frames import locals_of, stack
from ..patches import Patches, hide_frame
from . import Event, dynamo
from .dynamo import is_compiling

_HEARD, _UNHEARD = "heard", "unheard"

sequence_number = torch._C._autograd._get_sequence_nr


class _Thread(threading.local):
    within: str | None = None  # in a module's call: whether listeners hear the calls that it makes


# Globals, since torch.compile may wrap every variable of `call`'s closure, and cannot wrap these.
_thread = _Thread()
_hook: Modules


class Modules:
    """A root is a module that no other module called. The other events cost time at every layer."""

    def __init__(self, patches: Patches) -> None:
        global _hook
        self.before_root, self.before_each = Event(), Event()  # (module, args, kwargs)
        self.after_root, self.after_each = Event(), Event()  # (module, args, kwargs, output)
        self.nodes_at_return = 0  # autograd's count, when the latest root returned
        original, _hook = torch.nn.Module.__call__, self

        @functools.wraps(original)
        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(module, *args, **kwargs)
            outer = _thread.within
            try:
                if outer is _UNHEARD:
                    return original(module, *args, **kwargs)
                try:
                    _thread.within = _UNHEARD
                    if outer is None:
                        _emit(_hook.before_root, module, args, kwargs)
                    if _hook.before_each.listeners or _hook.after_each.listeners:
                        _emit(_hook.before_each, module, args, kwargs)
                        _thread.within = _HEARD
                    output = original(module, *args, **kwargs)
                    if _hook.after_each.listeners:
                        _emit(_hook.after_each, module, args, kwargs, output)
                    if outer is None:
                        _hook.nodes_at_return = sequence_number()
                        if _hook.after_root.listeners:
                            _emit(_hook.after_root, module, args, kwargs, output)
                    return output
                finally:
                    _thread.within = outer
            except BaseException as error:
                hide_frame(error)
                raise

        dynamo.skip(call)
        patches.replace(torch.nn.Module, "__call__", call)


_emit = dynamo.listener(Event.emit, unless_traced=True)


def running_module(frames: Any = None) -> str | None:
    """The innermost module's name within its model, or else its class.

    `frames` are innermost first, and by default the calling thread's.
    """
    methods = (frame for frame in frames or stack() if frame.f_code.co_varnames[:1] == ("self",))
    owners = (locals_of(frame).get("self") for frame in methods)
    modules = [owner for owner in owners if issubclass(type(owner), torch.nn.Module)]
    if not modules:
        return None
    for outer in reversed(modules):
        for name, module in torch.nn.Module.named_modules(outer):
            if name and module is modules[0]:
                return str(name)
    # The class of a scripted or compiled module says nothing about the model.
    generated = type(modules[0]).__module__.startswith(("torch.jit", "torch.fx", "torch._dynamo"))
    return None if generated else type(modules[0]).__name__
