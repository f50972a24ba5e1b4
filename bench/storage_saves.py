"""Checkpoints: saves to a disk and to tmpfs, asynchronous saves, and the price of checksums."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from loaders import Tensors
from storage_base import (
    Contestant,
    Row,
    Sample,
    Setup,
    interleave,
    link_ceiling,
    native,
    noise,
    paths_taken,
    synchronize,
    timed,
)

DISK_WAYS = 3
WW_PUT = 1


def make_model(size: int, device: str) -> Tensors:
    """Eight layers of BF16 noise, each with two norms and matrices of a transformer's ratios."""
    unit = size // 8 // 64
    sizes = [8192, 8192, 18 * unit, 18 * unit, 18 * unit, 4 * unit, unit, unit, 4 * unit - 16384]
    tensors, start = {}, 0
    for layer in range(8):
        for part, part_size in enumerate(sizes):
            words = noise(part_size, device, start)
            tensors[f"layers.{layer}.{part}.weight"] = words.view(torch.bfloat16).view(-1, 2048)
            start += part_size
    return tensors


def _words(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(torch.int16)


def same(found: Tensors, wanted: Tensors, added: int = 0) -> bool:
    """Compares bits, since noise holds NaNs."""
    return found.keys() == wanted.keys() and all(
        found[name].dtype == tensor.dtype
        and torch.equal(_words(found[name].to(tensor.device)) + added, _words(tensor))
        for name, tensor in wanted.items()
    )


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def _remove(path: Path) -> None:
    """With a commit, so that the next sample does not pay for freeing the blocks."""
    path.unlink(missing_ok=True)
    _sync(path.parent)


def _read_back(path: Path, device: str) -> Tensors:
    from safetensors.torch import load_file

    return load_file(path, device)


def _save_warpway(tensors: Tensors, path: Path) -> None:
    import warpway

    warpway.save(tensors, path)


def _save_safetensors(tensors: Tensors, path: Path) -> None:
    from safetensors.torch import save_file

    save_file(tensors, path)
    _sync(path)


def _save_torch(tensors: Tensors, path: Path) -> None:
    torch.save(tensors, path)
    _sync(path)


def _savers(setup: Setup, folder: Path, size: int) -> list[Contestant]:
    tensors = make_model(size, setup.device)
    path = folder / "model.safetensors"
    warm: set[object] = set()

    def sample(save: Callable[[Tensors, Path], None]) -> Sample:
        try:
            # A full save would take the peers too long as a warm-up, so all have a small one.
            if save not in warm:
                warm.add(save)
                save(dict(list(tensors.items())[:4]), path)
                _remove(path)
            seconds = timed(partial(save, tensors, path))
            note = paths_taken() if save is _save_warpway else ""
            if save is _save_torch:
                with open(path, "rb") as file:
                    found = torch.load(file)
            else:
                found = _read_back(path, setup.device)
            return Sample(size / seconds, same(found, tensors), note)
        finally:
            _remove(path)

    return [
        Contestant("Warpway", "save", partial(sample, _save_warpway), 5, 0),
        Contestant("safetensors", "save_file, fsync", partial(sample, _save_safetensors), 1, 0),
        Contestant("torch.save", "save, fsync", partial(sample, _save_torch), 1, 0),
    ]


def _disk_rate(setup: Setup, size: int, way: int) -> Sample:
    path = setup.disk / "ceiling"
    with open(path, "xb") as file:
        os.posix_fallocate(file.fileno(), 0, size)
        os.fsync(file)
    rate = native(setup).ceiling_file(bytes(path), size, WW_PUT, way)
    _remove(path)
    if not rate:
        raise RuntimeError("O_DIRECT writes fail here")
    return Sample(rate, True)


def to_disk(setup: Setup) -> Iterator[Row]:
    ours, *peers = _savers(setup, setup.disk, setup.disk_size)
    way = max(range(DISK_WAYS), key=partial(_disk_rate, setup, setup.disk_size // 2))
    sample = partial(_disk_rate, setup, setup.disk_size, way)
    ceiling = Contestant("ceiling", "O_DIRECT writes, flush", sample, ours.most, 0)
    yield from interleave(15 * setup.patience, ours, ceiling)
    for peer in peers:
        yield from interleave(0, peer)


def to_tmpfs(setup: Setup) -> Iterator[Row]:
    ours, safetensors, torch_save = _savers(setup, setup.tmpfs, setup.size)
    yield from interleave(17 * setup.patience, ours, safetensors._replace(most=2))
    yield from interleave(0, torch_save)


def in_background(setup: Setup) -> Iterator[Row]:
    import warpway

    tensors = make_model(setup.disk_size, setup.device)
    path = setup.tmpfs / "model.safetensors"

    def sample() -> Sample:
        synchronize()
        start = time.perf_counter()
        saving = warpway.save_async(tensors, path)
        # Work left on the stream would hold up training too.
        synchronize()
        seconds = time.perf_counter() - start
        for tensor in tensors.values():
            _words(tensor).add_(1)
        saving.result()
        right = same(_read_back(path, setup.device), tensors, added=1)
        path.unlink()
        return Sample(setup.disk_size / seconds, right, f"blocked for {seconds * 1e3:.1f} ms")

    yield from link_ceiling(setup, to_gpu=False)
    yield from interleave(0, Contestant("Warpway, first", "save_async, cold pool", sample, 1, 0))
    contestants = [Contestant("Warpway", "save_async, warm pool", sample, 9, 0)]
    if setup.device != "cpu":
        whole = noise(setup.disk_size, setup.device)
        pinned = torch.empty(whole.shape, dtype=whole.dtype, pin_memory=True)

        def copy() -> Sample:
            pinned.zero_()
            seconds = timed(lambda: pinned.copy_(whole, non_blocking=True))
            return Sample(setup.disk_size / seconds, torch.equal(pinned.to(whole.device), whole))

        contestants.append(Contestant("plain copy", "as many bytes, to pinned memory", copy, 9))
    yield from interleave(7 * setup.patience, *contestants)


def checksums(setup: Setup) -> Iterator[Row]:
    import warpway

    tensors = make_model(setup.size, setup.device)
    path = setup.tmpfs / "checked.safetensors"
    warpway.save(tensors, path)

    def sample(verify: bool) -> Sample:
        found: Tensors = {}
        seconds = timed(lambda: found.update(warpway.load(path, setup.device, verify=verify)))
        right = same(found, tensors)
        # The next load gets the same memory.
        for tensor in found.values():
            tensor.zero_()
        return Sample(setup.size / seconds, right, paths_taken())

    without, checked = interleave(
        20 * setup.patience,
        Contestant("Warpway, unchecked", "load, verify=False", partial(sample, False), 101),
        Contestant("Warpway", "load, verify=True", partial(sample, True), 101),
    )
    # The figure means nothing unless a flipped bit is noticed.
    with open(path, "r+b") as file:
        middle = setup.size // 2
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, middle)[0] ^ 1]), middle)
    try:
        warpway.load(path, setup.device, verify=True)
        checked.verified = False
    except warpway.WarpwayError as error:
        checked.verified &= "layers." in str(error)
    path.unlink()
    yield from (without, checked)
