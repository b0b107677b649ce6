"""What one rank leaves in the record about its replica, and reads there about its peer's."""

from __future__ import annotations

import glob
import json
import math
import os
import zlib
from typing import Any

import torch

from ....frames import SourceLine, users_line

# Steps in a row. Local SGD lets replicas differ for a few, but then it averages no gradients.
_RUN, _RUN_IF_AVERAGED = 12, 5
# A sample is compared two steps later, when the peer has saved its own, and a difference is
# followed up in every step. So a run that starts late is seen whole within 20 steps.
FIRST_STEPS, GAP, LAG = 6, 13, 2
_KEPT = 32
_TOLERANCE = 5e-7  # unlike GPUs may round an update differently


class Replica:
    def __init__(self, model: Any, folder: str, number: int) -> None:
        ranks = torch.distributed.get_process_group_ranks(model.process_group)
        self.rank, self.line = torch.distributed.get_rank(), users_line()
        self.peer = ranks[1] if self.rank == ranks[0] else ranks[0]
        # Several jobs may share a record.
        job = [os.environ.get(name) for name in ("MASTER_ADDR", "MASTER_PORT")]
        self._name = f"replica-{zlib.crc32(repr([job, ranks, number]).encode()):08x}"
        self._folder = folder
        self.sums: dict[str, list[float]] = {}  # by step, each led by `passes` as it was then
        # What may account for a difference. The peer's, as last read, is in `peers_notes`.
        self.notes: dict[str, Any] = {"rates": {}, "loads": []}  # by step; each [step, path, line]
        self.peers_notes = self.notes
        self.bypassed_at: SourceLine | None = None
        self.steps = self.last_run = self.last_synced = 0
        self.counted_at = 0  # the job's number for the latest of those steps
        self.passes = 0  # that average their gradients, so every rank makes as many
        self.last_unsynced = -1  # the latest step that may have had gradients of its own
        self.shared_at = -LAG  # the latest step whose sample is for the peer to read
        self.differs = self.is_settled = False
        self._peers_path: str | None = None
        self._own_path, self._saved = self._path(folder, self.rank), b""
        open(self._own_path, "wb").close()
        self._save()
        # The ranks leave the constructor together, so any older file is an earlier run's.
        self._since = os.path.getmtime(self._own_path)

    def sample(self, step: int, passes: int, rates: list[float | None], sums: list[float]) -> None:
        self.sums[str(step)], self.notes["rates"][str(step)] = [passes, *sums], rates
        for old in map(int, list(self.sums)):
            if step - old > (_KEPT if old % GAP else _KEPT * GAP):
                del self.sums[str(old)]
        self.notes["rates"] = {each: self.notes["rates"][each] for each in self.sums}
        if self.differs or step == self.shared_at:
            self._save()

    def differs_since(self) -> int | None:
        """Raises where the peer's sums are out of reach."""
        self._peers_path = self._peers_path or self._find_peer()
        with open(self._peers_path, "rb", buffering=0) as file:
            text = file.read()
        if text == self._saved and str(self.shared_at) in self.sums and not self.differs:
            self._forget_before(self.shared_at)
            return None
        theirs, self.peers_notes = json.loads(text)
        # Once a rank has trained something by itself, its steps are numbered otherwise.
        both = (step for step in self.sums if step in theirs)
        shared = [int(step) for step in both if self.sums[step][0] == theirs[step][0]]
        agreed = max((n for n in shared if _agree(self.sums[str(n)], theirs[str(n)])), default=0)
        self._forget_before(agreed)
        self.differs = shared[-1] > agreed
        run = [step for step in shared if step > agreed]
        least = _RUN_IF_AVERAGED if self.last_unsynced < agreed else _RUN
        return run[0] if run and run[-1] + 1 - run[0] >= least else None

    def is_at_rest(self) -> bool:
        """Whether the latest steps have neither run it for training nor updated it."""
        before, latest = list(self.sums.values())[-2:]
        return self.last_run < self.steps - LAG and before == latest

    def has_another_rate(self) -> bool:
        ours, theirs = self.notes["rates"], self.peers_notes["rates"]
        return any(ours[step] != theirs[step] for step in ours if step in theirs)

    def lone_load(self, since: int) -> SourceLine | None:
        """The line at which one of the two alone loaded weights, shortly before that step."""
        both = (self.notes["loads"], self.peers_notes["loads"])
        ours, theirs = ([each for each in loads if 0 <= since - each[0] <= GAP] for loads in both)
        return SourceLine(*(ours + theirs)[-1][1:]) if bool(ours) != bool(theirs) else None

    def _forget_before(self, first: int) -> None:
        self.sums = {step: sums for step, sums in self.sums.items() if int(step) >= first}

    def _find_peer(self) -> str:
        parts = os.path.dirname(os.path.dirname(self._folder))
        beside = os.path.join(glob.escape(parts), "*", os.path.basename(self._folder))
        own = self._path(self._folder, self.peer)
        found = [own] if os.path.exists(own) else glob.glob(self._path(beside, self.peer))
        return max((p for p in found if os.path.getmtime(p) >= self._since), key=os.path.getmtime)

    def _path(self, folder: str, rank: int) -> str:
        return os.path.join(folder, f"{self._name}-{rank}.json")

    def _save(self) -> None:
        """In place, since a new or truncated file costs several times as much.

        A read at the same moment may fail or spoil one sample, and a finding takes a run of them.
        """
        self._saved = json.dumps([self.sums, self.notes]).encode().ljust(len(self._saved))
        with open(self._own_path, "r+b", buffering=0) as file:
            file.write(self._saved)


def _agree(ours: list[float], theirs: list[float]) -> bool:
    """A NaN is another probe's to report."""
    return all(
        math.isclose(a, b, rel_tol=_TOLERANCE) or math.isnan(a + b) for a, b in zip(ours, theirs)
    )
