"""Measures the ceilings, Warpway and its peers in one run. docs/benchmarks.md gives the method."""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import platform
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from loaders import PACKAGES, SETTINGS, Setting
from measure import Measurement, measure, warm

SCENARIOS = {
    "cached": "in the page cache of a disk file system",
    "tmpfs": "on tmpfs",
    "cold": "cold, from the disk",
    "small": "small tensors, cached",
}


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def version_of(loader: str) -> str:
    try:
        return importlib.metadata.version(PACKAGES[loader][0])
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def bench_from_c(programs: Path, model: Path, scenario: str) -> dict[str, Any]:
    """The ceilings, and Warpway without Python."""
    command = [str(programs / "warpway"), "bench", "load", str(model), "--json", "--device", "cuda"]
    command += ["--via", "auto"]
    command += ["--cache", "cold"] if scenario == "cold" else ["--cache", "cached", "--repeat", "7"]
    result: dict[str, Any] = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    if "error" in result:
        sys.exit(1)
    return result


def summarise(setting: Setting, measured: Measurement, expected: str | None) -> dict[str, Any]:
    row: dict[str, Any] = {"loader": setting.loader, "setting": setting.label}
    if measured.error:
        return row | {"error": measured.error}
    return row | {
        "first_seconds": measured.seconds[0],
        "repeat_seconds": statistics.median(measured.seconds[1:]),
        "seconds": measured.seconds,
        "verified": set(measured.fingerprints) == {expected},
    }


def run_scenario(scenario: str, model: Path, options: argparse.Namespace) -> dict[str, Any]:
    log(f"== {SCENARIOS[scenario]}")
    files = sorted(str(file) for file in model.glob("*.safetensors"))
    from_c = bench_from_c(options.programs, model, scenario)
    measured = []
    for setting in SETTINGS:
        # safetensors always runs: its tensors are what the others are checked against.
        wanted = not options.loader or setting.loader in options.loader or setting.label == "mmap"
        if wanted and scenario in setting.scenarios.split():
            log(f"{setting.loader}, {setting.label}")
            if scenario != "cold":
                warm(files)
            measured.append((setting, measure(setting, files, scenario == "cold")))
    references = [m.fingerprints for s, m in measured if s.loader == "safetensors" and not m.error]
    expected = references[0][0] if references else None
    rows = [summarise(setting, result, expected) for setting, result in measured]
    return {"from_c": from_c, "from_python": rows}


def print_scenario(scenario: str, result: dict[str, Any]) -> None:
    from_c = result["from_c"]
    size = from_c["bytes"] / 1e9
    print(f"\n{from_c['tensor_count']} tensors, {size:.2f} GB, {SCENARIOS[scenario]}")
    for name, rate in from_c["ceilings"].items():
        print(f"  ceiling, {name.split('_')[0]}: {rate / 1e9:.2f} GB/s")
    for row in from_c["results"]:
        rate = row.get("bytes_per_second")
        outcome = row.get("unavailable") or f"{rate / 1e9:.2f} GB/s over {', '.join(row['paths'])}"
        print(f"  Warpway from C, {row['via']}: {outcome}")
    print(f"  {'first s':>8} {'GB/s':>6} {'repeat s':>9} {'GB/s':>6}")
    for row in result["from_python"]:
        name = f"{row['loader']} ({row['setting']})"
        if "error" in row:
            print(f"  {name} cannot run: {row['error']}")
            continue
        first, repeat = row["first_seconds"], row["repeat_seconds"]
        times = f"{first:8.3f} {size / first:6.2f} {repeat:9.3f} {size / repeat:6.2f}"
        print(f"  {times}  {name}{'' if row['verified'] else '  NOT VERIFIED'}", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--programs", type=Path, required=True, help="holds warpway, generate-model"
    )
    parser.add_argument("--size", default="7GB", help="least size of the model (%(default)s)")
    parser.add_argument("--small-tensors", default="100000", help="how many (%(default)s)")
    parser.add_argument("--disk", default="/var/tmp", help="a folder on a disk (%(default)s)")
    parser.add_argument("--tmpfs", default="/dev/shm", help="a folder on tmpfs (%(default)s)")
    parser.add_argument("--scenario", action="append", choices=SCENARIOS, help="default: all")
    parser.add_argument("--loader", action="append", choices=PACKAGES, help="default: all")
    parser.add_argument("--output", type=Path, help="where to write the results as JSON")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    scenarios: dict[str, Any] = {}
    versions = {loader: version_of(loader) for loader in PACKAGES}
    results = {
        "linux": platform.release().split("-")[0],
        "versions": versions,
        "scenarios": scenarios,
    }
    with (
        tempfile.TemporaryDirectory(prefix="warpway-compare-", dir=options.disk) as disk,
        tempfile.TemporaryDirectory(prefix="warpway-compare-", dir=options.tmpfs) as tmpfs,
    ):
        for scenario in options.scenario or SCENARIOS:
            small = scenario == "small"
            model = Path(tmpfs if scenario == "tmpfs" else disk, "small" if small else "llama")
            shape = ["small-tensors", options.small_tensors] if small else ["size", options.size]
            if not model.exists():
                subprocess.run([options.programs / "generate-model", model, *shape], check=True)
            scenarios[scenario] = run_scenario(scenario, model, options)
            print_scenario(scenario, scenarios[scenario])
            if options.output:
                options.output.write_text(json.dumps(results, indent=1) + "\n")
    print("\n" + ", ".join(f"{loader} {version}" for loader, version in versions.items()))
    ours = [result["from_c"] for result in scenarios.values()]
    ours += [r for s in scenarios.values() for r in s["from_python"] if r["loader"] == "Warpway"]
    return 0 if all(result.get("verified") for result in ours) else 1


if __name__ == "__main__":
    sys.exit(main())
