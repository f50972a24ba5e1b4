"""What loads must give, from plain reads and PyTorch's arithmetic."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import torch
from loaders import Tensors
from packed_sample import Stored, stored_in

BLOCK = 128
DTYPES = {
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "F32": torch.float32,
    "F8_E4M3": torch.float8_e4m3fn,
}


def read_floats(files: list[str], device: str) -> Tensors:
    def read(stored: Stored) -> torch.Tensor:
        data = torch.empty(stored.size, dtype=torch.uint8)
        with open(stored.file, "rb") as file:
            file.seek(stored.start)
            if file.readinto(data.numpy().data) != stored.size:
                raise EOFError(f"{stored.file}: ends before {stored.name!r} does")
        return data.to(device).view(DTYPES[stored.dtype]).view(stored.shape)

    wanted = [stored for stored in stored_in(files) if stored.dtype in DTYPES and stored.size]
    with ThreadPoolExecutor(8) as pool:
        return dict(zip((stored.name for stored in wanted), pool.map(read, wanted), strict=True))


def quantise(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """FP8 E4M3 and its block scales, for finite weights."""
    rows, columns = matrix.shape
    if rows % BLOCK or columns % BLOCK:
        matrix = torch.nn.functional.pad(matrix, (0, -columns % BLOCK, 0, -rows % BLOCK))
    blocks = matrix.view(len(matrix) // BLOCK, BLOCK, -1, BLOCK)
    largest = blocks.abs().amax((1, 3), keepdim=True).float()
    # On a GPU, dividing by a Python number multiplies by its reciprocal, which rounds otherwise.
    scales = (largest / torch.full_like(largest, 448)).clamp_min(2.0**-126)
    scales = torch.where(largest == 0, 1, scales)
    values = (blocks / scales).to(torch.float8_e4m3fn).view(matrix.shape)
    return values[:rows, :columns].contiguous(), scales[:, 0, :, 0]


def converted(name: str, tensor: torch.Tensor, dtype: torch.dtype | None) -> Tensors:
    """What a load to `dtype` makes of one tensor of the generated model."""
    if dtype != torch.float8_e4m3fn:
        return {name: tensor.to(dtype or tensor.dtype)}
    if not name.endswith("_proj.weight"):
        return {name: tensor}
    values, scales = quantise(tensor)
    return {name: values, f"{name}_scale_inv": scales}


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(-1).view(torch.uint8)


def check_and_spoil(found: Tensors, model: Tensors, dtype: torch.dtype | None = None) -> bool:
    """Compares every bit, and zeroes `found`, so that a later load into the same memory cannot
    pass on these bytes."""
    good, count = True, 0
    for source, tensor in model.items():
        for name, wanted in converted(source, tensor, dtype).items():
            count += 1
            got = found.get(name)
            if got is None or (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
                return False
            good &= torch.equal(_bytes(got).to(wanted.device), _bytes(wanted))
            _bytes(got).zero_()
    return good and count == len(found)
