"""A drop-in for `safetensors.safe_open`."""

from __future__ import annotations

from typing import Any

from ._framework import DTYPE_NAMES, Framework, open_framework, packed_shape
from ._indexing import narrowest
from ._model import Entry, Model, Paths
from ._transfer import Transfer
from .errors import InvalidArgumentError, like_safetensors


class TensorSlice:
    """A tensor that is read when it is indexed, and then only in the part that is needed."""

    def __init__(
        self, model: Model, entry: Entry, framework: Framework, via: str | None, verify: bool
    ) -> None:
        self._model = model
        self._entry = entry
        self._framework = framework
        self._via = via
        self._verify = verify

    def get_shape(self) -> list[int]:
        return list(self._entry.shape)

    def get_dtype(self) -> str:
        return self._entry.dtype

    @like_safetensors()
    def __getitem__(self, index: Any) -> Any:
        entry, indices = self._narrow(index if isinstance(index, tuple) else (index,))
        rows = Transfer(self._model, self._via, self._verify).create(self._framework, [entry])[0]
        return self._framework.select(rows, indices)

    def _narrow(self, indices: tuple[Any, ...]) -> tuple[Entry, tuple[Any, ...]]:
        """The part to load, and the indices into that."""
        entry = self._entry
        if entry.dtype not in DTYPE_NAMES:
            if all(index is ... or index == slice(None) for index in indices):
                return entry, ()
            if len(indices) > 1 or len(packed_shape(entry)) == 1:
                raise InvalidArgumentError(
                    f"tensor {entry.name!r} is packed {entry.dtype}, so only whole rows can be "
                    "taken"
                )
        return narrowest(entry, indices)


class safe_open:
    """Opens a model and reads tensors on request, like the class of this name in safetensors.

    `filename` may also be anything else that `load` takes. `backend` is accepted and ignored.
    Reading tensors one by one drains the pipeline between them; `get_tensors` does not.
    With `verify`, whole tensors are checked against their checksums; some rows cannot be.
    """

    @like_safetensors()
    def __init__(
        self,
        filename: Paths,
        framework: str,
        device: object = "cpu",
        *,
        backend: str | None = None,
        via: str | None = None,
        verify: bool = True,
    ) -> None:
        self._framework = open_framework(framework, "cpu" if device is None else device)
        self._opened: Model | None = Model(filename)
        self._via = via
        self._verify = verify

    def __enter__(self) -> safe_open:
        return self

    def __exit__(self, *exception: object) -> None:
        self._opened = None

    @property
    def _model(self) -> Model:
        if self._opened is None:
            raise InvalidArgumentError("the file is closed")
        return self._opened

    def keys(self) -> list[str]:
        return sorted(self._model.entries)

    def offset_keys(self) -> list[str]:
        return list(self._model.entries)

    def metadata(self) -> dict[str, Any] | None:
        """Strings, unless the file is GGUF: see `FileInfo.metadata`."""
        return self._model.metadata()

    @like_safetensors()
    def get_tensor(self, name: str) -> Any:
        model = self._model
        return Transfer(model, self._via, self._verify).create(
            self._framework, [model.entry(name)]
        )[0]

    @like_safetensors()
    def get_tensors(self) -> dict[str, Any]:
        model = self._model
        tensors = Transfer(model, self._via, self._verify).create(
            self._framework, model.select(None)
        )
        return dict(zip(model.entries, tensors, strict=True))

    @like_safetensors()
    def get_slice(self, name: str) -> TensorSlice:
        return TensorSlice(
            self._model, self._model.entry(name), self._framework, self._via, self._verify
        )
