"""Turns heap.py's measurements into a table, and a verdict on each speed target."""

from __future__ import annotations

import statistics
from typing import Any

WARPWAY = "warpway"
CAVEAT = "All PEs share one GPU: these figures measure its memory, not NVLink. Set-up is not timed."
# From this release on heap_bench.cu gives NVSHMEM shared memory. Before it the target is higher.
NVSHMEM_WITH_TMA = (3, 8)

Row = dict[str, Any]
Best = dict[tuple[str, int], Row]


def cases_of(row: Row) -> list[str]:
    """NVSHMEM's rate grows with a block's threads, so one common block size is shown apart."""
    common = "block" in row["case"] and "x 512 threads" in row["shape"]
    return [row["case"], f"{row['case']} of 512"] if common else [row["case"]]


def best_rows(runs: list[Row], pes: int) -> dict[str, Best]:
    """Each library's fastest verified row, for each case and size."""
    libraries: dict[str, Best] = {}
    for run in runs:
        if run["pes"] == pes:
            best = libraries.setdefault(run["library"], {})
            for row in run["rows"]:
                for key in ((case, row["bytes"]) for case in cases_of(row)):
                    if row["verified"] and row["seconds"] <= best.get(key, row)["seconds"]:
                        best[key] = row
    return libraries


def times_of(best: Best, case: str) -> dict[int, float]:
    return {size: row["seconds"] for (name, size), row in best.items() if name == case}


def speedup(ours: dict[int, float], theirs: dict[int, float]) -> float | None:
    """The geometric mean over the sizes, or None unless both have them all."""
    if not ours or ours.keys() != theirs.keys():
        return None
    return statistics.geometric_mean(theirs[size] / ours[size] for size in ours)


def targets_for(pes: int, libraries: dict[str, Best]) -> list[Row]:
    ours = libraries.get(WARPWAY, {})
    verdicts = []

    def judge(case: str, rival: str, theirs: dict[int, float], least: float) -> None:
        ratio = speedup(times_of(ours, case), theirs)
        if ratio is not None:
            verdict = {"speedup": ratio, "least": least, "met": ratio >= least}
            verdicts.append({"pes": pes, "case": case, "against": rival} | verdict)

    for verb in ("put", "get"):
        judge(f"{verb}, whole GPU", "device copy", times_of(ours, "device copy"), 0.9)
    for rival, best in libraries.items():
        if rival != WARPWAY:
            version = tuple(int(part) for part in rival.partition("-")[2].split("."))
            for case in ("put, 1 block", "get, 1 block", "put, 8 blocks", "get, 8 blocks"):
                least = 1 if version >= NVSHMEM_WITH_TMA else 2.5
                for shaped in (case, f"{case} of 512"):
                    judge(shaped, rival, times_of(best, shaped), least)
            judge("signal round trip", rival, times_of(best, "signal round trip"), 1 / 1.1)
            judge("all-reduce", rival, times_of(best, "all-reduce"), 1.3)
    return verdicts


def pe_counts(runs: list[Row]) -> list[int]:
    return sorted({run["pes"] for run in runs})


def targets(runs: list[Row]) -> list[Row]:
    """A target with a measurement missing or unverified has no verdict."""
    return [row for pes in pe_counts(runs) for row in targets_for(pes, best_rows(runs, pes))]


def figure(row: Row | None) -> str:
    if row is None:
        return "-"
    if row["case"] in ("signal round trip", "all-reduce"):
        return f"{row['seconds'] * 1e6:.2f} us"
    return f"{row['bytes'] / row['seconds'] / 1e9:.1f} GB/s"


def print_table(libraries: dict[str, Best]) -> None:
    print(f"  {'':24}" + "".join(f"{name:>15}" for name in libraries) + "  Warpway's best")
    for key in dict.fromkeys(key for best in libraries.values() for key in best):
        case, size = key
        label = f"{case}, {size >> 10} KiB" if case == "all-reduce" else case
        figures = "".join(f"{figure(best.get(key)):>15}" for best in libraries.values())
        shape = libraries.get(WARPWAY, {}).get(key, {}).get("shape", "")
        print(f"  {label:24}{figures}  {shape}".rstrip())


def print_results(runs: list[Row]) -> None:
    gpu = next((run["gpu"] for run in runs if "gpu" in run), "no GPU")
    for pes in pe_counts(runs):
        print(f"\n{pes} processes under MPS, {gpu}")
        libraries = best_rows(runs, pes)
        print_table(libraries)
        for row in targets_for(pes, libraries):
            print(
                f"  {'met   ' if row['met'] else 'MISSED'} {row['case']}: {row['speedup']:.2f}x the"
                f" speed of {row['against']}; the target is {row['least']:.2f}x"
            )
    for run in runs:
        for row in run["rows"]:
            if not row["verified"]:
                print(f"WRONG BYTES from {run['library']}, {run['pes']} PEs: {row}")
    print(f"\n{CAVEAT}")
