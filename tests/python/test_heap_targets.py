import importlib.util
from pathlib import Path

import pytest

spec = importlib.util.spec_from_file_location(
    "heap_targets", Path(__file__).parents[2] / "bench" / "heap_targets.py"
)
heap_targets = importlib.util.module_from_spec(spec)
spec.loader.exec_module(heap_targets)


def run(library, *rows):
    keys = ("case", "bytes", "seconds", "verified", "shape")
    rows = [dict(zip(keys, (*row, ""), strict=False)) for row in rows]
    return {"library": library, "pes": 2, "rows": rows}


def verdicts(*runs):
    return {(t["case"], t["against"]): (t["speedup"], t["met"]) for t in heap_targets.targets(runs)}


def test_the_best_verified_row_counts_and_the_bar_depends_on_the_release():
    put = "put, 1 block"
    assert verdicts(
        run("warpway", (put, 8, 3, True), (put, 8, 2, True), (put, 8, 1, False)),
        run("nvshmem-3.4.5", (put, 8, 4, True)),
        run("nvshmem-3.10.0", (put, 8, 4, True)),
    ) == {
        (put, "nvshmem-3.4.5"): (pytest.approx(2), False),
        (put, "nvshmem-3.10.0"): (pytest.approx(2), True),
    }


def test_blocks_of_512_threads_are_judged_beside_the_best():
    put, common, large = "put, 1 block", "1 x 512 threads", "1 x 1024 threads"
    assert verdicts(
        run("warpway", (put, 8, 1, True, common)),
        run("nvshmem-3.4.5", (put, 8, 4, True, common), (put, 8, 2, True, large)),
    ) == {
        (put, "nvshmem-3.4.5"): (pytest.approx(2), False),
        (f"{put} of 512", "nvshmem-3.4.5"): (pytest.approx(4), True),
    }


def test_all_reduce_takes_each_size_from_the_better_run_and_needs_them_all():
    case = "all-reduce"
    assert verdicts(
        run("warpway", (case, 1, 1, True), (case, 2, 1, True)),
        run("nvshmem-3.4.5", (case, 1, 1, True), (case, 2, 9, True)),
        run("nvshmem-3.4.5", (case, 1, 5, True), (case, 2, 4, True)),
        run("nvshmem-3.9.1", (case, 1, 5, True)),
    ) == {(case, "nvshmem-3.4.5"): (pytest.approx(2), True)}
