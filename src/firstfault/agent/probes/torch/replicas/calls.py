"""Finds, in the user's source, the call that made the replicas differ."""

from __future__ import annotations

import ast
import re

import torch

from ....frames import SourceLine, stack, variables_in
from ..._loops import users_lines
from ..._source import tree_of


def scheduler_step(wrapped_at: SourceLine | None) -> SourceLine | None:
    names = [r"\w*sched\w*"]
    for name, value in variables_in(stack()):
        if issubclass(type(value), torch.optim.lr_scheduler.LRScheduler):
            names.append(re.escape(name))
    return call_of(rf"({'|'.join(names)})\.step", wrapped_at)


def call_of(pattern: str, wrapped_at: SourceLine | None) -> SourceLine | None:
    """The one such call in the files that are running. Watching for it would cost every step."""
    found = set()
    for path in {line.path for line in [*users_lines(), wrapped_at] if line}:
        for node in ast.walk(tree_of(path)):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                owner = getattr(node.func.value, "id", None) or getattr(node.func.value, "attr", "")
                names = (node.func.attr, f"{owner}.{node.func.attr}")
                if any(re.fullmatch(pattern, name, re.IGNORECASE) for name in names):
                    found.add(SourceLine(path, node.lineno))
    return found.pop() if len(found) == 1 else None
