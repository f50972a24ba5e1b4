"""Streams and the allocator, which only a real GPU shows."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import warpway
from files import raws, write, write_sparse

pytestmark = pytest.mark.gpu
LONG_KERNEL_CYCLES = 400_000_000


@pytest.mark.parametrize("default_stream", [True, False])
def test_a_load_waits_for_the_current_stream(folder, gpu, default_stream):
    expected = write(folder / "m.safetensors", {"x": ("U8", [8 << 20])})
    warpway.load(folder, gpu)
    with torch.cuda.stream(torch.cuda.default_stream() if default_stream else torch.cuda.Stream()):
        # A freed block that a pending kernel will still write goes straight to the next tensor.
        scratch = torch.zeros(8 << 20, dtype=torch.uint8, device=gpu).fill_(1)
        address = scratch.data_ptr()
        torch.cuda._sleep(LONG_KERNEL_CYCLES)
        scratch.fill_(7)
        del scratch
        loaded = warpway.load(folder, gpu)
        assert loaded["x"].data_ptr() == address

        target = torch.zeros_like(loaded["x"])
        torch.cuda._sleep(LONG_KERNEL_CYCLES)
        target.fill_(7)
        warpway.load_into({"x": target}, folder)
    torch.cuda.synchronize()
    assert raws(loaded) == raws({"x": target}) == expected


def test_tensors_are_freed_one_by_one(folder, gpu):
    write(folder / "m.safetensors", {name: ("U8", [4 << 20]) for name in "abc"})
    before = torch.cuda.memory_allocated()
    loaded = warpway.load(folder)
    assert torch.cuda.memory_allocated() - before == 12 << 20
    del loaded["b"]
    assert torch.cuda.memory_allocated() - before == 8 << 20


def test_a_model_fits_with_256_mib_to_spare(folder, gpu):
    sizes = [112 << 20, 32 << 20, 8 << 20, 8 << 10] * 8
    write_sparse(folder / "m.safetensors", sizes)
    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info()
    ballast = torch.empty(free - sum(sizes) - (256 << 20), dtype=torch.uint8, device=gpu)
    loaded = warpway.load(folder, gpu)
    assert len(loaded) == len(sizes)
    with pytest.raises(MemoryError, match=r"need 1\.28 GB, but cuda:0 has \d+ MB available"):
        warpway.load(folder, gpu)
    del ballast, loaded
    torch.cuda.empty_cache()


def test_a_load_and_another_threads_graph_capture_leave_each_other_alone(folder, gpu):
    expected = write(folder / "m.safetensors", {"x": ("U8", [32 << 20])})
    target = {"x": torch.zeros(32 << 20, dtype=torch.uint8, device=gpu)}
    counter = torch.ones(1, device=gpu).add_(-1)
    warpway.load(folder, gpu)
    warpway.trim()
    graph = torch.cuda.CUDAGraph()
    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph):
        counter += 1
        pool.submit(warpway.load_into, target, folder).result()
    graph.replay()
    assert counter.item() == 1
    assert raws(target) == expected


@pytest.mark.parametrize("via", ["staged", "direct"])
def test_a_load_does_not_wait_for_other_streams(folder, gpu, via):
    tensors = {"large": ("U8", [64 << 20])} | {f"small{i}": ("U8", [99]) for i in range(9)}
    expected = write(folder / "m.safetensors", tensors)
    targets = {name: tensor.zero_() for name, tensor in warpway.load(folder, gpu).items()}
    other = torch.cuda.Stream()
    with torch.cuda.stream(other):
        torch.cuda._sleep(10 * LONG_KERNEL_CYCLES)
    warpway.load_into(targets, folder, via=via)
    assert not other.query()
    other.synchronize()
    assert raws(targets) == expected
