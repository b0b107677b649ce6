"""A jitted function that is compiled at nearly every call, with the argument that changes."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any

from ...frames import SourceLine, stack
from ...hooks.jits import Function, Jits
from ...patches import quietly
from ...probe import Probe
from ...state.objects import attributes
from .._compilations import Argument, Compilations, plain_value
from .._loops import users_lines
from .._source import tree_of


def attach(probe: Probe) -> None:
    compilations = Compilations(probe, "jax")

    def compiled(function: Function, jaxpr: Any, args: Any, kwargs: Any) -> None:
        traced = zip(jaxpr.debug_info.arg_names or (), jaxpr.invars)
        shapes = {
            name: Argument("shape", str(getattr(each.aval, "shape", ()))) for name, each in traced
        }
        dynamic = {re.split(r"[.\[]", name)[0] for name in shapes}
        given = _by_name(args, kwargs).items()
        fixed = (
            part for name, value in given if name not in dynamic for part in _parts(name, value)
        )
        static = {name: plain_value(value) for name, value in fixed}
        compilations.add(function, {**shapes, **static}, places=lambda: {"static_at": _static_at()})

    probe.on(probe.hook(Jits).compiled, compiled)


def _parts(name: str, value: Any) -> list[tuple[str, Any]]:
    """Settings that travel together are told apart."""
    kind = type(value)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        fields = dict(zip(kind._fields, tuple.__iter__(value)))
    else:
        fields = attributes(value) if hasattr(kind, "__dataclass_fields__") else {}
    plain = [(f"{name}.{k}", v) for k, v in fields.items() if type(v) in (int, float, bool, str)]
    return [*plain, (name, value)]  # of those that change as often, the first is named


def _by_name(args: Any, kwargs: Any) -> dict[str, Any]:
    with quietly:
        return dict(inspect.signature(_being_compiled()).bind(*args, **kwargs).arguments)
    return {}


def _static_at() -> SourceLine | None:
    """The one line that makes arguments static, in the function's file or a running one."""
    found: set[SourceLine] = set()
    with quietly:  # a callable with no code of its own
        code = inspect.unwrap(_being_compiled()).__code__
        for path in {code.co_filename, *(line.path for line in users_lines())}:
            for call in _calls_that_wrap(code, path):
                static = (
                    each for each in call.keywords if (each.arg or "").startswith("static_arg")
                )
                found.update(SourceLine(path, each.value.lineno) for each in static)
    return found.pop() if len(found) == 1 else None


def _calls_that_wrap(code: CodeType, path: str) -> Iterator[ast.Call]:
    def is_it(node: Any) -> bool:
        if isinstance(node, ast.Lambda):
            return (path, node.lineno) == (code.co_filename, code.co_firstlineno)
        return code.co_name in (getattr(node, "id", None), getattr(node, "attr", None))

    for node in ast.walk(tree_of(path)):
        if isinstance(node, ast.Call) and any(map(is_it, node.args)):
            yield node
        elif isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            yield from (each for each in node.decorator_list if isinstance(each, ast.Call))


def _being_compiled() -> Any:
    return next(each for each in stack() if each.f_code.co_name == "cache_miss").f_locals["fun"]
