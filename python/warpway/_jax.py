"""JAX arrays."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._framework import Framework, Source, bad_device
from ._model import Entry
from ._numpy import dtype_code, numpy_layout
from .errors import InvalidArgumentError, UnavailableError


def _resolve(device: Any) -> Any:
    if isinstance(device, jax.Device):
        return device
    if device == "auto":
        return jax.local_devices()[0]
    name = f"cuda:{device}" if isinstance(device, int) else str(device)
    match = re.fullmatch(r"(cpu|cuda)(?::(\d+))?", name)
    if not match:
        raise bad_device(device)
    try:
        return jax.local_devices(backend=match[1])[int(match[2] or 0)]
    except (RuntimeError, IndexError):
        raise UnavailableError(f"{name}: JAX has no such device") from None


@functools.lru_cache(maxsize=1024)
def _allocator(dtype: Any, shape: tuple[int, ...], device: Any) -> Callable[[], jax.Array]:
    """Each call of a compiled function returns a buffer that nothing else refers to."""
    placement = jax.sharding.SingleDeviceSharding(device)
    return jax.jit(lambda: jnp.zeros(shape, dtype), out_shardings=placement)


def _pack(array: Any, indices: tuple[Any, ...]) -> tuple[Any, int]:
    """Gathers from each device's shard, since a sharded array cannot always be sliced."""
    cuts = [cut if isinstance(cut, slice) else slice(cut, cut + 1) for cut in indices]
    cuts += [slice(None)] * (array.ndim - len(cuts))
    wanted = [range(n)[cut] for n, cut in zip(array.shape, cuts, strict=True)]
    copy = np.empty([len(span) for span in wanted], array.dtype)
    for shard in array.addressable_shards:
        held = [range(n)[cut] for n, cut in zip(array.shape, shard.index, strict=True)]
        common = [
            range(max(a.start, b.start), min(a.stop, b.stop))
            for a, b in zip(wanted, held, strict=True)
        ]
        if shard.replica_id == 0 and all(common):
            with jax.enable_x64(True):
                part = shard.data[_within(common, held)]
                # An array holds on to the host value that is taken from it.
                copy[_within(common, wanted)] = part.copy() if part is shard.data else part
    return copy, copy.ctypes.data


def _within(inner: list[range], outer: list[range]) -> tuple[slice, ...]:
    pairs = zip(inner, outer, strict=True)
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)


def _has_plain_rows(array: Any) -> bool:
    layout = array.format.layout
    return layout is None or (
        tuple(layout.major_to_minor) == tuple(range(array.ndim)) and not layout.tiling
    )


def jax_source(name: str, array: Any) -> Source:
    if isinstance(array, jax.core.Tracer) or array.is_deleted():
        raise InvalidArgumentError(
            f"tensor {name!r} is traced, donated or deleted, and has no values; save it outside jit"
        )
    code = dtype_code(name, array.dtype)
    if not array.is_fully_addressable:
        raise InvalidArgumentError(f"tensor {name!r} is partly on other hosts; gather it first")
    array.block_until_ready()
    (device, *others) = array.devices()
    if (
        others
        or device.platform not in ("cpu", "gpu")
        or not (array.size and _has_plain_rows(array))
    ):
        return Source(code, array.shape, array.nbytes, "cpu", 0, array, _pack)
    address = array.unsafe_buffer_pointer()
    return Source(code, array.shape, array.nbytes, Jax(device).device, address, array, _pack)


class Jax(Framework):
    def __init__(self, device: object) -> None:
        self._device = _resolve(device)
        if self._device.platform not in ("cpu", "gpu"):
            raise bad_device(self._device)
        on_gpu = self._device.platform == "gpu"
        self.device = f"cuda:{self._device.local_hardware_id}" if on_gpu else "cpu"

    def layout(self, entry: Entry) -> tuple[Any, tuple[int, ...]]:
        return numpy_layout(entry)

    def empty(self, entries: Sequence[Entry]) -> tuple[list[Any], list[int]]:
        try:
            # Without x64, JAX would quietly make a 64-bit tensor half the size.
            with jax.enable_x64(True), jax.ensure_compile_time_eval():
                arrays = [_allocator(*numpy_layout(entry), self._device)() for entry in entries]
            for array in arrays:
                array.block_until_ready()
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "RESOURCE_EXHAUSTED" in str(error):
                raise MemoryError from None
            raise
        return arrays, [array.unsafe_buffer_pointer() if array.size else 0 for array in arrays]

    def available(self, free: int) -> int | None:
        if self.device == "cpu":
            return free
        stats = self._device.memory_stats() or {}
        return stats["bytes_limit"] - stats["bytes_in_use"] if stats.get("bytes_limit") else None

    def select(self, tensor: Any, indices: tuple[Any, ...]) -> Any:
        with jax.enable_x64(True):
            return tensor[indices]
