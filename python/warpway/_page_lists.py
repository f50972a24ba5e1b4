"""Lists of page ids and block numbers, as the C library takes them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .errors import InvalidArgumentError

PageList = Iterable[Any]
"""A list, range, NumPy array or tensor of whole numbers, of any shape."""


def host_integers(name: str, given: Any) -> Any:
    """An int32 NumPy array. A tensor on a GPU is waited for."""
    import numpy as np

    try:
        if isinstance(given, range):
            array = np.arange(given.start, given.stop, given.step)
        elif hasattr(given, "cpu"):
            array = given.cpu().numpy()
        else:
            array = np.asarray(given if isinstance(given, np.ndarray | bytes) else list(given))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgumentError(f"{name} must be a list of whole numbers: {error}") from None
    if array.size and array.dtype.kind not in "iu":
        raise InvalidArgumentError(f"{name} must be whole numbers of 32 bits, not {array.dtype}")
    narrow = array.astype(np.int32, order="C", copy=False)
    if narrow is not array and (lost := array[narrow != array]).size:
        raise InvalidArgumentError(f"{name} holds {lost[0]}, which is out of range")
    return narrow


def pack_ids(name: str, given: PageList) -> bytes:
    return bytes(host_integers(name, given).tobytes())


def unpack_ids(packed: bytes) -> list[int]:
    return memoryview(packed).cast("i").tolist()
