"""Which of the user's variables grows with the process. It looks only once the process has grown.

Probes call `poll` from events that happen anyway, so the job gets no thread and no signal.
"""

from __future__ import annotations

import os
import time

from .. import protocol
from ..frames import stack
from ..patches import Patches, quietly
from ..probe import Observation, Probe
from ..state.storage import Tally
from ..state.variables import LEAST, estimate, users_variables

_INTERVAL, _INTERVAL_WHILE_LEVEL = 0.25, 1.0  # seconds
_LEVEL = 2**20  # bytes, between two polls
_RISE = 0.05  # of the process's memory, between two looks
_SHARE = 1 / 3  # of that rise, which a variable must account for


class Growth:
    def __init__(self, _: Patches) -> None:
        self._due = 0.0
        self._resident: int | None = None  # at the last look
        self._latest = 0  # at the last poll
        self._sizes: dict[str, int] | None = None

    def poll(self, probe: Probe, *_: object) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        self._due = now + _INTERVAL
        with quietly:  # no /proc, or another thread has changed a container
            with open("/proc/self/statm", "rb", buffering=0) as file:
                resident = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            before = self._resident = min(self._resident or resident, resident)
            if resident - before >= max(LEAST, _RISE * before):
                self._resident = resident
                self._look(probe, resident - before)
            elif resident - self._latest < _LEVEL:
                self._due = now + _INTERVAL_WHILE_LEVEL
            self._latest = resident

    def _look(self, probe: Probe, rise: int) -> None:
        variables = {each.name: each for each in users_variables(list(stack()))}
        graphs = Tally("cpu")
        sizes = {name: estimate(each.value, graphs) for name, each in variables.items()}
        before, self._sizes = self._sizes, sizes
        if before is None:
            return
        grown = {name: size - before[name] for name, size in sizes.items() if name in before}
        for name in sorted(grown, key=lambda name: -grown[name]):
            if grown[name] >= _SHARE * rise and (line := variables[name].filled_at()):
                details = {"variable": name, "held": sizes[name]}
                seen = Observation("growing-variable", line, {}, details, confidence="possible")
                probe.report(seen, protocol.LATENT)
                return
