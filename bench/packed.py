"""Measures packed loads, transforms and their kernels in one run. See docs/benchmarks/packed.md."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

import torch
from compare import log
from measure import describe
from packed_parts import PARTS, Bench, size_of
from packed_ratios import print_ratios, ratios_of
from packed_sample import describe_weights
from packed_targets import all_verified, print_results, row_line, targets
from storage_base import Setup

PROGRAMS = {"kernels": ["kernel-bench", "--json"], "nvcomp": ["nvcomp-bench"]}
PROGRAM_SECONDS = 90


def gigabytes(text: str) -> int:
    return int(float(text.removesuffix("GB")) * 1e9)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--programs", type=Path, required=True, help="holds generate-model and the others")
    add("--part", action="append", choices=[*PROGRAMS, *PARTS], help="default: all that can run")
    add("--device", default="cuda:0", help="or cpu, which has no kernels (%(default)s)")
    add("--sample", type=Path, help="real BF16 weights to repeat, from packed_sample.py")
    add("--size", type=gigabytes, default="7GB", help="least size of the model (%(default)s)")
    add("--share", type=gigabytes, default="2GB", help="of it, for save and host (%(default)s)")
    add("--repeat", type=positive, default=9, help="of a transform; 2N + 1 cached (%(default)s)")
    add("--slow-repeat", type=positive, default=3, help="of the others (%(default)s)")
    add("--patience", type=float, default=20, help="seconds of repeats in a part (%(default)s)")
    add("--no-set-up", action="store_true", help="keep staging and PyTorch's memory between loads")
    add("--disk", default="/var/tmp", help="a folder on a disk (%(default)s)")
    add("--tmpfs", type=Path, default="/dev/shm", help="a folder on tmpfs (%(default)s)")
    add("--ratios", nargs="+", metavar="MODEL", help="only pack these folders or hub ids")
    add("--output", type=Path, help="where to write the results as JSON, after each part")
    return parser.parse_args()


def chosen_parts(options: argparse.Namespace) -> list[str]:
    present = [part for part, words in PROGRAMS.items() if (options.programs / words[0]).exists()]
    present = [part for part in present if options.sample or part != "nvcomp"]
    wanted = options.part or [*(present if options.device != "cpu" else []), *PARTS]
    return [part for part in [*PROGRAMS, *PARTS] if part in wanted]


def run_program(part: str, options: argparse.Namespace) -> Any:
    name, *flags = PROGRAMS[part]
    command = [options.programs / name, *flags, *([options.sample] if options.sample else [])]
    done = subprocess.run(command, stdout=subprocess.PIPE, timeout=PROGRAM_SECONDS)
    try:
        return json.loads(done.stdout)
    except ValueError:
        raise RuntimeError(f"{name} gave no JSON, and exit status {done.returncode}") from None


def run_part(part: str, bench: Bench, results: dict[str, Any]) -> None:
    if part != "save":
        results["bytes"] = size_of(bench.model)
        for form, files in bench.files.items():
            results[f"{form}_bytes"] = sum(map(os.path.getsize, files))
    for row in map(dataclasses.asdict, PARTS[part](bench)):
        results["parts"].setdefault(part, []).append(row)
        log(row_line(part, row))


def write(results: dict[str, Any], options: argparse.Namespace) -> None:
    if options.output:
        options.output.write_text(json.dumps(results, indent=1) + "\n")


def judge(options: argparse.Namespace, disk: Path) -> bool:
    device = options.device
    setup = Setup(
        options.programs.resolve(),
        device,
        disk,
        options.tmpfs,
        options.size,
        disk_size=options.share,
        chunk_size=0,
        patience=options.patience,
    )
    bench = Bench(setup, options.sample, options.repeat, options.slow_repeat, not options.no_set_up)
    results: dict[str, Any] = {
        "device": device if device == "cpu" else torch.cuda.get_device_name(device),
        "weights": describe_weights(options.sample),
        "counts_set_up": bench.counts_set_up,
        "parts": {},
        "errors": {},
    }
    start = time.monotonic()
    for part in chosen_parts(options):
        log(f"== {part}, at {time.monotonic() - start:.0f} s")
        try:
            if part in PROGRAMS:
                results[part] = run_program(part, options)
            else:
                run_part(part, bench, results)
        except Exception as error:
            traceback.print_exc(limit=-3)
            results["errors"][part] = describe(error)
        write(results | {"targets": targets(results), "verified": all_verified(results)}, options)
        # The other parts would only repeat the slow attempt.
        if part in PARTS and "packed_bytes" not in results:
            break
    print_results(results)
    return all_verified(results)


def list_ratios(options: argparse.Namespace, disk: Path) -> bool:
    rows: list[dict[str, Any]] = []
    for model in options.ratios:
        log(f"== {model}")
        for row in ratios_of(model, disk):
            rows.append(row)
            write({"ratios": rows, "verified": all(row["verified"] for row in rows)}, options)
    print_ratios(rows)
    return all(row["verified"] for row in rows)


def main() -> int:
    options = parse_options()
    # So that the files are removed when a time limit ends the run.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="warpway-packed-", dir=options.disk) as disk:
        return 0 if (list_ratios if options.ratios else judge)(options, Path(disk)) else 1


if __name__ == "__main__":
    sys.exit(main())
