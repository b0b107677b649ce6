"""Replicas under `DistributedDataParallel` whose weights differ.

A collective of ours could hang the job. So each rank leaves sums of a few weights in a file of the
record, and compares its own with those of the group's first rank.
"""

from __future__ import annotations

import os
from functools import partial
from itertools import islice
from typing import Any
from weakref import ref

import torch
from torch.nn.parallel import DistributedDataParallel

from .... import protocol
from ....frames import SourceLine, instruction_among, locals_of, stack, users_line
from ....hooks import dynamo
from ....hooks.modules import Modules
from ....hooks.readings import Readings, Receiver, readable
from ....hooks.steps import Steps
from ....patches import quietly
from ....probe import Observation, Probe
from .._rates import rate_of
from .calls import call_of, scheduler_step
from .exchange import FIRST_STEPS, GAP, LAG, Replica

_WEIGHTS, _ELEMENTS = 8, 64
_HEAD = 4096  # elements to choose from: a table's first rows are its most used


def attach(probe: Probe) -> None:
    folder = os.environ.get(protocol.DIR_VARIABLE)
    if folder:
        replicas, model = _Replicas(probe, os.path.abspath(folder)), DistributedDataParallel
        dynamo.observe(probe.patches, model, "__init__", after=replicas.wrapped)
        dynamo.skip(_Replicas.ran)  # too little to need hiding as a listener
        probe.patches.observe(
            model, "_pre_forward", before=replicas.ran, unless=dynamo.is_compiling
        )
        dynamo.observe(probe.patches, torch.nn.Module, "load_state_dict", after=replicas.loaded)


class _Replicas:
    def __init__(self, probe: Probe, folder: str) -> None:
        self._probe, self._folder = probe, folder
        self._steps, self._readings = probe.hook(Steps), probe.hook(Readings)
        self._replicas: dict[Any, Replica] = {}  # by weak reference: a WeakKeyDictionary is slow
        self._built = 0

    def wrapped(self, _: None, model: Any, /, *args: Any, **kwargs: Any) -> None:
        self._built += 1
        if self._built == 1:
            self._probe.on(self._steps.before_backward, self._sample)
        self._replicas[ref(model, self._replicas.pop)] = Replica(model, self._folder, self._built)

    def ran(self, model: Any, /, *args: Any, **kwargs: Any) -> None:
        if torch.is_grad_enabled():
            replica = self._replicas[ref(model)]
            replica.last_run = replica.steps
            if model.require_backward_grad_sync:
                replica.last_synced, replica.passes = replica.steps, replica.passes + 1

    def loaded(self, _: Any, module: Any, /, *args: Any, **kwargs: Any) -> None:
        for model, replica in list(self._replicas.items()):
            if any(module is each for each in model().modules()) and (line := users_line()):
                replica.notes["loads"][:-3] = []
                replica.notes["loads"].append([replica.steps + 1, *line])

    def _sample(self, _: object) -> None:
        """Before a step's first backward pass, when a sharded optimizer has shared its update."""
        for reference, replica in list(self._replicas.items()):
            model = reference()
            if replica.counted_at == self._steps.number or replica.is_settled or model is None:
                continue
            replica.counted_at, replica.steps = self._steps.number, replica.steps + 1
            step = replica.steps
            if replica.last_synced < step - 1:
                replica.last_unsynced = step
            if replica.differs or step == replica.shared_at + LAG:
                self._compare(model, replica)
            # A wrapper that has stopped running may be bypassed, which takes the longer run to see.
            if step % GAP == 0 or FIRST_STEPS in (step, step - replica.last_run):
                replica.shared_at = step
            is_local = replica.last_synced < replica.last_run  # an averaging must not be missed
            if replica.differs or is_local or step == replica.shared_at or step < FIRST_STEPS:
                rates = [rate_of(each) for each in self._steps.optimizers]
                receive = partial(replica.sample, step, replica.passes, rates)
                _ask_sums(self._readings, model, receive)

    def _compare(self, model: Any, replica: Replica) -> None:
        if model._join_config.enable:  # the ranks make different numbers of steps
            replica.is_settled = True
            return
        since, has_hook = None, bool(getattr(model, "_comm_hooks", None))
        if has_hook:  # it may average over some ranks only
            replica.last_unsynced = replica.steps
        with quietly:
            since = replica.differs_since()
            self._probe.watched("replicas")
        if since is None:
            if replica.differs and replica.last_run < replica.steps - 1:
                self._watch_for_bypass(model, replica)
            return
        if replica.is_at_rest() and not replica.lone_load(since):
            return  # as local SGD leaves a model, while the job goes on to train another
        replica.is_settled = True
        fact, line = self._reason(replica, since)
        values = {"step": since, "ranks": sorted([replica.rank, replica.peer])}
        confidence = "likely" if fact == "no-sync" else "confirmed"
        facts = ["pytorch", fact]
        seen = Observation("ranks-diverged", line or replica.line, values, {}, facts, confidence)
        is_meant = has_hook or any(
            "LocalSGD" in type(each).__name__ for each in self._steps.optimizers
        )
        self._probe.report(seen, protocol.NOTE if is_meant else protocol.LASTING)

    def _reason(self, replica: Replica, since: int) -> tuple[str, SourceLine | None]:
        if replica.is_at_rest():
            return "loaded", replica.lone_load(since)
        if replica.last_run < since:
            return "bypassed", replica.bypassed_at
        if replica.last_synced < since:
            return "no-sync", call_of("no_sync", replica.line)
        if replica.has_another_rate():
            return "rates", scheduler_step(replica.line)
        line = replica.lone_load(since)
        return "loaded" if line else "synced", line

    def _watch_for_bypass(self, model: Any, replica: Replica) -> None:
        """For the next call with gradients on."""

        def called(root: Any, *_: object) -> None:
            if torch.is_grad_enabled():
                cancel()
                parts = set(map(id, torch.nn.Module.modules(model.module)))
                outside = (f for f in stack() if id(locals_of(f).get("self")) not in parts)
                if id(root) in parts and (caller := instruction_among(outside)):
                    replica.bypassed_at = caller.line

        cancel = self._probe.on(self._probe.hook(Modules).before_root, called)


def _ask_sums(readings: Readings, model: Any, receive: Receiver) -> None:
    """Buffers are left out: they differ between healthy replicas."""
    ignored = model.parameters_to_ignore
    named = model.module.named_parameters()
    weights = [w for name, w in named if w.requires_grad and name not in ignored]
    spread = weights[:: max(len(weights) // _WEIGHTS, 1)] + weights[-1:]
    plain = [each for each in map(readable, spread) if each is not None and not each.is_complex()]
    # The stride is odd, since one column may never get a gradient.
    parts = [w.flatten()[: _HEAD : min(w.numel(), _HEAD) // _ELEMENTS | 1] for w in plain]

    def add_up(values: list[float]) -> None:
        sizes = map(abs, values)
        receive([sum(islice(sizes, part.numel())) for part in parts])

    if parts:  # copied now, since the job may move its weights in mid-step
        readings.ask(torch.cat([each.to(parts[0].device) for each in parts]), add_up)
