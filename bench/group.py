"""Times a group load against the same processes each loading alone, and counts what they read."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

import torch
import warpway
from measure import evict, warm

from heap import private_mps

DEADLINE_SECONDS = 120
CACHED_REPEATS = 3
FILE_PATHS = ("cufile", "cufile-compat", "mapped", "direct", "staged")
# Tensor parallelism cuts these by columns, and every other matrix by rows.
BY_COLUMNS = ("o_proj", "down_proj")

Tensors = dict[str, torch.Tensor]
Row = dict[str, Any]


def llama(hidden: int, layers: int, device: str) -> Tensors:
    """The same on every PE. At a hidden size of 4096, the layers are Llama 3 8B's."""
    inner, keys = hidden * 7 // 2, hidden // 4
    layer = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    shapes = {f"model.layers.{n}.{name}": it for n in range(layers) for name, it in layer.items()}
    shapes["model.embed_tokens"] = (hidden * 125 // 16, hidden)
    generator = torch.Generator(device).manual_seed(1)
    return {
        f"{name}.weight": (torch.randn(shape, generator=generator, device=device) / 50).bfloat16()
        for name, shape in shapes.items()
    }


def kernel_counts() -> dict[str, int]:
    """What this process has asked of read calls, and what it has had from drives."""
    with contextlib.suppress(OSError):
        counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
        return {"by_read_calls": int(counts["rchar"]), "from_drives": int(counts["read_bytes"])}
    return {}


@dataclass
class Member:
    heap: warpway.Heap
    barrier: Barrier

    def time(self, work: Callable[[], Tensors], wanted: Tensors) -> Row:
        if self.heap.device != "cpu":
            torch.cuda.synchronize(self.heap.device)
        before = kernel_counts()
        self.barrier.wait(DEADLINE_SECONDS)
        start = time.monotonic()
        tensors = work()
        end = time.monotonic()
        # Checking would take the GPU from those that are still at work.
        self.barrier.wait(DEADLINE_SECONDS)
        counts = {name: count - before[name] for name, count in kernel_counts().items()}
        report = warpway.last_report() if tensors else None
        good = tensors.keys() == wanted.keys() and all(
            torch.equal(tensors[name], tensor) for name, tensor in wanted.items()
        )
        # A later load into the same memory must not pass on these bytes.
        for tensor in tensors.values():
            tensor.zero_()
        paths = report.paths if report else {}
        read = {"reported": sum(paths.get(path, 0) for path in FILE_PATHS)} | counts
        return {"start": start, "end": end, "read": read, "paths": paths, "verified": good}

    def time_load(self, file: Path, model: Tensors, case: dict[str, str]) -> Row:
        heap = self.heap
        cuts = {
            name: warpway.Shard(int(name.split(".")[-2] in BY_COLUMNS), heap.pe, heap.pe_count)
            for name, tensor in model.items()
            if case["layout"] == "sliced" and tensor.dim() == 2
        }
        wanted = model | {
            name: model[name].tensor_split(cut.count, cut.dim)[cut.rank]
            for name, cut in cuts.items()
        }
        if heap.pe == 0 and case["cache"] == "cold":
            evict([str(file)])
        group = heap if case["method"] == "group" else None
        return self.time(lambda: warpway.load(file, heap.device, slices=cuts, group=group), wanted)

    def time_transfer(self, model: Tensors) -> Row:
        def work() -> Tensors:
            if self.heap.pe == 0:
                warpway.send_weights(model, self.heap, 1)
            return warpway.receive_weights(self.heap, 0) if self.heap.pe == 1 else {}

        return self.time(work, model if self.heap.pe == 1 else {})


def run_pe(pe: int, meeting: warpway.Meeting, barrier: Barrier, options: Any, folder: Path) -> None:
    gpus = torch.cuda.device_count()
    device = options.device or (f"cuda:{pe % gpus}" if gpus else "cpu")
    with warpway.Heap(device=device, meeting=meeting, pe=pe) as heap:
        me = Member(heap, barrier)
        model = llama(options.hidden, options.layers, heap.device)
        if pe < 2:
            warpway.save(model, folder / ("plain", "packed")[pe], pack=pe == 1)
        barrier.wait(DEADLINE_SECONDS)
        rows = []
        for form, cache in itertools.product(("plain", "packed"), options.caches):
            if pe == 0 and cache == "cached":
                warm([str(folder / form)])
            for layout, method in itertools.product(("replicated", "sliced"), ("alone", "group")):
                case = {"format": form, "cache": cache, "layout": layout, "method": method}
                repeats = CACHED_REPEATS if cache == "cached" else 1
                rows.append(
                    (case, [me.time_load(folder / form, model, case) for _ in range(repeats)])
                )
        rows.append(({"method": "peer"}, [me.time_transfer(model) for _ in range(CACHED_REPEATS)]))
        about = {
            "device": heap.device
            if heap.device == "cpu"
            else torch.cuda.get_device_name(heap.device),
            "time_sliced": heap.is_time_sliced,
            "network": heap.network,
            "model_bytes": sum(tensor.nbytes for tensor in model.values()),
            "file_bytes": {form: (folder / form).stat().st_size for form in ("plain", "packed")},
        }
        (folder / f"{pe}.json").write_text(json.dumps({"about": about, "rows": rows}))


def total(counts: list[dict[str, int]]) -> dict[str, int]:
    return {name: sum(it.get(name, 0) for it in counts) for part in counts for name in part}


def summarise(case: Row, runs: list[tuple[Row, ...]], about: Row) -> Row:
    """The quickest run, from the first PE's start to the last one's end."""

    def seconds(run: tuple[Row, ...]) -> float:
        return float(max(pe["end"] for pe in run) - min(pe["start"] for pe in run))

    best = min(runs, key=seconds)
    read = total([pe["read"] for pe in best])
    stored = about["file_bytes"][case.get("format", "plain")]
    return case | {
        "seconds": seconds(best),
        "read_over_stored": {name: size / stored for name, size in read.items()},
        "paths": total([pe["paths"] for pe in best]),
        "verified": all(pe["verified"] for run in runs for pe in run),
    }


def run_job(options: argparse.Namespace, folder: Path) -> Row:
    processes = multiprocessing.get_context("fork")
    meeting, barrier = warpway.Meeting(options.pes), processes.Barrier(options.pes)
    children = [
        processes.Process(target=run_pe, args=(pe, meeting, barrier, options, folder), daemon=True)
        for pe in range(options.pes)
    ]
    for child in children:
        child.start()
    while any(child.is_alive() for child in children) and not any(it.exitcode for it in children):
        time.sleep(0.05)
    if any(child.exitcode for child in children):
        sys.exit("a PE failed")
    parts = [json.loads((folder / f"{pe}.json").read_text()) for pe in range(options.pes)]
    about = parts[0]["about"]
    results = [
        summarise(rows[0][0], list(zip(*(runs for _, runs in rows), strict=True)), about)
        for rows in zip(*(part["rows"] for part in parts), strict=True)
    ]
    verified = all(result["verified"] for result in results)
    counted = "opening the model, allocating and checking; not the heap's start"
    return {"pes": options.pes, **about, "timed": counted, "results": results, "verified": verified}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pes", type=int, default=4, choices=range(2, 9), help="processes")
    parser.add_argument("--device", help="cpu or cuda:N; the default is a GPU for each, in turn")
    parser.add_argument("--hidden", type=int, default=4096, help="the model's hidden size")
    parser.add_argument("--layers", type=int, default=2, help="each is 436 MB at 4096")
    parser.add_argument("--caches", nargs="+", choices=["cached", "cold"])
    parser.add_argument("--mps", action="store_true", help="start an MPS server for the job")
    parser.add_argument("--folder", default="/var/tmp", help="on the disk to be measured")
    options = parser.parse_args()
    options.caches = options.caches or ["cached", "cold"]
    with contextlib.ExitStack() as stack:
        if options.mps:
            os.environ.update(stack.enter_context(private_mps()))
        folder = stack.enter_context(tempfile.TemporaryDirectory("", "warpway-", options.folder))
        results = run_job(options, Path(folder))
    print(json.dumps(results, indent=1))
    sys.exit(0 if results["verified"] else 1)


if __name__ == "__main__":
    main()
