"""The loads and saves that packed.py times."""

from __future__ import annotations

import contextlib
import gc
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
import warpway
from loaders import Tensors
from measure import evict, warm
from packed_check import check_and_spoil, converted, read_floats
from packed_sample import generate, shards_of
from packed_targets import BY_PYTORCH, CONVERSIONS, FORMS
from storage_base import Contestant, Row, Sample, Setup, interleave, link_ceiling, native, timed

DTYPES = dict(zip(CONVERSIONS, (torch.float16, torch.float32, torch.float8_e4m3fn), strict=True))
DISK_WAYS = 3
WW_GET = 0


def size_of(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def save(tensors: Tensors, folder: Path, form: str) -> None:
    warpway.save(tensors, folder, shard_size="2GB", pack=form == "packed")


def last_paths() -> str:
    report = warpway.last_report()
    checked = f"; {report.checked} checked" if report and report.checked else ""
    return ", ".join(report.paths if report else []) + checked


@dataclass
class Bench:
    """One model, saved by Warpway in both forms when a part first needs it."""

    setup: Setup
    sample: Path | None
    repeats: int
    slow_repeats: int
    counts_set_up: bool

    @cached_property
    def model(self) -> Tensors:
        with tempfile.TemporaryDirectory(prefix="warpway-packed-", dir=self.setup.tmpfs) as folder:
            source = Path(folder, "source")
            generate(self.setup.programs, source, ["size", str(self.setup.size)], self.sample)
            return read_floats(shards_of(source), self.setup.device)

    @cached_property
    def share(self) -> Tensors:
        """The last layers, for the parts that are slow."""
        tensors: Tensors = {}
        for name in reversed(self.model):
            if size_of(tensors) < self.setup.disk_size:
                tensors[name] = self.model[name]
        return dict(reversed(tensors.items()))

    @cached_property
    def files(self) -> dict[str, list[str]]:
        for form in FORMS:
            save(self.model, self.setup.disk / form, form)
        return {form: shards_of(self.setup.disk / form) for form in FORMS}

    def warm_files(self) -> None:
        warm([file for form in FORMS for file in self.files[form]])

    def time_load(
        self, load: Callable[[], Tensors], wanted: Tensors, dtype: torch.dtype | None = None
    ) -> Sample:
        found: Tensors = {}

        def work() -> None:
            found.update(load())
            if self.counts_set_up:
                warpway.trim()

        if self.counts_set_up:
            torch.cuda.empty_cache()
        gc.disable()
        try:
            seconds = timed(work)
        finally:
            gc.enable()
        return Sample(
            size_of(wanted) / seconds, check_and_spoil(found, wanted, dtype), last_paths()
        )

    def load(self, form: str, dtype: torch.dtype | None = None, cold: bool = False) -> Sample:
        options: dict[str, Any] = {"dtype": dtype} if dtype else {}
        if dtype == torch.float8_e4m3fn:
            options = {"quantize": "fp8"}
        if cold:
            evict(self.files[form])
        load = partial(warpway.load, self.files[form], self.setup.device, **options)
        return self.time_load(load, self.model, dtype)

    def load_then_convert(self, dtype: torch.dtype) -> Sample:
        def load() -> Tensors:
            loaded, result = warpway.load(self.files["plain"], self.setup.device), {}
            while loaded:
                result.update(converted(*loaded.popitem(), dtype))
            return result

        return self.time_load(load, self.model, dtype)

    def in_turn(self, *contestants: Contestant) -> Iterator[Row]:
        return interleave(self.setup.patience, *contestants)


def cold(bench: Bench) -> Iterator[Row]:
    # A process's first load starts things, and a whole cold one is too slow for a warm-up.
    for files in bench.files.values():
        warpway.load(files, bench.setup.device, names=[next(iter(bench.model))])
    yield from bench.in_turn(
        *(
            Contestant(form, "", partial(bench.load, form, cold=True), bench.slow_repeats, 0)
            for form in FORMS
        )
    )
    first = bench.files["plain"][0]
    read = partial(native(bench.setup).ceiling_file, os.fsencode(first), os.path.getsize(first))
    if best := max(read(WW_GET, way) for way in range(DISK_WAYS)):
        yield Row("ceiling", "", [best], note="O_DIRECT reads of one shard")


def cached(bench: Bench) -> Iterator[Row]:
    bench.warm_files()
    yield from bench.in_turn(
        *(Contestant(form, "", partial(bench.load, form), 2 * bench.repeats + 1) for form in FORMS)
    )
    for link in link_ceiling(bench.setup, to_gpu=True):
        yield Row("ceiling", "", link.bytes_per_second, note=link.setting)


def transforms(bench: Bench) -> Iterator[Row]:
    bench.warm_files()
    ours = [
        Contestant(form, setting, partial(bench.load, form, dtype), bench.repeats)
        for form in FORMS
        for setting, dtype in {"": None, **DTYPES}.items()
    ]
    theirs = [
        Contestant(
            "plain",
            f"{BY_PYTORCH} {setting}",
            partial(bench.load_then_convert, dtype),
            bench.slow_repeats,
            0,
        )
        for setting, dtype in DTYPES.items()
    ]
    yield from bench.in_turn(*ours, *theirs)


def saves(bench: Bench) -> Iterator[Row]:
    """A save is read back by Warpway, whose loads the other parts check."""
    folder = bench.setup.disk / "saved"

    def sample(form: str) -> Sample:
        try:
            seconds = timed(partial(save, bench.share, folder, form))
            paths = last_paths()
            found = warpway.load(folder, bench.setup.device)
            return Sample(
                size_of(bench.share) / seconds, check_and_spoil(found, bench.share), paths
            )
        finally:
            # With a commit, so that the next sample does not pay for freeing the blocks.
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(folder)
            descriptor = os.open(folder.parent, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    yield from bench.in_turn(
        *(Contestant(form, "", partial(sample, form), bench.slow_repeats, 0) for form in FORMS)
    )


def host(bench: Bench) -> Iterator[Row]:
    """Cached loads into new host memory, and into tensors whose pages exist already."""
    bench.warm_files()
    wanted = bench.share
    existing = {name: torch.zeros_like(tensor, device="cpu") for name, tensor in wanted.items()}

    def into_new(form: str) -> Tensors:
        return warpway.load(bench.files[form], "cpu", names=list(wanted))

    def into_existing(form: str) -> Tensors:
        warpway.load_into(existing, bench.files[form], strict=False)
        return existing

    yield from bench.in_turn(
        *(
            Contestant(
                form,
                setting,
                partial(bench.time_load, partial(load, form), wanted),
                bench.slow_repeats,
                0,
            )
            for setting, load in (("to new memory", into_new), ("to used memory", into_existing))
            for form in FORMS
        )
    )


PARTS = {"cold": cold, "cached": cached, "transforms": transforms, "host": host, "save": saves}
