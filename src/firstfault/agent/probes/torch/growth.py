"""The variable that fills the host's memory, in training and in evaluation."""

from functools import partial

from ...hooks.batches import Batches
from ...hooks.growth import Growth
from ...hooks.looks import Looks
from ...hooks.modules import Modules
from ...probe import Probe


def attach(probe: Probe) -> None:
    poll = partial(probe.hook(Growth).poll, probe)
    probe.on(probe.hook(Modules).before_root, poll)
    probe.on(probe.hook(Batches).delivered, poll)
    probe.on(probe.hook(Looks).ended, poll)  # for a loop that has neither
