"""The optimizer that the job last built with Optax."""

from __future__ import annotations

import sys
from typing import Any

from ..frames import SourceLine, users_line
from ..imports import after_import
from ..patches import Patches


class OptaxOptimizers:
    def __init__(self, patches: Patches) -> None:
        self.line: SourceLine | None = None
        self.rate: float | None = None  # None for a schedule

        def follow(_: str) -> None:
            transform = sys.modules["optax._src.transform"]
            patches.observe(transform, "scale_by_learning_rate", before=self._built)

        patches.on_undo(after_import("optax", follow))

    def _built(self, learning_rate: Any = None, **_: Any) -> None:
        self.line = users_line()
        self.rate = learning_rate if type(learning_rate) is float else None
