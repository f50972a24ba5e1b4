"""Turns an index, as in `tensor[index]`, into the least that must be loaded to answer it."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral
from typing import Any

from ._model import Entry
from ._transform import narrow


def _is_integer(index: Any) -> bool:
    return isinstance(index, Integral) and not isinstance(index, bool)


def _known_dimensions(indices: tuple[Any, ...], rank: int) -> Iterator[tuple[int, int]]:
    """The position and dimension of each integer and slice, as far as that is certain."""
    used = sum(index is not None and index is not ... for index in indices)
    basic = [i is None or i is ... or isinstance(i, slice) or _is_integer(i) for i in indices]
    dim = 0
    for position, index in enumerate(indices):
        # A mask may stand for any number of dimensions.
        if used > rank or not basic[position] or (index is ... and not all(basic)):
            return
        if index is ...:
            dim += rank - used
        elif index is not None and dim < rank:
            yield position, dim
            dim += 1


def narrowest(entry: Entry, indices: tuple[Any, ...]) -> tuple[Entry, tuple[Any, ...]]:
    """The smallest slice of one dimension that holds `tensor[indices]`, and the indices into it."""
    best = entry, indices
    for position, dim in _known_dimensions(indices, len(entry.shape)) if entry.size else ():
        index, size = indices[position], entry.shape[dim]
        rest: int | slice
        if isinstance(index, slice):
            start, stop, step = index.indices(size)
            if step < 0:
                continue
            stop, rest = max(start, stop), slice(None, None, step)
        elif -size <= int(index) < size:
            start = int(index) % size
            stop, rest = start + 1, 0
        else:
            kind = f"entries in dimension {dim}, so no index" if dim else "rows, so no row"
            raise IndexError(f"tensor {entry.name!r} has {size} {kind} {index}")
        part = narrow(entry, dim, start, stop)
        if part.size < best[0].size:
            best = part, (*indices[:position], rest, *indices[position + 1 :])
    return best
