"""Writes safetensors files byte by byte, so that tests can write what the package would not."""

import json
import math
import os
import random
import struct

import numpy as np
import torch

BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
BITS |= dict.fromkeys(["BOOL", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0"], 8)
BITS |= dict.fromkeys(["F8_E4M3FNUZ", "F8_E5M2FNUZ"], 8)
BITS |= dict.fromkeys(["I16", "U16", "F16", "BF16"], 16)
BITS |= dict.fromkeys(["I32", "U32", "F32"], 32)
BITS |= dict.fromkeys(["C64", "F64", "I64", "U64"], 64)


def frame(header, data=b""):
    if isinstance(header, dict):
        header = json.dumps(header)
    if isinstance(header, str):
        header = header.encode()
    return struct.pack("<Q", len(header)) + header + data


def write(path, tensors, metadata=None, before="", after=""):
    """`tensors` maps names to (dtype, shape). Returns the random bytes of each."""
    generator = random.Random(os.fsencode(path.name))
    header = {} if metadata is None else {"__metadata__": metadata}
    contents, offset = {}, 0
    for name, (dtype, shape) in tensors.items():
        data = generator.randbytes(math.prod(shape) * BITS[dtype] // 8)
        contents[name] = bytes(byte & 1 for byte in data) if dtype == "BOOL" else data
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [offset, offset + len(data)],
        }
        offset += len(data)
    path.write_bytes(frame(before + json.dumps(header) + after, b"".join(contents.values())))
    return contents


def write_sparse(path, sizes):
    """U8 tensors of zeros, named t0, t1, ..., that take no room on disk. Returns the data start."""
    header, offset = {}, 0
    for number, size in enumerate(sizes):
        span = [offset, offset + size]
        header[f"t{number}"] = {"dtype": "U8", "shape": [size], "data_offsets": span}
        offset += size
    with path.open("wb") as file:
        start = file.write(frame(header))
        file.truncate(start + offset)
    return start


def write_index(folder, weight_map):
    path = folder / "model.safetensors.index.json"
    path.write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": weight_map}, indent=2))
    return path


def raw(tensor):
    if isinstance(tensor, torch.Tensor):
        if tensor.numel() == 0:
            return b""
        return tensor.detach().contiguous().reshape(-1).view(torch.uint8).cpu().numpy().tobytes()
    return np.asarray(tensor).tobytes()


def raws(tensors):
    return {name: raw(tensor) for name, tensor in tensors.items()}


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (tensor.dtype, tensor.shape), name
        same = raw(ours[name]) == raw(tensor)
        assert same, name


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return f"{crc ^ 0xFFFFFFFF:08x}"
