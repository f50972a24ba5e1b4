"""JAX arrays."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ._framework import Framework, bad_device
from ._model import Entry
from ._numpy import numpy_layout
from .errors import UnavailableError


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
