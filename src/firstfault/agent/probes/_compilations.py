"""Tells a step that keeps compiling from one that meets a few shapes, for JAX and TensorFlow."""

from __future__ import annotations

import re
from collections import Counter
from typing import Callable, NamedTuple, Protocol

from .. import protocol
from ..frames import SourceLine, users_line
from ..probe import Observation, Probe

_TOO_MANY = 12
_CALLS_EACH = 3  # at most, on average: a search or a curriculum uses each compilation for longer
_MOST_BUCKETS = 64
_BUCKET_WIDTH = 8


class Compiled(Protocol):
    """One wrapper of a Python function."""

    name: str
    calls: int


class Argument(NamedTuple):
    kind: str  # "shape" or "value": a fact for the catalog
    text: str


class _Compilation(NamedTuple):
    function: Compiled
    calls: int  # the function's, until then
    arguments: dict[str, Argument]


class Compilations:
    def __init__(self, probe: Probe, *facts: str) -> None:
        self._probe = probe
        self._facts = facts
        self._by_call: dict[object, list[_Compilation]] = {}
        probe.on(probe.cell_started, self._by_call.clear)

    def add(
        self,
        function: Compiled,
        arguments: dict[str, Argument],
        line: SourceLine | None = None,
        places: Callable[[], dict[str, SourceLine | None]] = dict,
    ) -> None:
        if self._probe.is_rehearsal:  # its loops jump
            return
        self._probe.watched("compilation")
        line = line or users_line()
        seen = self._by_call.setdefault((function.name, line), [])
        seen.append(_Compilation(function, function.calls, arguments))
        del seen[:-_MOST_BUCKETS]
        recent = seen[-_TOO_MANY:]
        own = [each for each in seen if each.function is function]
        values: dict[str, object] = {"function": function.name, "compilations": len(seen)}
        details = {}
        if len({id(each.function) for each in recent}) == _TOO_MANY:
            calls, fact = sum(each.function.calls for each in recent), "made-anew"
        elif len(own) >= _TOO_MANY:
            values["compilations"] = len(own)
            values["argument"], forms = _most_changed([each.arguments for each in own])
            if len(forms) < (_MOST_BUCKETS if _are_buckets(forms) else _TOO_MANY):
                return
            calls, fact = function.calls - own[-_TOO_MANY].calls, forms[-1].kind
            details["change"] = f"{forms[-2].text}, then {forms[-1].text}"
        else:
            return
        if calls <= _CALLS_EACH * _TOO_MANY:
            facts = [*self._facts, fact]
            found = Observation("repeated-compilation", line, values, details, facts, "likely")
            self._probe.report(found._replace(places=places()), protocol.LASTING)


def _most_changed(signatures: list[dict[str, Argument]]) -> tuple[str, list[Argument]]:
    forms = dict.fromkeys(pair for signature in signatures for pair in signature.items())
    counts = Counter(name for name, _ in forms)
    changed = max(signatures[-1], key=counts.__getitem__, default="")
    return changed, [form for name, form in forms if name == changed]


def _are_buckets(forms: list[Argument]) -> bool:
    """Sizes padded up to round numbers come to an end by themselves."""
    sizes = zip(*(map(int, re.findall(r"\b\d+\b", form.text)) for form in forms))
    varying = [column for column in sizes if len(set(column)) > 2]
    is_round = any(all(size % _BUCKET_WIDTH == 0 for size in column) for column in varying)
    return is_round and forms[-1].kind == "shape"


def plain_value(value: object) -> Argument:
    """No `__repr__` of the user's is run, and no text of theirs is kept."""
    if type(value) in (int, float, bool):
        return Argument("value", repr(value))
    mark = hash(value) if type(value) is str else id(value)
    return Argument("value", f"{type(value).__name__} #{mark % 0xFFFFF:x}")
