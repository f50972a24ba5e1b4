"""A drop-in for `safetensors.torch.load_file`."""

from __future__ import annotations

import torch

from . import _torch as _torch  # now, rather than during the first load
from ._load import load
from ._model import Paths
from .errors import like_safetensors

__all__ = ["load_file"]


@like_safetensors()
def load_file(
    filename: Paths,
    device: str | int | torch.device | None = "cpu",
    *,
    backend: str | None = None,
    via: str | None = None,
) -> dict[str, torch.Tensor]:
    """Loads every tensor of a file. `backend` is accepted and ignored."""
    return load(filename, "cpu" if device is None else device, "torch", via=via)
