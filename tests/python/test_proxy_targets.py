import importlib.util
from pathlib import Path

import pytest

spec = importlib.util.spec_from_file_location(
    "proxy_targets", Path(__file__).parents[2] / "bench" / "proxy_targets.py"
)
proxy_targets = importlib.util.module_from_spec(spec)
spec.loader.exec_module(proxy_targets)


def verdicts(*rows):
    rows = [dict(zip(("case", "bytes", "seconds", "verified"), row, strict=True)) for row in rows]
    return {t["target"]: (t["value"], t["met"]) for t in proxy_targets.targets([{"rows": rows}])}


def test_the_queue_is_judged_by_verified_rows_of_at_most_four_threads():
    assert verdicts(
        ("queue, reserved by warp, 2 host threads", 32, 20e-9, True),
        ("queue, reserved by warp, 4 host threads", 32, 5e-9, False),
        ("queue, reserved by warp, 8 host threads", 32, 5e-9, True),
        ("queue, reserved by thread, 4 host threads", 32, 5e-9, True),
        ("queue round trip", 32, 3e-6, True),
    ) == {
        "descriptors": (pytest.approx(50), False),
        "one operation and its completion": (pytest.approx(3), True),
    }


def test_large_reads_have_no_verdict_without_the_host_rate():
    kernel = ("file get, 1 MiB, kernel", 1 << 20, 4, True)
    host = ("file get, 1 MiB, host", 1 << 20, 3, True)
    assert verdicts(kernel) == {}
    assert verdicts(kernel, host) == {"1 MiB reads": (pytest.approx(75), False)}


def test_ucx_perftest_sets_the_bar_where_it_ran():
    ours = [("ucx put, kernel, threads", 8, 1, True), ("ucx put, host, threads", 8, 1, True)]
    tool = ("ucx_perftest, processes", 32, 2, None)
    target = "large puts over ucx, threads"
    assert verdicts(*ours) == {target: (pytest.approx(100), True)}
    assert verdicts(*ours, tool) == {target: (pytest.approx(50), False)}
    crew = ("ucx_perftest, several threads", 32, 1, None)
    assert verdicts(*ours, tool, crew) == {
        target: (pytest.approx(50), False),
        f"{target}, thread for thread": (pytest.approx(25), False),
    }
