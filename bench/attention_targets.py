"""Turns attention.py's measurements into tables, and a verdict on each target."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from attention_cases import parse_shape
from attention_parts import CEILING, EACH, ORDERS, OURS
from attention_peers import BACK_ENDS, FLASHINFER, PEERS, trouble_lines
from attention_timing import Row, fastest, grouped
from packed_targets import over, target_line, verdict

LARGE_BYTES = 1 << 30
MIB = 1 << 20
Figure = float | None


def best(rows: list[Row], *who: str, setting: str | None = None) -> Row:
    """Empty unless one of them ran and was right."""
    chosen = [row for row in rows if row["who"] in who and setting in (None, row["setting"])]
    return fastest(chosen) or {}


def rate_of(row: Row) -> Figure:
    return over(row.get("bytes"), row.get("seconds"))


def ceiling(rows: list[Row], name: str) -> Figure:
    return rate_of(best(rows, CEILING, setting=name))


def by_shape(rows: list[Row]) -> dict[str, list[Row]]:
    """Ceilings have no shape."""
    return {name: group for name, group in grouped(rows, "shape").items() if name}


def least(figures: list[Figure]) -> Figure:
    """One missing figure leaves none, since it might have been the least."""
    return None if None in figures else min(filter(None, figures), default=None)


def show(figure: Figure, form: str, scale: float = 1) -> str:
    return f"{'-':>{len(format(0, form))}}" if figure is None else format(figure * scale, form)


def gpu_figures(rows: list[Row], order: str) -> Iterator[Row]:
    for name, tried in by_shape(rows).items():
        shape, ours, peer = parse_shape(name), best(tried, OURS, setting=order), best(tried, *PEERS)
        rate = over(shape.size, ours.get("seconds"))
        yield {
            "shape": shape,
            "seconds": ours.get("seconds"),
            "rate": rate,
            "of copy": over(rate, ceiling(rows, "device copy")),
            "of datasheet": over(rate, ceiling(rows, "datasheet")),
            "pytorch": best(tried, *BACK_ENDS).get("seconds"),
            "flashinfer": best(tried, *FLASHINFER).get("seconds"),
            "ratio": over(peer.get("seconds"), ours.get("seconds")),
            "peer": f"{peer.get('who', '')} {peer.get('setting', '')}",
        }


def order_targets(rows: list[Row], order: str) -> Iterator[Row]:
    judged = [row for row in gpu_figures(rows, order) if row["shape"].dtype != "FP8"]
    ratios = [row["ratio"] for row in judged]
    mean = least(ratios) and statistics.geometric_mean(ratios)
    yield verdict(f"{order}: over the fastest peer, geometric mean", mean, 1)
    yield verdict(f"{order}: over the fastest peer, worst shape", least(ratios), 0.8)
    large = [row for row in judged if row["shape"].size >= LARGE_BYTES]
    for share in ("of copy", "of datasheet") if large else ():
        worst = least([row[share] for row in large])
        yield verdict(f"{order}: worst large shape, share {share}", worst, 0.85)


def gpu_targets(rows: list[Row]) -> Iterator[Row]:
    for order in ORDERS:
        yield from order_targets(rows, order)


def gpu_lines(rows: list[Row]) -> Iterator[str]:
    yield f"{'on the GPU, in us':<29} in order  GB/s ratio shuffled  GB/s ratio  PyTorch FlashInf"
    for both in zip(*(gpu_figures(rows, order) for order in ORDERS), strict=True):
        ours = "".join(
            show(row["seconds"], "9.1f", 1e6)
            + show(row["rate"], "6.0f", 1e-9)
            + show(row["ratio"], "6.2f")
            for row in both
        )
        row = both[0]
        peers = "".join(show(row[who], "9.1f", 1e6) for who in ("pytorch", "flashinfer"))
        yield f"{row['shape']!s:<29}{ours}{peers}  {row['peer']}"


def link_share(rows: list[Row], row: Row, way: str = "to GPU") -> Figure:
    return over(rate_of(row), ceiling(rows, way))


def host_targets(rows: list[Row]) -> Iterator[Row]:
    ours = [best(tried, OURS) for tried in by_shape(rows).values()]
    yield verdict("host: worst share of the link", least([link_share(rows, r) for r in ours]), 0.85)
    besides = max(row["gpu_bytes"] for row in ours) / MIB if ours and all(ours) else None
    yield verdict("host: MiB of GPU memory besides", besides, 256, False)


def host_lines(rows: list[Row]) -> Iterator[str]:
    for row in grouped(rows, "who").get(OURS, []):
        yield (
            f"host    {row['shape']:<22}{row['seconds'] * 1e6:9.1f} us"
            f"{show(rate_of(row), '7.1f', 1e-9)} GB/s{show(link_share(rows, row), '5.0%')} of the"
            f" link, {row['gpu_bytes'] / MIB:.0f} MiB on the GPU"
        )


def sparse_gain(rows: list[Row], ours: Row) -> Figure:
    copy, peer = best(rows, CEILING, setting="copy back"), best(rows, *PEERS)
    return over(copy["seconds"] + peer["seconds"], ours.get("seconds")) if copy and peer else None


def sparse_targets(rows: list[Row]) -> Iterator[Row]:
    gain = sparse_gain(rows, best(rows, OURS, setting="per head"))
    yield verdict("sparse over copying back and attending", gain, 25)


def sparse_lines(rows: list[Row]) -> Iterator[str]:
    for row in grouped(rows, "who").get(OURS, []):
        yield (
            f"sparse  {row['setting']:<22}{row['seconds'] * 1e6:9.1f} us"
            f"{show(sparse_gain(rows, row), '7.1f')}x; score {row['score_seconds'] * 1e6:.0f} us,"
            f" top-k {row['top_k_seconds'] * 1e6:.0f} us, overhead {row['gpu_bytes'] >> 20} MiB"
        )
    for row in filter(None, (best(rows, CEILING), best(rows, *PEERS))):
        yield f"sparse  {row['who'] + ' ' + row['setting']:<22}{row['seconds'] * 1e6:9.1f} us"


def top_k_gain(tried: list[Row]) -> Figure:
    return over(best(tried, "torch.topk").get("seconds"), best(tried, OURS).get("seconds"))


def top_k_targets(rows: list[Row]) -> Iterator[Row]:
    one_row = [row for row in rows if row["shape"].startswith("1x")]
    yield verdict("top-k of one row over torch.topk", top_k_gain(one_row), 2)


def top_k_lines(rows: list[Row]) -> Iterator[str]:
    for name, tried in by_shape(rows).items():
        ours, theirs = (best(tried, who).get("seconds") for who in (OURS, "torch.topk"))
        yield (
            f"top-k   {name:<22}{show(ours, '9.1f', 1e6)} us{show(top_k_gain(tried), '7.1f')}x"
            f" torch.topk's {show(theirs, '.1f', 1e6)} us"
        )


def block_figures(rows: list[Row]) -> Iterator[tuple[str, Row, Figure, Figure]]:
    for name, tried in by_shape(rows).items():
        for way in ("to host", "to GPU"):
            ours, each = (best(tried, who, setting=way) for who in (OURS, EACH))
            yield f"{name} {way}", ours, link_share(rows, ours, way), link_share(rows, each, way)


def block_targets(rows: list[Row]) -> Iterator[Row]:
    shares = [share for _, _, share, _ in block_figures(rows)]
    yield verdict("blocks: worst share of the link", least(shares), 0.8)


def block_lines(rows: list[Row]) -> Iterator[str]:
    for name, ours, share, each in block_figures(rows):
        yield (
            f"blocks  {name:<22}{show(ours.get('seconds'), '9.1f', 1e6)} us"
            f"{show(rate_of(ours), '7.1f', 1e-9)} GB/s{show(share, '5.0%')} of the link;"
            f" {EACH} {show(each, '.0%')}"
        )


REPORTS = {
    "gpu": (gpu_targets, gpu_lines),
    "host": (host_targets, host_lines),
    "sparse": (sparse_targets, sparse_lines),
    "top-k": (top_k_targets, top_k_lines),
    "blocks": (block_targets, block_lines),
}


def targets(results: Row) -> list[Row]:
    """A part that did not finish, or a measurement that was wrong, gives no figure."""
    return [
        row | ({"figure": None, "met": None} if part in results["errors"] else {})
        for part, rows in results["parts"].items()
        for row in REPORTS[part][0](rows)
    ]


def all_verified(results: Row) -> bool:
    """A peer's setting that fails or is wrong is only left out."""
    rows = [row for part in results["parts"].values() for row in part if row["who"] not in PEERS]
    return bool(rows) and all(row.get("verified") for row in rows) and not results["errors"]


def print_results(results: Row) -> None:
    rows = [row for part in results["parts"].values() for row in part]
    lines = ["", *trouble_lines(rows)]
    for part, its_rows in results["parts"].items():
        lines += REPORTS[part][1](its_rows)
    rates = {
        name: ceiling(rows, name) for name in ("device copy", "datasheet", "to GPU", "to host")
    }
    ceilings = [f"{name} {rate / 1e9:.1f}" for name, rate in rates.items() if rate]
    device = next((row["device"] for row in rows if "device" in row), results["device"])
    lines.append(f"{device}, pages of {results['page_tokens']}; GB/s: {', '.join(ceilings)}")
    if not results["peers_timed_in_this_run"]:
        lines.append("The peers' times are from an earlier run.")
    lines += ["", *map(target_line, targets(results))]
    lines += [f"{'FAILED':<11}{part}: {error}" for part, error in results["errors"].items()]
    lines.append(f"Set-up is not counted. Verified: {'yes' if all_verified(results) else 'NO'}")
    print(*lines, sep="\n", flush=True)
