"""Warpway moves data between storage and GPU memory, and says which path it took."""

import importlib
from types import ModuleType

from . import _native
from ._attention import merge_attention, top_k
from ._block_cache import BlockCache
from ._file import File
from ._group import receive_weights, send_weights
from ._heap import Heap, PathCount
from ._heap_file import HeapFile
from ._inspect import FileInfo, ModelInfo, TensorInfo, inspect
from ._job import Meeting
from ._kv import KVStore, Location, TierUsage
from ._load import iter_tensors, load
from ._load_into import KeyMismatch, load_into
from ._pipeline import Chunk, Pipeline
from ._report import Note, Report, last_report
from ._safe_open import safe_open
from ._save import PendingSave, save, save_async
from ._team import Team
from ._transfer import trim
from ._transform import FP8, Shard, Slice
from .errors import ChecksumError, PeerError, WarpwayError

__version__ = _native.VERSION
__all__ = [
    "FP8",
    "BlockCache",
    "ChecksumError",
    "Chunk",
    "File",
    "FileInfo",
    "Heap",
    "HeapFile",
    "KVStore",
    "KeyMismatch",
    "Location",
    "Meeting",
    "ModelInfo",
    "Note",
    "PathCount",
    "PeerError",
    "PendingSave",
    "Pipeline",
    "Report",
    "Shard",
    "Slice",
    "Team",
    "TensorInfo",
    "TierUsage",
    "WarpwayError",
    "inspect",
    "iter_tensors",
    "last_report",
    "load",
    "load_into",
    "merge_attention",
    "receive_weights",
    "safe_open",
    "save",
    "save_async",
    "send_weights",
    "top_k",
    "trim",
]


def __getattr__(name: str) -> ModuleType:
    # On demand, so that importing warpway does not import PyTorch.
    if name in ("torch", "transformers"):
        return importlib.import_module(f"warpway.{name}")
    raise AttributeError(f"module 'warpway' has no attribute {name!r}")
