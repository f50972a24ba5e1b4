"""A KV store's tensors in PyTorch."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import torch

from . import _operators
from ._arrays import Arrays, Codes, Shape, is_traced
from ._framework import Framework
from ._torch import _DTYPES

if TYPE_CHECKING:
    from ._kv import KVStore


class TorchArrays(Arrays):
    dtypes = _DTYPES
    operators = _operators

    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        self._device = torch.device(self.device)
        self._gpu = self._device.index
        # This starts PyTorch's CUDA, which `stream` does not.
        framework.stream()

    def stream(self) -> int:
        # torch.cuda.current_stream takes longer than all the rest of a call.
        return 0 if self._gpu is None else int(torch._C._cuda_getCurrentRawStream(self._gpu))

    @staticmethod
    def is_tracing() -> bool:
        return is_traced(torch)

    def operator_handle(self, store: KVStore) -> tuple[Any, ...]:
        return _operators.handle_of(store)

    def _address(self, name: str, tensor: Any, codes: Codes) -> tuple[int, str]:
        try:
            code = self.codes[tensor.dtype]
            if code in codes and tensor.device == self._device and not tensor.is_neg():
                address = tensor.data_ptr()
                if address or not tensor.numel():
                    return address, code
        except (AttributeError, KeyError, RuntimeError):
            pass
        raise self.refusal(name, tensor, codes)

    def dense(
        self, name: str, tensor: Any, codes: Codes, alignment: int
    ) -> tuple[Any, int, Shape, str]:
        address, code = self._address(name, tensor, codes)
        if address % alignment or not tensor.is_contiguous():
            tensor = tensor.detach().clone(memory_format=torch.contiguous_format)
            address = tensor.data_ptr()
        return tensor, address, tensor.shape, code

    def strided(self, name: str, tensor: Any, codes: Codes) -> tuple[int, Shape, Shape, str]:
        address, code = self._address(name, tensor, codes)
        return address, tensor.shape, tensor.stride(), code

    def integers(self, name: str, given: Any) -> tuple[Any, int, Shape]:
        if (
            type(given) is torch.Tensor
            and given.dtype is torch.int32
            and given.device == self._device
            and given.is_contiguous()
        ):
            return given, given.data_ptr(), given.shape
        return super().integers(name, given)

    def empty(self, shape: int | Shape, code: str) -> tuple[Any, int]:
        tensor = torch.empty(shape, dtype=_DTYPES[code], device=self._device)
        return tensor, tensor.data_ptr()

    def like(self, tensor: Any) -> tuple[Any, int]:
        made = torch.empty_like(tensor)
        return made, made.data_ptr()

    def from_host(self, array: Any) -> Any:
        return torch.from_numpy(array).to(self._device)

    def narrow(self, name: str, tensor: Any) -> Any:
        return tensor.long().clamp(-(1 << 31), (1 << 31) - 1).int()

    def join(self, tensors: list[Any]) -> Any:
        return torch.stack(tensors)

    def hide_masked_pages(self, scores: Any, mask: Any, page_tokens: int) -> None:
        count, width = len(scores), scores.shape[-1]
        whole = torch.nn.functional.pad(mask, (0, width * page_tokens - mask.shape[1]))
        hidden = whole.reshape(count, width, page_tokens).any(-1).logical_not()
        scores.masked_fill_(hidden[:, None] if scores.ndim == 3 else hidden, -math.inf)
