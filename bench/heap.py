"""Runs heap_bench.cu against Warpway and NVSHMEM, with all PEs on one GPU under MPS."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from heap_targets import CAVEAT, WARPWAY, print_results, targets

ROOT = Path(__file__).resolve().parents[1]
CASES = ["copy", "signal", "all-reduce"]
ENVIRONMENT = {
    "NVSHMEM_SYMMETRIC_SIZE": "1100M",
    "NVSHMEM_TMA_POLICY": "ENABLE",
    "NVSHMEM_REMOTE_TRANSPORT": "none",
    # Neither works with several PEs on a GPU.
    "NVSHMEM_DISABLE_NCCL": "1",
    "NVSHMEM_DISABLE_NVLS": "1",
    # Else NVSHMEM refuses collectives unless each PE is held to a share of the SMs.
    "NVSHMEM_IGNORE_CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "1",
    "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME": "lo",
    "NVSHMEM_BOOTSTRAP_PMI": "PMIX",
    "WARPWAY_HEAP_SIZE": "1100M",
    "WARPWAY_TIMEOUT_MS": "8000",
}
# These widen the ranges of NVSHMEM's faster all-reduce algorithms; each size counts its better run.
# NVSHMEM_MAX_CTAS would do nothing: without NVLS, NVSHMEM reduces with one block.
TUNED = {
    "NVSHMEM_REDUCE_SCRATCH_SIZE": "32M",
    "NVSHMEM_FCOLLECT_LL_THRESHOLD": "64K",
    "NVSHMEM_MAX_TEAMS": "32",
}


@dataclass
class Library:
    name: str
    program: Path
    folder: Path
    """Holds the shared library."""
    flags: list[str]


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def nvshmem_in(folder: Path, programs: Path) -> Library:
    headers = "".join(file.read_text() for file in folder.glob("include/*/nvshmem_version.h"))
    version = ".".join(re.findall(r"NVSHMEM_VENDOR_(?:MAJOR|MINOR|PATCH)_VERSION (\d+)", headers))
    if not version:
        sys.exit(f"{folder}: has no nvshmem_version.h; give the folder with include/ and lib/")
    flags = ["-DWITH_NVSHMEM", "-rdc=true", f"-I{folder}/include"]
    flags += ["-lnvshmem_device", "-l:libnvshmem_host.so.3"]
    name = f"nvshmem-{version}"
    return Library(name, programs / f"heap-bench-{name}", folder / "lib", flags)


def chosen_libraries(options: argparse.Namespace) -> list[Library]:
    programs = options.programs.resolve()
    flags = [f"-I{ROOT}/include", "-lwarpway"]
    ours = Library(WARPWAY, programs / f"heap-bench-{WARPWAY}", options.warpway or programs, flags)
    installed = [Path(entry, "nvidia/nvshmem") for entry in sys.path]
    folders = options.nvshmem or [folder for folder in installed if folder.is_dir()][:1]
    libraries = [ours, *(nvshmem_in(folder, programs) for folder in folders)]
    prefixes = tuple(options.library or [""])
    return [library for library in libraries if library.name.startswith(prefixes)]


def build(library: Library, architecture: str) -> bool:
    log(f"building {library.program}")
    command = ["nvcc", "-O3", "-std=c++17", f"-arch={architecture}", f"-L{library.folder}"]
    command += [str(ROOT / "bench/heap_bench.cu"), *library.flags, "-o", str(library.program)]
    return subprocess.run(command).returncode == 0


@contextlib.contextmanager
def private_mps() -> Iterator[dict[str, str]]:
    """Yields the environment of its clients."""
    with tempfile.TemporaryDirectory(prefix="warpway-mps-", ignore_cleanup_errors=True) as folder:
        settings = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        environment = ENVIRONMENT | os.environ | settings
        control = "nvidia-cuda-mps-control"
        subprocess.run([control, "-d"], env=environment, check=True, timeout=20)
        try:
            yield environment
        finally:
            subprocess.run([control], input=b"quit -t 3\n", env=environment, timeout=20)


def run_job(command: list[str], environment: dict[str, str], timeout: float) -> dict[str, Any]:
    """Keeps the rows that came before a failure."""
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as output:
        job = subprocess.Popen(command, env=environment, stdout=output, start_new_session=True)
        try:
            error = f"exit status {job.returncode}" if job.wait(timeout) else ""
        except subprocess.TimeoutExpired:
            error = f"still running after {timeout:g} s"
        finally:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGTERM)
                job.wait()
        output.seek(0)
        lines = output.read().splitlines()
    result: dict[str, Any] = {"rows": [], "error": error, "seconds": time.monotonic() - started}
    for line in lines:
        if line.startswith('{"case"'):
            result["rows"].append(json.loads(line))
        elif line.startswith('{"library"'):
            result["gpu"] = json.loads(line)["gpu"]
        else:
            log(line)
    return result


def run_library(library: Library, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Each library has its own MPS server, which another's crash cannot have spoiled."""
    cases = options.case or CASES
    jobs: list[tuple[dict[str, str], list[str]]] = [({}, cases)]
    if library.name != WARPWAY and "all-reduce" in cases and not options.untuned:
        jobs.append((TUNED, ["all-reduce"]))
    with private_mps() as environment:
        search = [str(library.folder.resolve()), *environment.get("LD_LIBRARY_PATH", "").split(":")]
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, search))
        for settings, job_cases in jobs:
            for pes in options.pes or [2, 4]:
                command = [str(library.program), "--fork", str(pes)]
                if options.mpirun:
                    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(pes)]
                    command += ["--bind-to", "none", str(library.program)]
                result = run_job(command + job_cases, environment | settings, options.timeout)
                outcome = result["error"] or f"{result['seconds']:.1f} s"
                log(f"{library.name}{', tuned' if settings else ''}, {pes} PEs: {outcome}")
                yield {"library": library.name, "pes": pes, "settings": settings} | result
                if result["error"]:
                    return


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=CAVEAT)
    add = parser.add_argument
    add("--programs", type=Path, required=True, help="the folder for heap-bench-LIBRARY")
    add("--warpway", type=Path, help="the folder with libwarpway.so (default: --programs)")
    add("--nvshmem", type=Path, action="append", help="an installation (default: PyTorch's)")
    add("--prebuilt", action="store_true", help="take the programs as they are")
    add("--build-only", action="store_true", help="build them, and run nothing")
    add("--arch", default="native", help="nvcc's -arch (%(default)s)")
    add("--library", action="append", help="warpway, nvshmem or nvshmem-VERSION (default: all)")
    add("--case", action="append", choices=CASES, help="default: all")
    add("--pes", action="append", type=int, help="how many processes (default: 2 and 4)")
    add("--untuned", action="store_true", help="leave out NVSHMEM's second all-reduce settings")
    add("--mpirun", action="store_true", help="start the PEs with mpirun; by default they fork")
    add("--timeout", type=float, default=30, help="seconds for one job (%(default)s)")
    add("--output", type=Path, help="where to write every measurement as JSON")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    chosen = chosen_libraries(options)
    if not chosen:
        sys.exit("--library matches nothing; give warpway, or the name of an NVSHMEM of --nvshmem")
    libraries = [library for library in chosen if options.prebuilt or build(library, options.arch)]
    failed = {library.name for library in chosen if library not in libraries}
    if options.build_only:
        return 1 if failed else 0
    runs: list[dict[str, Any]] = []
    for library in libraries:
        try:
            runs.extend(run_library(library, options))
        except (OSError, subprocess.SubprocessError) as error:
            log(f"{library.name} cannot run: {error}")
            failed.add(library.name)
        if options.output:
            verified = bool(runs) and not failed and not any(run["error"] for run in runs)
            results = {"caveat": CAVEAT, "verified": verified, "targets": targets(runs)}
            options.output.write_text(json.dumps(results | {"runs": runs}, indent=1) + "\n")
    print_results(runs)
    failed |= {run["library"] for run in runs if run["error"]}
    if failed:
        print(f"Failed, wholly or in part: {', '.join(sorted(failed))}")
    return 1 if WARPWAY in failed or not runs else 0


if __name__ == "__main__":
    sys.exit(main())
