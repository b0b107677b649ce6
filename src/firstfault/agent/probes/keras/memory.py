"""What held the GPU's memory when Keras ran out of it, on TensorFlow or JAX."""

from __future__ import annotations

import sys
import weakref
from typing import Any, NamedTuple

from ... import protocol
from ...frames import SourceLine
from ...hooks.exceptions import Exceptions
from ...hooks.fits import Fit, Fits
from ...patches import quietly
from ...probe import Observation, Probe
from ...state.calls import failing_frames
from ...state.objects import describe
from .._device_memory import Gpu, Holders, array_bytes, failed_request, jaxs_gpu
from ._data import is_array

_DEFAULT_BATCH_SIZE = 32


class _Failed(NamedTuple):
    """Of a `fit`. It keeps no model alive, since the job may catch the error and build another."""

    model: weakref.ref[Any]
    optimizer_line: SourceLine | None
    batch: tuple[int, SourceLine | None] | None  # its size and line, unless a data set has them


def attach(probe: Probe) -> None:
    fits = probe.hook(Fits)
    fits.watch(probe.framework)
    last: dict[int, _Failed] = {}  # by the error's id

    def note(fit: Fit, error: BaseException) -> None:
        last.clear()
        size = fit.arguments.get("batch_size") or _DEFAULT_BATCH_SIZE
        batch = (size, fit.line) if is_array(fit.arguments.get("x")) else None
        last[id(error)] = _Failed(weakref.ref(fit.model), fit.optimizer_line, batch)

    def report(error: BaseException) -> None:
        with quietly:  # a job that has failed may hold anything
            request, backend = failed_request(error), probe.framework.backend.backend()
            if request is not None and type(error).__module__.startswith(backend):
                gpu = jaxs_gpu(request) if backend == "jax" else _tensorflows_gpu(request)
                if seen := _examine(error, gpu, last.pop(id(error), None)):
                    probe.report(seen, protocol.STATE, key=object())

    probe.on(fits.failed, note)
    probe.on(probe.hook(Exceptions).uncaught, report)


def _tensorflows_gpu(request: int) -> Gpu:
    """Its peak, since the failed step has let go of its tensors."""
    config = sys.modules["tensorflow"].config
    devices = len(config.list_logical_devices("GPU"))
    peak = config.experimental.get_memory_info("GPU:0")["peak"] if devices else 0
    return Gpu(devices, request, peak)


def _examine(error: BaseException, gpu: Gpu, failed: _Failed | None) -> Observation | None:
    model = failed and failed.model()
    holders = Holders(failing_frames(error), gpu, model)
    if failed is None or model is None:
        return holders.observation("keras", None)
    holders.sizes["gradients"] += _bytes_of(model.trainable_weights)
    if failed.batch:
        holders.sizes["activations"] = failed.batch[0] * _outputs_of(model)
    return holders.observation("keras", failed.optimizer_line, failed.batch)


def _bytes_of(tensors: Any, first_axis: int = 0) -> int:
    arrays = filter(None, map(describe, tensors))
    return sum(array_bytes(each.shape[first_axis:], each.dtype) for each in arrays)


def _outputs_of(model: Any) -> int:
    """Bytes for one sample, of the layers whose shapes were declared."""
    size = 0
    for layer in model.layers:
        with quietly:  # a layer of a subclassed model has no `output`
            if hasattr(layer, "layers"):
                size += _outputs_of(layer)
            else:
                made = layer.output
                size += _bytes_of(made if isinstance(made, (list, tuple)) else [made], first_axis=1)
    return size
