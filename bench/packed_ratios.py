"""How far real models shrink, for each dtype, beside zstd and ZipNN where those are installed."""

from __future__ import annotations

import importlib
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import warpway
from loaders import Tensors
from packed_check import DTYPES, check_and_spoil, quantise, read_floats
from packed_parts import size_of
from packed_sample import files_of

Codec = tuple[Callable[[bytes], bytes], Callable[[bytes], bytes]]


def _zstd(_: torch.dtype) -> Codec:
    zstandard = importlib.import_module("zstandard")
    return zstandard.ZstdCompressor(level=3).compress, zstandard.ZstdDecompressor().decompress


def _zipnn(dtype: torch.dtype) -> Codec:
    name = str(dtype).removeprefix("torch.")
    codec = importlib.import_module("zipnn").ZipNN(input_format="byte", bytearray_dtype=name)
    return codec.compress, codec.decompress


PEERS = {"zstd -3": _zstd, "ZipNN": _zipnn}


def _peer_ratio(make: Callable[[torch.dtype], Codec], tensors: Tensors) -> float | str:
    """All the tensors go in as one buffer, with no header."""
    flat = torch.cat([tensor.reshape(-1) for tensor in tensors.values()])
    data = flat.view(torch.uint8).numpy().tobytes()
    try:
        compress, decompress = make(flat.dtype)
        # A copy, since ZipNN rearranges its input in place.
        packed = compress(bytes(bytearray(data)))
        return len(packed) / len(data) if bytes(decompress(packed)) == data else "wrong"
    except ModuleNotFoundError:
        return "absent"
    except Exception:
        traceback.print_exc(limit=-1)
        return "failed"


def _measure(model: str, label: str, tensors: Tensors, folder: Path) -> dict[str, Any]:
    """Warpway's size is that of its whole file, with header, index and padding."""
    path = folder / "model.safetensors"
    warpway.save(tensors, path, pack=True)
    ratios: dict[str, float | str] = {"Warpway": path.stat().st_size / size_of(tensors)}
    return {
        "model": model,
        "dtype": label,
        "bytes": size_of(tensors),
        "verified": check_and_spoil(warpway.load(path, "cpu"), tensors),
        "ratios": ratios | {peer: _peer_ratio(make, tensors) for peer, make in PEERS.items()},
    }


def ratios_of(model: str, folder: Path) -> Iterator[dict[str, Any]]:
    """A row for each dtype in the model, and for its BF16 matrices when quantised."""
    everything = read_floats(files_of(model), "cpu")
    for label, dtype in DTYPES.items():
        if tensors := {name: t for name, t in everything.items() if t.dtype == dtype}:
            yield _measure(model, label, tensors, folder)
    if quantised := {
        name: quantise(tensor)[0]
        for name, tensor in everything.items()
        if tensor.dtype == torch.bfloat16 and tensor.dim() == 2
    }:
        yield _measure(model, "F8_E4M3, quantised here", quantised, folder)


def print_ratios(rows: list[dict[str, Any]]) -> None:
    print(f"{'':40}{'':24}{'MB':>6}" + "".join(f"{name:>9}" for name in ["Warpway", *PEERS]))
    for row in rows:
        figures = [r if isinstance(r, str) else f"{r:.1%}" for r in row["ratios"].values()]
        print(
            f"{row['model']:40}{row['dtype']:24}{row['bytes'] / 1e6:6.0f}"
            + "".join(f"{figure:>9}" for figure in figures)
            + ("" if row["verified"] else "  WRONG BYTES")
        )
