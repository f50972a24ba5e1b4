"""Measures the proxy on one GPU: its queue, files from kernels, and ucx on loopback."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import proxy_perftest
from proxy_targets import CAVEAT, Row, print_results, targets

from heap import ROOT, log, private_mps, run_job

PARTS = ["queue", "files", "ucx-processes", "ucx-threads", "ucx-host", "perftest"]
ENVIRONMENT = {
    "WARPWAY_TIMEOUT_MS": "8000",
    # For PEs that are threads.
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",
    "CUDA_MODULE_LOADING": "EAGER",
}
LOOPBACK = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}


def build(options: argparse.Namespace) -> bool:
    log(f"building {options.program}")
    command = ["nvcc", "-O3", "-std=c++17", f"-arch={options.arch}", f"-I{ROOT}/include"]
    command += [f"{ROOT}/bench/proxy_bench.cu", f"-L{options.warpway}", "-lwarpway"]
    return subprocess.run([*command, "-o", options.program]).returncode == 0


def environment_for(options: argparse.Namespace) -> dict[str, str]:
    folders = [str(folder.resolve()) for folder in (options.warpway, options.ucx) if folder]
    search = ":".join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))
    chosen = {"LD_LIBRARY_PATH": search, "WARPWAY_UCX_THREADS": str(options.ucx_threads)}
    return ENVIRONMENT | os.environ | LOOPBACK | chosen


def repeated(name: str, values: str) -> list[str]:
    return [f"{name}={value}" for value in values.split(",")]


@contextlib.contextmanager
def job_for(part: str, options: argparse.Namespace) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Yields the program's arguments, and what its environment needs for this part alone."""
    ucx = ["ucx", f"mib={options.ucx_mib}", *repeated("large", options.ucx_grids)]
    if part == "queue":
        threads = repeated("threads", options.queue_threads)
        yield ["queue", *threads, *repeated("small", options.queue_grids)], {}
    elif part == "files":
        with tempfile.TemporaryDirectory(prefix="warpway-bench-", dir=options.folder) as folder:
            flags = ["files", f"file={folder}/data", f"mib={options.file_mib}"]
            flags += repeated("threads", options.file_threads)
            flags += repeated("small", options.warp_grids) + repeated("large", options.block_grids)
            yield flags, {}
    elif part == "ucx-processes":
        with private_mps() as environment:
            yield (
                [*ucx, "device=cuda:0", "pes=processes"],
                {
                    name: value
                    for name, value in environment.items()
                    if name.startswith("CUDA_MPS_")
                },
            )
    elif part == "ucx-threads":
        yield [*ucx, "device=cuda:0", "pes=threads"], {}
    else:
        yield [*ucx, "device=cpu", "pes=processes"], {}


def run_part(part: str, options: argparse.Namespace) -> Row:
    environment = environment_for(options)
    try:
        if part == "perftest":
            rows = proxy_perftest.measure(options.perftest, environment, options.ucx_threads)
            return {"rows": rows, "error": ""}
        with job_for(part, options) as (flags, settings):
            command = [str(options.program), *flags, f"ms={options.sample_ms}"]
            return run_job(command, environment | settings, options.timeout)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        return {"rows": [], "error": str(error)}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=CAVEAT)
    add = parser.add_argument
    add("--programs", type=Path, required=True, help="the folder for proxy-bench")
    add("--warpway", type=Path, help="the folder with libwarpway.so (default: --programs)")
    add("--ucx", type=Path, help="a folder with ucx_perftest and UCX's libraries, for both to use")
    add("--prebuilt", action="store_true", help="take the program as it is")
    add("--build-only", action="store_true", help="build it, and run nothing")
    add("--arch", default="native", help="nvcc's -arch (%(default)s)")
    add("--part", action="append", choices=PARTS, help="default: all")
    add("--queue-threads", default="1,2,4", help="the proxy's (%(default)s)")
    add("--queue-grids", default="4x256,16x256,64x256", help="blocks x threads (%(default)s)")
    add("--file-threads", default="8,16", help="the proxy's, and the host's (%(default)s)")
    add("--warp-grids", default="8x256,32x256,128x256", help="for 4 KiB (%(default)s)")
    add("--block-grids", default="16x512,32x1024,128x512", help="for 1 MiB (%(default)s)")
    add("--file-mib", type=int, default=2048, help="a power of two (%(default)s)")
    add("--folder", type=Path, help="where the file is made (default: --programs)")
    add("--ucx-grids", default="1x1024,4x512,16x512", help="(%(default)s)")
    threads = min(max(len(os.sched_getaffinity(0)) // 4, 1), 4)
    add("--ucx-threads", type=int, default=threads, help="each PE's, and the tool's (%(default)s)")
    add("--ucx-mib", type=int, default=256, help="in each sample (%(default)s)")
    add("--sample-ms", type=int, default=40, help="for the queue and files (%(default)s)")
    add("--timeout", type=float, default=60, help="seconds for one part (%(default)s)")
    add("--every-row", action="store_true", help="print each setting, and not only the best")
    add("--output", type=Path, help="where to write every measurement as JSON")
    options = parser.parse_args()
    options.program = options.programs.resolve() / "proxy-bench"
    options.warpway = options.warpway or options.programs
    options.folder = options.folder or options.programs
    options.perftest = shutil.which("ucx_perftest", path=options.ucx)
    if options.ucx and not options.perftest:
        parser.error(f"{options.ucx} holds no ucx_perftest that can be run")
    return options


def main() -> int:
    options = parse_options()
    if not options.prebuilt and not build(options):
        return 1
    if options.build_only:
        return 0
    runs: list[Row] = []
    for part in options.part or PARTS:
        if part == "perftest" and not options.perftest:
            log("ucx_perftest is absent, so the host-issued rate stands in; see --ucx")
            continue
        started = time.monotonic()
        runs.append({"job": part} | run_part(part, options))
        log(f"{part}: {runs[-1]['error'] or f'{time.monotonic() - started:.1f} s'}")
    verified = bool(runs) and not any(run["error"] for run in runs)
    if options.output:
        results = {"caveat": CAVEAT, "verified": verified, "targets": targets(runs), "runs": runs}
        options.output.write_text(json.dumps(results, indent=1) + "\n")
    print_results(runs, options.every_row)
    return 0 if verified else 1


if __name__ == "__main__":
    sys.exit(main())
