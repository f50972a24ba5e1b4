"""Times contestants at decode attention, all in the same way, and outlives those that crash."""

from __future__ import annotations

import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from attention_cases import TOLERANCES, Case, Layout, Shape
from measure import describe, isolated

Row = dict[str, Any]
Attend = Callable[[int], torch.Tensor]
"""Attends to one of a case's copies."""

REPLAYS = 7
PAUSE_SECONDS = 0.03
# A graph holds about this much work, so that starting it does not count.
GRAPH_BYTES = 1 << 30


@dataclass(frozen=True)
class Contestant:
    who: str
    setting: str
    layout: Layout
    prepare: Callable[..., Attend]
    options: dict[str, Any] = field(default_factory=dict)


Task = tuple[Shape, Contestant]


def use_device(device: str) -> None:
    if device == "cpu":
        # At toy sizes, its threads would only wait for each other.
        torch.set_num_threads(1)
    else:
        torch.cuda.set_device(device)
        # The default stream cannot be captured.
        torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]


def wait_for(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize()


def wall_seconds(work: Callable[[], object], device: str, repeats: int = REPLAYS) -> float:
    """The median from the call to the end of its work, after one run to warm up."""
    samples = []
    for _ in range(repeats + 1):
        wait_for(device)
        start = time.perf_counter()
        work()
        wait_for(device)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[1:])


def _replay_seconds(graph: torch.cuda.CUDAGraph) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]  # type: ignore[no-untyped-call]
    # Straight after a heavy set-up, replays can be a tenth slower.
    torch.cuda.synchronize()
    time.sleep(PAUSE_SECONDS)
    # Reads that ask to be evicted first would leave what set-up wrote in the L2 for good.
    torch.zeros(256 << 20, dtype=torch.uint8, device="cuda").max()
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    times = (events[index].elapsed_time(events[index + 1]) for index in range(REPLAYS))
    return float(statistics.median(times)) / 1e3


def graph_seconds(
    call: Callable[[int], torch.Tensor], calls: int, device: str
) -> tuple[float, torch.Tensor]:
    """Times call(0) to call(calls - 1) as one graph. Gives the median for a call, and what the
    last one returned, which is spoilt first so that only a replay can have made it right."""
    output = call(0)
    wait_for(device)
    if device == "cpu":
        outputs: list[torch.Tensor] = []
        seconds = wall_seconds(lambda: outputs.extend(map(call, range(calls))), device, 1)
        return seconds / calls, outputs[-1]
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for index in range(calls):
            output = call(index)
    finally:
        graph.capture_end()
    output.fill_(math.nan if output.is_floating_point() else -1)
    return _replay_seconds(graph) / calls, output.clone()


def time_contestant(case: Case, contestant: Contestant) -> Row:
    with case.held:
        attend = contestant.prepare(case, contestant.layout, **contestant.options)
        return time_attention(case, attend, contestant.layout)


def time_attention(case: Case, attend: Attend, layout: Layout) -> Row:
    rounds = 1 if case.device == "cpu" else GRAPH_BYTES // (case.shape.size * case.copies)
    calls = case.copies * max(1, min(rounds, 32 // case.copies))
    seconds, output = graph_seconds(lambda index: attend(index % case.copies), calls, case.device)
    return {"seconds": seconds} | judged(case.error(output, layout, case.copies - 1), case.shape)


def judged(error: float, shape: Shape) -> Row:
    # JSON has no infinity.
    return {"error": min(error, 1e9), "verified": error <= TOLERANCES[shape.dtype]}


def _run_tasks(tasks: Sequence[Task], device: str) -> Iterator[Row]:
    # PyTorch explains each back end that it declines.
    warnings.simplefilter("ignore")
    use_device(device)
    case = None
    for shape, contestant in tasks:
        if case is None or case.shape != shape:
            case = None
            torch.cuda.empty_cache()
            case = Case(shape, device)
        try:
            row = time_contestant(case, contestant)
        except Exception as error:
            # This raises if the failure has spoilt the CUDA context.
            wait_for(device)
            row = {"failure": describe(error)}
        yield row


def race(tasks: Sequence[Task], device: str, deadline: float) -> Iterator[Row]:
    """A row for each task. One that kills its process, or hangs, takes with it only that
    contestant's other settings at that shape."""
    left = list(tasks)
    while left:
        for result in isolated(partial(_run_tasks, tuple(left), device), deadline):
            if not left:
                return
            shape, contestant = left.pop(0)
            if isinstance(result, str):
                left = [task for task in left if (task[0], task[1].who) != (shape, contestant.who)]
            row = {"failure": result} if isinstance(result, str) else result
            yield {"shape": str(shape), "who": contestant.who, "setting": contestant.setting} | row


def fastest(rows: Sequence[Row]) -> Row | None:
    right = (row for row in rows if row.get("verified"))
    return min(right, key=lambda row: row["seconds"], default=None)


def grouped(rows: Sequence[Row], key: str) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups
