"""A KV store's arrays in NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._arrays import Arrays, Codes, Shape
from ._numpy import _DTYPES
from ._page_lists import host_integers


class NumPyArrays(Arrays):
    dtypes = _DTYPES

    def _code(self, name: str, array: Any, codes: Codes) -> str:
        plain = isinstance(array, np.ndarray) and not hasattr(array, "mask")
        code = self.codes.get(array.dtype) if plain else None
        if code not in codes:
            raise self.refusal(name, array, codes)
        return code

    def dense(
        self, name: str, tensor: Any, codes: Codes, alignment: int
    ) -> tuple[Any, int, Shape, str]:
        code = self._code(name, tensor, codes)
        if tensor.ctypes.data % max(alignment, tensor.itemsize) or not tensor.flags.c_contiguous:
            tensor = tensor.copy(order="C")
        return tensor, tensor.ctypes.data, tensor.shape, code

    def strided(self, name: str, tensor: Any, codes: Codes) -> tuple[int, Shape, Shape, str]:
        code = self._code(name, tensor, codes)
        size = tensor.itemsize
        # Like a negative stride, one of no whole number of elements calls for a copy.
        strides = tuple(-1 if stride % size else stride // size for stride in tensor.strides)
        return tensor.ctypes.data, tensor.shape, strides, code

    def empty(self, shape: int | Shape, code: str) -> tuple[Any, int]:
        array = np.empty(shape, _DTYPES[code])
        return array, array.ctypes.data

    def like(self, tensor: Any) -> tuple[Any, int]:
        return self.empty(tensor.shape, self.codes[tensor.dtype])

    def from_host(self, array: Any) -> Any:
        return array

    def narrow(self, name: str, tensor: Any) -> Any:
        return host_integers(name, tensor)

    def join(self, tensors: list[Any]) -> Any:
        return np.stack(tensors)

    def hide_masked_pages(self, scores: Any, mask: Any, page_tokens: int) -> None:
        count, width = len(scores), scores.shape[-1]
        whole = np.zeros((count, width * page_tokens), bool)
        whole[:, : mask.shape[1]] = mask[:, : whole.shape[1]]
        hidden = np.logical_not(whole.reshape(count, width, page_tokens).any(-1))
        np.copyto(scores, -np.inf, where=hidden[:, None] if scores.ndim == 3 else hidden)
