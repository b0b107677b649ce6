"""What held the GPU's memory when JAX ran out of it."""

from __future__ import annotations

import sys

from ... import protocol
from ...hooks.exceptions import Exceptions
from ...hooks.optax_optimizers import OptaxOptimizers
from ...patches import quietly
from ...probe import Probe
from ...state.calls import failing_frames
from .._device_memory import Holders, failed_request, jaxs_gpu


def attach(probe: Probe) -> None:
    optimizers = probe.hook(OptaxOptimizers)

    def report(error: BaseException) -> None:
        with quietly:  # a job that has failed may hold anything
            request, keras = failed_request(error), sys.modules.get("keras")
            is_ours = type(error).__module__.startswith("jax")
            # Keras's own probe knows its models.
            if request is None or not is_ours or (keras and keras.backend.backend() == "jax"):
                return
            holders = Holders(failing_frames(error), jaxs_gpu(request))
            if seen := holders.observation("jax", optimizers.line):
                probe.report(seen, protocol.STATE, key=object())

    probe.on(probe.hook(Exceptions).uncaught, report)
