"""The weights of generated models: packed_sample.py MODEL SAMPLE cuts 8 MiB of real ones."""

from __future__ import annotations

import argparse
import json
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

CHUNK = 32768
SAMPLE_CHUNKS = 256


class Stored(NamedTuple):
    """A tensor in a plain safetensors file."""

    name: str
    dtype: str
    shape: list[int]
    file: str
    start: int
    size: int


def shards_of(folder: Path) -> list[str]:
    return sorted(str(file) for file in folder.glob("*.safetensors"))


def files_of(model: str) -> list[str]:
    """`model` is a file, a folder or a hub id."""
    if Path(model).is_file():
        return [model]
    if not Path(model).is_dir():
        from huggingface_hub import snapshot_download

        model = snapshot_download(model, allow_patterns="model*.safetensors")
    return shards_of(Path(model)) or sys.exit(f"{model}: has no safetensors files")


def stored_in(files: list[str]) -> Iterator[Stored]:
    """Reads the headers without Warpway, whose loads are checked against these bytes."""
    for file in files:
        with open(file, "rb") as opened:
            (length,) = struct.unpack("<Q", opened.read(8))
            if length > 100_000_000:
                sys.exit(f"{file}: is not plain safetensors; if it is packed, unpack it first")
            header = json.loads(opened.read(length))
        header.pop("__metadata__", None)
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            begin, end = entry["data_offsets"]
            yield Stored(
                name, entry["dtype"], entry["shape"], file, 8 + length + begin, end - begin
            )


def cut_sample(model: str, sample: Path) -> None:
    """Takes chunks at even steps through the whole model, so that they pack as the whole does."""
    chunks = [
        (tensor.file, tensor.start + number * CHUNK)
        for tensor in stored_in(files_of(model))
        if tensor.dtype == "BF16"
        for number in range(tensor.size // CHUNK)
    ]
    count = min(SAMPLE_CHUNKS, len(chunks))
    if not count:
        sys.exit(f"{model}: has no BF16 tensor of 32 KiB or more")
    entry = {"dtype": "BF16", "shape": [count, CHUNK // 2], "data_offsets": [0, count * CHUNK]}
    header = json.dumps({"sample": entry}).encode().ljust(4088)
    with open(sample, "xb") as output:
        output.write(struct.pack("<Q", len(header)) + header)
        for step in range(count):
            file, start = chunks[(2 * step + 1) * len(chunks) // (2 * count)]
            with open(file, "rb") as opened:
                opened.seek(start)
                output.write(opened.read(CHUNK))


def describe_weights(sample: Path | None) -> str:
    return f"repeated from {sample.name}" if sample else "normally distributed"


def generate(programs: Path, folder: Path, shape: list[str], sample: Path | None) -> None:
    command = [programs / "generate-model", folder, *shape, *([sample] if sample else [])]
    subprocess.run(list(map(str, command)), check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a safetensors file, a folder or a hub id")
    parser.add_argument("sample", type=Path, help="a new safetensors file")
    options = parser.parse_args()
    cut_sample(options.model, options.sample)
