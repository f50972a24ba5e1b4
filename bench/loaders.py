"""Each loader, and the settings that are tried for it.

A loader returns tensors on the device that the caller may keep, having released what it used.
None of them, Warpway included, is set to use GPUDirect Storage.
"""

from __future__ import annotations

import contextlib
import json
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

Tensors = dict[str, torch.Tensor]


def load_warpway(files: list[str], device: str) -> Tensors:
    import warpway

    tensors = warpway.load(files, device)
    warpway.trim()
    return tensors


def load_safetensors(files: list[str], device: str, backend: str) -> Tensors:
    from safetensors.torch import load_file

    return {k: v for file in files for k, v in load_file(file, device, backend=backend).items()}


def load_fastsafetensors(files: list[str], device: str, **options: Any) -> Tensors:
    from fastsafetensors import SafeTensorsFileLoader

    with contextlib.closing(SafeTensorsFileLoader(None, device, nogds=True, **options)) as loader:
        loader.add_filenames({0: files})
        with contextlib.closing(loader.copy_files_to_device(max_copy_block_size=256 << 20)) as held:
            return {name: held.get_tensor(name) for name in list(held.key_to_rank_lidx)}


def load_fastsafetensors_pipelined(files: list[str], device: str) -> Tensors:
    from fastsafetensors import ParallelLoader

    loader = ParallelLoader(None, files, device=device, nogds=True, use_tqdm_on_load=False)
    with contextlib.closing(loader):
        return dict(loader.iterate_weights())


def load_instanttensor(files: list[str], device: str) -> Tensors:
    import instanttensor

    with instanttensor.safe_open(list(files), framework="pt", device=device) as opened:
        return dict(opened.tensors())


def load_runai(files: list[str], device: str) -> Tensors:
    from runai_model_streamer import SafetensorsStreamer

    with SafetensorsStreamer() as streamer:
        streamer.stream_files(files, device=device)
        return dict(streamer.get_tensors())


def load_kvikio(files: list[str], device: str) -> Tensors:
    """KvikIO knows no formats, so this reads the headers and starts every tensor's read at once."""
    import kvikio

    dtypes = {
        "BF16": torch.bfloat16,
        "F16": torch.float16,
        "F32": torch.float32,
        "I64": torch.int64,
    }
    tensors, reads = {}, []
    with contextlib.ExitStack() as stack:
        for file in files:
            with open(file, "rb") as raw:
                (length,) = struct.unpack("<Q", raw.read(8))
                header = json.loads(raw.read(length))
            header.pop("__metadata__", None)
            handle = stack.enter_context(kvikio.CuFile(file, "r"))
            for name, entry in header.items():
                begin, end = entry["data_offsets"]
                buffer = torch.empty(end - begin, dtype=torch.uint8, device=device)
                reads.append(handle.pread(buffer, file_offset=8 + length + begin))
                tensors[name] = buffer.view(dtypes[entry["dtype"]]).view(entry["shape"])
        for read in reads:
            read.get()
    return tensors


@dataclass(frozen=True)
class Setting:
    loader: str
    label: str
    load: Callable[..., Tensors]
    scenarios: str
    environment: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    packed: bool = False
    """Whether it is given the packed copy of the model."""


# The distribution and the module of each loader.
PACKAGES = {
    "Warpway": ("warpway", "warpway.torch"),
    "safetensors": ("safetensors", "safetensors.torch"),
    "fastsafetensors": ("fastsafetensors", "fastsafetensors"),
    "InstantTensor": ("instanttensor", "instanttensor"),
    "Run:ai Model Streamer": ("runai-model-streamer", "runai_model_streamer"),
    "KvikIO": ("kvikio-cu13", "kvikio"),
}

_WARM = "cached tmpfs"
_ALL = "cached tmpfs cold small"


def _instanttensor(scenarios: str, **variables: str) -> Setting:
    label = ", ".join(f"{key.lower()} {value}" for key, value in variables.items()) or "defaults"
    environment = {f"INSTANTTENSOR_{key}": value for key, value in variables.items()}
    return Setting("InstantTensor", label, load_instanttensor, scenarios, environment)


def _runai(scenarios: str, **variables: str) -> Setting:
    label = ", ".join(f"{key.lower()} {value}" for key, value in variables.items()) or "defaults"
    environment = {f"RUNAI_STREAMER_{key}": value for key, value in variables.items()}
    return Setting("Run:ai Model Streamer", label, load_runai, scenarios, environment)


def kvikio_setting(scenarios: str, threads: int, mebibytes: int, direct: bool) -> Setting:
    environment = {
        "KVIKIO_COMPAT_MODE": "ON",
        "KVIKIO_NTHREADS": str(threads),
        "KVIKIO_TASK_SIZE": str(mebibytes << 20),
        "KVIKIO_BOUNCE_BUFFER_SIZE": str(mebibytes << 20),
        "KVIKIO_AUTO_DIRECT_IO_READ": "ON" if direct else "OFF",
    }
    label = f"{threads} threads, {mebibytes} MiB tasks, {'O_DIRECT' if direct else 'buffered'}"
    return Setting("KvikIO", label, load_kvikio, scenarios, environment)


def _fastsafetensors(scenarios: str, direct: bool, bounce_mib: int | None) -> Setting:
    """Without a size for the bounce buffer, it is the pipelined loader."""
    environment = {"FASTSAFETENSORS_ODIRECT": str(int(direct))}
    reads = "O_DIRECT" if direct else "buffered"
    if bounce_mib is None:
        load = load_fastsafetensors_pipelined
        return Setting("fastsafetensors", f"ParallelLoader, {reads}", load, scenarios, environment)
    label = f"{bounce_mib} MiB bounce buffer, {reads}"
    options = {"bbuf_size_kb": bounce_mib << 10}
    return Setting("fastsafetensors", label, load_fastsafetensors, scenarios, environment, options)


SETTINGS = [
    Setting("Warpway", "defaults", load_warpway, _ALL),
    Setting("Warpway", "packed", load_warpway, _ALL, packed=True),
    Setting("safetensors", "mmap", load_safetensors, _ALL, options={"backend": "mmap"}),
    Setting("safetensors", "pread", load_safetensors, "cached small", options={"backend": "pread"}),
    _fastsafetensors("cached tmpfs small", direct=False, bounce_mib=16),
    _fastsafetensors(_WARM, direct=False, bounce_mib=64),
    _fastsafetensors("cached", direct=False, bounce_mib=None),
    _fastsafetensors("cold", direct=True, bounce_mib=64),
    _instanttensor("tmpfs cold"),
    _instanttensor("cached small", BACKEND="MMAP"),
    _instanttensor(_WARM, BACKEND="MMAP", CHUNK_SIZE=str(1 << 20)),
    _instanttensor("cached", BACKEND="URING_BUFFERED"),
    _runai("cold"),
    _runai(
        "cached tmpfs small",
        FS_STRATEGY="sync_buffered",
        CONCURRENCY="16",
        CHUNK_BYTESIZE=str(2 << 20),
    ),
    _runai("cached", FS_STRATEGY="io_uring_buffered"),
    kvikio_setting("cached tmpfs small", threads=16, mebibytes=2, direct=False),
    kvikio_setting(_WARM, threads=16, mebibytes=1, direct=False),
    kvikio_setting("cold", threads=32, mebibytes=4, direct=True),
]
