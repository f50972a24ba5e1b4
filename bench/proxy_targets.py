"""Turns proxy.py's measurements into a table, and a verdict on each speed target."""

from __future__ import annotations

from typing import Any

CAVEAT = (
    "The queue's figures are not a network's, and ucx runs over TCP on loopback. "
    "Set-up is not timed."
)
MOST_QUEUE_THREADS = 4

Row = dict[str, Any]


def rate(row: Row) -> float:
    return float(row["bytes"] / row["seconds"])


def best_rows(runs: list[Row]) -> dict[str, Row]:
    """The fastest row of each case, but for those with wrong bytes."""
    best: dict[str, Row] = {}
    for row in (row for run in runs for row in run["rows"]):
        if row["verified"] is not False and rate(row) >= rate(best.get(row["case"], row)):
            best[row["case"]] = row
    return best


def targets(runs: list[Row]) -> list[Row]:
    """A target with a measurement missing or unverified has no verdict."""
    best = best_rows(runs)
    verdicts = []

    def fastest(*cases: str) -> Row | None:
        return max((best[case] for case in cases if case in best), key=rate, default=None)

    def judge(target: str, value: float, unit: str, bar: float, most: bool = False) -> None:
        met = value <= bar if most else value >= bar
        verdict = {"target": target, "value": value, "unit": unit, "met": met}
        verdicts.append(verdict | {"most" if most else "least": bar})

    counts = range(1, MOST_QUEUE_THREADS + 1)
    if row := fastest(*(f"queue, reserved by warp, {count} host threads" for count in counts)):
        judge("descriptors", 1e-6 / row["seconds"], "M/s", 100)
    if row := fastest("queue round trip"):
        judge("one operation and its completion", row["seconds"] * 1e6, "us", 4, most=True)
    if row := fastest("file get, 4 KiB, kernel"):
        judge("random 4 KiB reads", 1e-6 / row["seconds"], "M/s", 2)
    if (row := fastest("file get, 1 MiB, kernel")) and (host := fastest("file get, 1 MiB, host")):
        judge("1 MiB reads", 100 * rate(row) / rate(host), "% of the host's staged rate", 80)
    tool = fastest("ucx_perftest, processes", "ucx_perftest, one thread")
    for way in ("processes", "threads"):
        rival = tool or fastest(f"ucx put, host, {way}")
        if rival and (row := fastest(f"ucx put, kernel, {way}")):
            unit = "% of ucx_perftest" if tool else "% of the host-issued rate"
            judge(f"large puts over ucx, {way}", 100 * rate(row) / rate(rival), unit, 90)
            if crew := fastest("ucx_perftest, several threads"):
                share = 100 * rate(row) / rate(crew)
                judge(f"large puts over ucx, {way}, thread for thread", share, unit, 90)
    return verdicts


def figure(row: Row) -> str:
    if "round trip" in row["case"]:
        return f"{row['seconds'] * 1e6:.2f} us"
    if row["bytes"] <= 4096:
        return f"{1e-6 / row['seconds']:.2f} M/s"
    return f"{rate(row) / 1e9:.2f} GB/s"


def print_results(runs: list[Row], every_row: bool) -> None:
    for run in runs:
        print(f"\n{run['job']}" + (f": {run['gpu']}" if "gpu" in run else ""))
        for row in run["rows"] if every_row else best_rows([run]).values():
            print(f"  {row['case']:44}{figure(row):>13}  {row['shape']}".rstrip())
        for row in run["rows"]:
            if row["verified"] is False:
                print(f"  WRONG BYTES: {row['case']}, {row['shape']}")
        if run["error"]:
            print(f"  FAILED: {run['error']}")
    print()
    for row in targets(runs):
        bar = f"at most {row['most']}" if "most" in row else f"at least {row['least']}"
        verdict = "met   " if row["met"] else "MISSED"
        print(f"{verdict} {row['target']}: {row['value']:.2f} {row['unit']}; the target is {bar}")
    print(f"\n{CAVEAT}")
