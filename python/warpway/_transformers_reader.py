"""Takes over the reading of weights inside transformers' `from_pretrained`.

transformers opens each file with `safe_open`, asks `spawn_materialize` for each tensor that it
wants, with a device and a dtype, and only then collects them. Standing in for these two leaves it
all else, such as renaming, merging and tying, and tells Warpway exactly what to load.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, NamedTuple

import torch
from transformers import core_model_loading, modeling_utils

from ._framework import open_framework
from ._model import Entry, Model
from ._shards import Shards
from ._transform import cast, float_code

# Most tensors become parameters as they are. This bounds those that wait to be merged or quantised.
_WINDOW_BYTES = 1 << 30

_current: ContextVar[Reader | None] = ContextVar("warpway_reader", default=None)


class Stored:
    """A tensor that has not been read, with the methods of a safetensors slice."""

    def __init__(self, reader: Reader, shard: Model, entry: Entry) -> None:
        self.reader = reader
        self.shard = shard
        self.entry = entry

    def get_shape(self) -> list[int]:
        return list(self.entry.shape)

    def get_dtype(self) -> str:
        return self.entry.dtype

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self.reader.read_now(self)[index]


class Opened:
    """A file, with the methods of `safetensors.safe_open`."""

    def __init__(self, reader: Reader, shard: Model) -> None:
        self._reader = reader
        self._shard = shard

    def __enter__(self) -> Opened:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def keys(self) -> list[str]:
        return sorted(self._shard.entries)

    def metadata(self) -> dict[str, str] | None:
        return self._shard.metadata()

    def get_slice(self, name: str) -> Stored:
        return Stored(self._reader, self._shard, self._shard.entry(name))

    def get_tensor(self, name: str) -> torch.Tensor:
        return self._reader.read_now(self.get_slice(name))


class Request(NamedTuple):
    shard: Model
    entry: Entry
    device: object


class Reader:
    """While it is entered, transformers reads through it on this thread, and only there."""

    def __init__(self, via: str | None, verify: bool) -> None:
        self._shards = Shards(via, verify)
        self._lock = threading.Lock()
        self._count = 0
        self._unread: dict[int, Request] = {}
        self._ready: dict[int, torch.Tensor] = {}
        self.was_used = False

    def __enter__(self) -> Reader:
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)
        self._unread.clear()
        self._ready.clear()

    def read_now(self, stored: Stored) -> torch.Tensor:
        """For those that transformers cuts up itself, on threads of its own."""
        self.was_used = True
        with self._lock:
            host = open_framework("torch", "cpu")
            return self._shards.read(stored.shard, host, [stored.entry])[stored.entry.name]

    def request(
        self, stored: Stored, device: object, dtype: torch.dtype | None
    ) -> Callable[[], torch.Tensor]:
        self.was_used = True
        entry = cast(stored.entry, float_code(dtype))
        self._count += 1
        self._unread[self._count] = Request(stored.shard, entry, device)
        return partial(self._collect, self._count, dtype)

    def _collect(self, number: int, dtype: torch.dtype | None) -> torch.Tensor:
        if number in self._unread:
            self._read_window(number)
        # This copies only where a load cannot cast, as from or to an integer.
        return self._ready.pop(number).to(dtype=dtype)

    def _read_window(self, first: int) -> None:
        batches: dict[tuple[Model, object], dict[int, Entry]] = defaultdict(dict)
        number, size = first, 0
        while number in self._unread:
            size += self._unread[number].entry.size
            if batches and size > _WINDOW_BYTES:
                break
            shard, entry, device = self._unread.pop(number)
            batches[shard, device][number] = entry
            number += 1
        for (shard, device), entries in batches.items():
            with self._lock:
                target = open_framework("torch", device)
                tensors = self._shards.read(shard, target, list(entries.values()))
            self._ready |= {number: tensors[entry.name] for number, entry in entries.items()}


def _stand_in() -> None:
    their_open = modeling_utils.safe_open
    their_spawn = core_model_loading.spawn_materialize

    @wraps(their_open, updated=())
    def safe_open(filename: str, *arguments: Any, **options: Any) -> Any:
        reader = _current.get()
        if reader is None:
            return their_open(filename, *arguments, **options)
        return Opened(reader, Model(filename))

    @wraps(their_spawn)
    def spawn_materialize(
        thread_pool: Any, tensor: Any, device: Any = None, dtype: Any = None, **options: Any
    ) -> Any:
        if isinstance(tensor, Stored) and options.get("sharding_op") is None:
            return tensor.reader.request(tensor, "cpu" if device is None else device, dtype)
        return their_spawn(thread_pool, tensor, device, dtype, **options)

    modeling_utils.safe_open = safe_open
    core_model_loading.spawn_materialize = spawn_materialize


_stand_in()
