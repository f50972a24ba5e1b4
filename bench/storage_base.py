"""What the sections of storage.py share."""

from __future__ import annotations

import ctypes
import statistics
import time
from collections.abc import Callable, Iterator
from ctypes import c_bool, c_char_p, c_double, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from measure import describe

MIB = 1 << 20
ODD = 0x5851F42D4C957F2D


@dataclass(frozen=True)
class Setup:
    programs: Path
    device: str
    disk: Path
    tmpfs: Path
    size: int
    disk_size: int
    chunk_size: int
    patience: float

    @property
    def file(self) -> Path:
        """Holds noise(size), for the sections that read."""
        return self.disk / "noise"


@dataclass
class Row:
    who: str
    setting: str
    bytes_per_second: list[float] = field(default_factory=list)
    verified: bool = True
    note: str = ""
    error: str = ""

    @property
    def rate(self) -> float:
        return statistics.median(self.bytes_per_second)


class Sample(NamedTuple):
    bytes_per_second: float
    verified: bool
    note: str = ""


class Contestant(NamedTuple):
    who: str
    setting: str
    sample: Callable[[], Sample]
    most: int
    warm_ups: int = 1


def interleave(seconds: float, *contestants: Contestant) -> Iterator[Row]:
    """Takes samples in turn, backwards every other time, until each contestant has its most or
    `seconds` have passed. One that fails drops out. Warm-ups are only verified."""
    rows = [Row(entry.who, entry.setting) for entry in contestants]
    order = list(zip(contestants, rows, strict=True))
    for turn in range(-max(c.warm_ups for c in contestants), max(c.most for c in contestants)):
        if turn <= 0:
            end = time.perf_counter() + seconds
        elif time.perf_counter() > end:
            break
        for entry, row in order[:: -1 if turn % 2 else 1]:
            if row.error or not -entry.warm_ups <= turn < entry.most:
                continue
            try:
                rate, verified, row.note = entry.sample()
            except Exception as error:
                row.error = describe(error)
                continue
            row.verified &= verified
            if turn >= 0:
                row.bytes_per_second.append(rate)
    yield from rows


def synchronize() -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()


def timed(work: Callable[[], object]) -> float:
    synchronize()
    start = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - start


def noise(size: int, device: str, start: int = 0) -> torch.Tensor:
    """64-bit words, of which no two are alike and none is zero."""
    words = torch.arange(start // 8 + 1, (start + size) // 8 + 1, device=device).mul_(ODD)
    return words.bitwise_xor_((words >> 29) & ((1 << 35) - 1))


def paths_taken() -> str:
    import warpway

    report = warpway.last_report()
    return ", ".join(report.paths) if report else ""


_SIGNATURES = {
    "ceiling_file": (c_double, c_char_p, c_uint64, c_int, c_uint),
    "residency_warm": (c_bool, c_int, c_uint64),
    "warpway_links": (c_char_p, c_void_p, c_void_p, c_char_p),
    "warpway_open": (c_char_p, c_char_p, c_char_p, c_bool, c_uint64, c_uint, c_uint64, c_size_t),
    "warpway_read": (c_char_p, c_void_p, c_void_p, c_size_t),
    "warpway_path": (c_char_p, c_uint),
    "cufile_start": (c_char_p,),
    "cufile_register": (c_char_p, c_void_p, c_uint64),
    "cufile_open": (c_char_p, c_int, c_uint64, c_uint, c_uint),
    "cufile_assign": (None, c_void_p, c_size_t),
    "cufile_work": (c_char_p, c_uint),
}


@cache
def native(setup: Setup) -> ctypes.CDLL:
    library = ctypes.CDLL(str(setup.programs / "storage-timing.so"))
    for name, (result, *arguments) in _SIGNATURES.items():
        # A build without cufile.h has no cuFile functions.
        if function := getattr(library, name, None):
            function.restype, function.argtypes = result, arguments
    return library


def check(error: bytes | None) -> None:
    if error:
        raise RuntimeError(error.decode())


def link_ceiling(setup: Setup, to_gpu: bool) -> Iterator[Row]:
    """Yields nothing without a GPU."""
    up, down = c_double(), c_double()
    check(native(setup).warpway_links(ctypes.byref(up), ctypes.byref(down), setup.device.encode()))
    if up.value and to_gpu:
        yield Row("ceiling", "pinned host memory to GPU", [up.value])
    elif down.value:
        yield Row("ceiling", "GPU to pinned host memory", [down.value])
