"""Turns packed.py's measurements into a table, and a verdict on each target."""

from __future__ import annotations

import statistics
from typing import Any

Row = dict[str, Any]

FORMS = ("plain", "packed")
CONVERSIONS = ("to F16", "to F32", "to FP8")
BY_PYTORCH = "then PyTorch"
CAVEAT = "Rates are GB/s of the model's tensor bytes, as medians. Loads {} set-up."


def rate_of(rows: list[Row], who: str, setting: str = "") -> float | None:
    """The median, or None unless every sample ran and was right."""
    for row in rows:
        if (row["who"], row["setting"]) == (who, setting) and row["verified"] and not row["error"]:
            return float(statistics.median(row["bytes_per_second"]))
    return None


def over(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def verdict(target: str, figure: float | None, bound: float, is_least: bool = True) -> Row:
    met = None if figure is None else figure >= bound if is_least else figure <= bound
    return {"target": target, "figure": figure, "bound": bound, "is_least": is_least, "met": met}


def load_targets(parts: dict[str, list[Row]]) -> list[Row]:
    found = []
    for part, least in (("cold", 1.35), ("cached", 1.25)):
        if rows := parts.get(part):
            speedup = over(rate_of(rows, "packed"), rate_of(rows, "plain"))
            found.append(verdict(f"packed over plain, {part}", speedup, least))
    if link := rate_of(parts.get("cached", []), "ceiling"):
        share = over(rate_of(parts["cached"], "packed"), link)
        found.append(verdict("packed over the link", share, 1))
    if rows := parts.get("transforms"):
        for form in FORMS:
            for conversion in CONVERSIONS:
                cost = over(rate_of(rows, form), rate_of(rows, form, conversion))
                found.append(verdict(f"time of a {form} load {conversion}", cost, 1.05, False))
    return found


def kernel_targets(bench: Row) -> list[Row]:
    """The codec's targets are for BF16; its other dtypes are only shown."""
    found = []
    for kernel in bench["kernels"]:
        name = kernel["name"]
        if name.startswith(("cast", "quantise")):
            found.append(verdict(f"{name}, share of a copy", kernel["share_of_copy"], 0.8))
        elif least := {"unpack BF16": 600, "pack BF16": 200}.get(name):
            found.append(verdict(f"{name}, GB/s", kernel["gb_per_second"], least))
    return found if bench["verified"] else [row | {"figure": None, "met": None} for row in found]


def targets(results: Row) -> list[Row]:
    """A target whose measurement failed or was wrong has no figure, and is not met."""
    found = load_targets(results["parts"])
    if "packed_bytes" in results:
        size = results["packed_bytes"] / results["bytes"]
        found.insert(0, verdict("packed size of this model", size, 0.7, False))
    return found + (kernel_targets(results["kernels"]) if "kernels" in results else [])


def all_verified(results: Row) -> bool:
    rows = [row for part in results["parts"].values() for row in part]
    good = [row["verified"] and not row["error"] for row in rows]
    good += [results[peer]["verified"] for peer in ("kernels", "nvcomp") if peer in results]
    return bool(good) and all(good) and not results["errors"]


def row_line(part: str, row: Row) -> str:
    name = f"{part:<11}{row['who']} {row['setting']}"
    if row["error"]:
        return f"{name:<38} FAILED: {row['error']}"
    rates = [rate / 1e9 for rate in row["bytes_per_second"]]
    spread = f"{min(rates):.2f} to {max(rates):.2f}" if len(rates) > 1 else ""
    note = row["note"] if row["verified"] else "WRONG BYTES"
    return f"{name:<38}{statistics.median(rates):8.2f}  {spread:<16}{note}".rstrip()


def kernel_lines(bench: Row) -> list[str]:
    lines = [f"{'kernel':<11}{'device copy':<27}{bench['copy']:8.0f}  read plus written"]
    for kernel in bench["kernels"]:
        size = f", size {kernel['ratio']:.3f}" if "ratio" in kernel else ""
        lines.append(
            f"{'kernel':<11}{kernel['name']:<27}{kernel['gb_per_second']:8.0f}"
            f"  {kernel['share_of_copy']:.0%} of the copy{size}"
        )
    return lines + ([] if bench["verified"] else ["kernel     WRONG BYTES"])


def best_of_nvcomp(rows: list[Row]) -> dict[str, Row]:
    """Speed counts only where the data shrinks about as much as it can."""
    good = [row for row in rows if row.get("verified")]
    if not good:
        return {}
    smallest = min(good, key=lambda row: row["ratio"])
    near = [row for row in good if row["ratio"] <= smallest["ratio"] + 0.03]
    return {
        "fastest decode": max(near, key=lambda row: row["decode_gb_per_second"]),
        "fastest encode": max(near, key=lambda row: row["encode_gb_per_second"]),
        "smallest": smallest,
    }


def nvcomp_lines(bench: Row) -> list[str]:
    return [
        f"{'nvCOMP':<11}{title}: decode {row['decode_gb_per_second']:.0f}, encode"
        f" {row['encode_gb_per_second']:.0f}, size {row['ratio']:.3f}; {row['codec']},"
        f" {row['chunk_bytes'] >> 10} KiB"
        for title, row in best_of_nvcomp(bench["rows"]).items()
    ] + ([] if bench["verified"] else ["nvCOMP     WRONG BYTES at some setting, or none ran"])


def target_line(row: Row) -> str:
    outcome = {True: "met", False: "MISSED", None: "NO FIGURE"}[row["met"]]
    figure = "-" if row["figure"] is None else f"{row['figure']:.3f}"
    bound = f"at {'least' if row['is_least'] else 'most'} {row['bound']:g}"
    return f"{outcome:<11}{row['target']:<40}{figure:>9}  {bound}"


def print_results(results: Row) -> None:
    size = f"{results['bytes'] / 1e9:.2f} GB, " if "bytes" in results else ""
    lines = [f"\n{results['device']}; {size}weights {results['weights']}"]
    lines += [row_line(part, row) for part, rows in results["parts"].items() for row in rows]
    lines += kernel_lines(results["kernels"]) if "kernels" in results else []
    lines += nvcomp_lines(results["nvcomp"]) if "nvcomp" in results else []
    lines += ["", *map(target_line, targets(results))]
    lines += [f"{'FAILED':<11}{part}: {error}" for part, error in results["errors"].items()]
    lines.append(CAVEAT.format("count" if results["counts_set_up"] else "leave out"))
    lines.append(f"Verified: {'yes, every byte' if all_verified(results) else 'NO'}")
    print(*lines, sep="\n", flush=True)
