"""Runs a measurement in a process of its own, and times one loader at one setting that way."""

from __future__ import annotations

import gc
import hashlib
import importlib
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from typing import TypeVar

import torch
from loaders import PACKAGES, Setting, Tensors

# Slow loaders repeat once only, which keeps a whole comparison to a few minutes.
REPEAT_SECONDS = 1.5
DEADLINE_SECONDS = 60

T = TypeVar("T")

# Children start with PyTorch imported, but with CUDA and every loader untouched.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["torch"])


@dataclass
class Measurement:
    seconds: list[float] = field(default_factory=list)
    """The process's first load, then the repeats."""
    fingerprints: list[str] = field(default_factory=list)
    error: str = ""


def fingerprint_and_spoil(tensors: Tensors) -> str:
    """Depends on every name, shape, dtype, byte and position. The tensors are zeroed afterwards,
    so that a later load into the same memory cannot pass on these bytes."""
    digest = hashlib.sha256()
    batch: list[torch.Tensor] = []
    size = 0
    for number, (name, tensor) in enumerate(sorted(tensors.items()), 1):
        digest.update(f"{name} {tensor.dtype} {tensor.shape} {tensor.device}".encode())
        batch.append(tensor.reshape(-1).view(torch.uint8))
        size += tensor.nbytes
        if size >= 64 << 20 or number == len(tensors):
            words = torch.cat([*batch, batch[0].new_zeros(-size % 8)]).view(torch.int64)
            weights = torch.arange(1, 2 * len(words), 2, device=words.device)
            digest.update(str(int((words * weights).sum())).encode())
            torch._foreach_zero_(batch)
            batch, size = [], 0
    return digest.hexdigest()


def _is_cached(descriptor: int, offset: int) -> bool:
    try:
        return os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT) > 0
    except OSError:
        return False


def evict(files: list[str]) -> None:
    for file in files:
        with open(file, "rb") as opened:
            descriptor, size = opened.fileno(), os.path.getsize(file)
            os.fdatasync(descriptor)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
            # A probe that misses starts a read, which may end in time to pass for a hit.
            for _ in range(10):
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
                if not all(_is_cached(descriptor, size * eighth // 8) for eighth in (1, 4, 7)):
                    break
                time.sleep(0.02)
            else:
                raise RuntimeError("the model stays in the page cache; is it mapped?")


def warm(files: list[str]) -> None:
    def read(file: str) -> None:
        buffer = bytearray(4 << 20)
        with open(file, "rb", buffering=0) as opened:
            while opened.readinto(buffer):
                pass

    with ThreadPoolExecutor() as pool:
        list(pool.map(read, files))


def synchronize() -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()


def _time_loads(
    setting: Setting, files: list[str], device: str, cold: bool, repeats: int
) -> Iterator[Measurement]:
    result = Measurement()
    os.environ.update(setting.environment)
    importlib.import_module(PACKAGES[setting.loader][1])
    torch.zeros(1, device=device)
    while len(result.seconds) <= repeats and sum(result.seconds[1:]) < REPEAT_SECONDS:
        gc.collect()
        # So that every load pays for its GPU allocations, as a real one does.
        torch.cuda.empty_cache()
        synchronize()
        if cold:
            evict(files)
        start = time.perf_counter()
        tensors = setting.load(files, device, **setting.options)
        synchronize()
        result.seconds.append(time.perf_counter() - start)
        result.fingerprints.append(fingerprint_and_spoil(tensors))
        del tensors
    yield result


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:300]


def _child(sender: Connection, work: Callable[[], Iterator[object]]) -> None:
    # Some peers print, and standard output is for the table.
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        for result in work():
            sender.send(result)
        sender.send(None)
    except Exception as error:
        traceback.print_exc(limit=-3)
        sender.send(describe(error))


def isolated(work: Callable[[], Iterator[T]], deadline: float) -> Iterator[T | str]:
    """Yields what `work` yields in a new process, and last, as text, what went wrong if it fails,
    dies, or takes more than `deadline` seconds over one result."""
    receiver, sender = _processes.Pipe(duplex=False)
    child = _processes.Process(target=_child, args=(sender, work))
    child.start()
    sender.close()
    try:
        while receiver.poll(deadline):
            if (result := receiver.recv()) is None:
                return
            yield result
            if isinstance(result, str):
                return
        yield f"did not finish in {deadline:g} s"
    except EOFError:
        yield "its process died"
    finally:
        child.kill()
        child.join(deadline)


def measure(
    setting: Setting, files: list[str], device: str, cold: bool, repeats: int
) -> Measurement:
    work = partial(_time_loads, setting, files, device, cold, repeats)
    result, *_ = isolated(work, DEADLINE_SECONDS)
    return Measurement(error=result) if isinstance(result, str) else result
