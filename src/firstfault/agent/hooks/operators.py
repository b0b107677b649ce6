"""Puts listeners in front of an operator, as a kernel of PyTorch's dispatcher.

At BackendSelect, autograd, autocast, vmap, tracers and tensor subclasses have all had their turn,
so none of them sees a listener; and every way of calling the operator, from any language, is heard.
"""

from __future__ import annotations

import inspect
from contextlib import ExitStack
from typing import Any, Callable, NamedTuple

import torch

from ..patches import Patches, hide_frame, quietly
from . import Event, dynamo, next_kernel

#: Tests set this to make, and count, on a CPU the checks and read-backs that a GPU gets.
AS_ON_A_GPU = False

_C = torch._C
_KEY = _C.DispatchKey
_BACKENDS = _C._dispatch_keyset_full_after(_KEY.BackendSelect)
_BELOW_AUTOGRAD = _C._dispatch_keyset_full_after(_KEY.ADInplaceOrView) - _C.DispatchKeySet(
    _KEY.BackendSelect
)
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_identify = getattr(_C.DispatchKeySet, "raw_repr", repr)


class _Route(NamedTuple):
    """What a call's dispatch keys mean. Kept, since working it out costs as much as a check."""

    onward: Any
    on_cpu: bool
    on_cuda: bool


_ROUTES: dict[object, _Route] = {}


class OperatorEvent(Event):
    """The calls of one operator."""

    is_heard_on_cpu = True

    def subscribe(self, *args: Any, **kwargs: Any) -> Callable[[], None]:
        self.is_heard_on_cpu = True
        return super().subscribe(*args, **kwargs)

    def skip_cpu(self) -> None:
        """For a listener that has no more use for a CPU's calls. Another listener overrules it."""
        self.is_heard_on_cpu = len(self._subscriptions) > 1


class Operators:
    def __init__(self, patches: Patches) -> None:
        self._events: dict[str, OperatorEvent] = {}
        self._libraries: dict[str, Any] = {}
        self._keys: dict[str, list[str]] = {}  # under which the job's own kernel displaces ours
        self._gives_keys = "with_keyset" in inspect.signature(torch.library.Library.impl).parameters
        self.refused = Event()  # (error, operator, args, kwargs), where a CPU's kernel raised
        patches.on_undo(self._unregister_all)
        patches.observe(torch.library.Library, "impl", before=self._make_way)
        dynamo.skip(_route)
        self._self_test()

    def before(self, name: str) -> OperatorEvent:
        """`(operator, args, kwargs)`, for plain CPU and CUDA tensors that may be read back.

        An exception that a listener returns is raised in place of the call. This raises if the
        version lacks the operator, or another library has taken its place. The namespace is `aten`
        unless the name gives one.
        """
        name = name if "::" in name else f"aten::{name}"
        if name not in self._events:
            namespace, _, short = name.partition("::")
            packet, _, overload = short.partition(".")
            operator = getattr(
                getattr(getattr(torch.ops, namespace), packet), overload or "default"
            )
            # A composite operator is taken apart at autograd, and never gets any further whole.
            composite = _has_kernel(name, "CompositeImplicitAutograd")
            keys = ["BackendSelect", *(["AutogradCPU", "AutogradCUDA"] if composite else [])]
            taken = [*keys, *(next_kernel.BEFORE_COMPOSITE if composite else ())]
            if any(_has_kernel(name, key) for key in taken):
                raise LookupError(f"{name} already has another library's kernel")
            event, options = OperatorEvent(), {"with_keyset": True} if self._gives_keys else {}
            library = torch.library.Library(namespace, "IMPL")
            for key in keys:
                library.impl(short, self._kernel(operator, event, composite), key, **options)
            self._events[name], self._libraries[name], self._keys[name] = event, library, taken
        return self._events[name]

    @staticmethod
    def as_if_outside() -> ExitStack:
        """A listener runs below autograd. Within this, what it runs builds a graph again."""
        guards = ExitStack()
        for key in (_KEY.AutogradFunctionality, _KEY.ADInplaceOrView):
            guards.enter_context(_C._SetExcludeDispatchKeyGuard(key, False))
        return guards

    def _make_way(
        self, library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **_: Any
    ) -> None:
        """Gives up an operator where the job's own kernel needs our key, or would rank below it."""
        name = op_name if isinstance(op_name, str) else op_name.name()
        name = name if "::" in name else f"{library.ns}::{name}"
        if name in self._keys and (dispatch_key or library.dispatch_key) in self._keys[name]:
            self._unregister(name)

    def _self_test(self) -> None:
        """The dispatcher's interface is private, so see it work. This draws no random number."""
        calls: list[object] = []
        cancel = self.before("embedding").subscribe(lambda *call: calls.append(call))
        with quietly:
            self.before("one_hot")
        ids = torch.tensor([1, 0], device="cpu")
        table = torch.tensor([[2.0], [3.0]], device="cpu")
        results = [torch.embedding(table, ids).tolist(), _C._nn.one_hot(ids, 2).tolist()]
        cancel()
        if results != [[[3.0], [2.0]], [[0, 1], [1, 0]]] or not calls:
            raise RuntimeError("this version's dispatcher does not call the checks as expected")

    def _kernel(self, operator: Any, event: OperatorEvent, composite: bool) -> Callable[..., Any]:
        gives_keys, refused = self._gives_keys, self.refused
        redispatch = operator._handle.redispatch_boxed if gives_keys and not composite else None

        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not gives_keys:
                args = (keys, *args)
                keys = next_kernel.keys_of(args)
            route, error = _ROUTES.get(_identify(keys)) or _route(keys), None
            if type(args[0]) in _NUMBERS:  # Python gets a wrapped scalar as a plain number
                args = (
                    torch.tensor(args[0], dtype=_NUMBERS[type(args[0])], device="cpu"),
                    *args[1:],
                )
            try:
                if event.is_heard_on_cpu or not route.on_cpu:
                    error = _notify(event, route, operator, args, kwargs)
                    if error is not None:
                        raise error
                if redispatch is not None:
                    return redispatch(route.onward, *args, **kwargs)
                following = next_kernel.find(operator, route.onward, composite)
                with _C.DisableTorchFunction():
                    return following(*args, **kwargs)
            except BaseException as raised:
                if error is None and route.on_cpu:
                    _notify(refused, route, raised, operator, args, kwargs)
                error = None  # no cycle through this frame: the job's tensors are freed at once
                hide_frame(raised)
                raise

        dynamo.skip(kernel)
        return kernel

    def _unregister_all(self) -> None:
        for name in list(self._libraries):
            self._unregister(name)

    def _unregister(self, name: str) -> None:
        del self._keys[name]
        library = self._libraries.pop(name)  # old versions unregister when it is freed
        if hasattr(library, "_destroy"):
            library._destroy()


@dynamo.listener
def _notify(event: Event, route: _Route, *call: Any) -> Any:
    return event.emit(*call) if route.on_cpu or (route.on_cuda and may_wait_for_gpu()) else None


def _has_kernel(name: str, key: str) -> bool:
    return bool(_C._dispatch_has_kernel_for_dispatch_key(name, key))


def _route(keys: Any) -> _Route:
    # Meta, fake, sparse, nested and lazy tensors all have another key on top.
    top = (keys & _BELOW_AUTOGRAD).highestPriorityTypeId()
    route = _ROUTES[_identify(keys)] = _Route(keys & _BACKENDS, top == _KEY.CPU, top == _KEY.CUDA)
    return route


def may_wait_for_gpu() -> bool:
    return not (torch.cuda.is_current_stream_capturing() or torch.cuda.get_sync_debug_mode())
