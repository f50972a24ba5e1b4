"""Random batches in a KV store, and attention over them in float64."""

import math

import pytest
import torch
import warpway

PAGE_TOKENS = 16


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, PyTorch's threads spend far longer waiting for each other than working."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(count)


def tiers_of(device):
    return ["host", "file"] if device == "cpu" else ["gpu", "host", "file"]


def open_store(device, folder, heads=2, head_size=64, dtype=torch.bfloat16, pages=32, **options):
    """With room for that many pages in each tier."""
    budget = pages * warpway.KVStore.size_of_page(heads, head_size, dtype)
    budgets = {f"{tier}_budget": budget for tier in tiers_of(device)}
    return warpway.KVStore(
        heads, head_size, dtype, **budgets, file=folder, device=device, **options
    )


def through_fp8(vectors):
    """What FP8 pages hold of them."""
    scales = vectors.float().abs().amax(-1, keepdim=True) / 448
    return (vectors.float() / scales).to(torch.float8_e4m3fn).double() * scales.double()


def reference(queries, keys, values, seen, scale=None):
    """`seen` is [sequences, 1 or KV heads, tokens]. Gives the output and the log-sum-exp."""
    queries, keys, values = (tensor.cpu().double() for tensor in (queries, keys, values))
    grouped = queries.unflatten(1, (keys.shape[2], -1))
    scores = torch.einsum("bhgd,bthd->bhgt", grouped, keys) * (scale or keys.shape[3] ** -0.5)
    scores = scores.masked_fill(~seen[:, :, None], -math.inf)
    output = torch.einsum("bhgt,bthd->bhgd", scores.softmax(-1).nan_to_num(), values)
    return output.flatten(1, 2), scores.logsumexp(-1).flatten(1, 2)


def assert_near(actual, expected):
    # On a GPU, the weights are rounded to the queries' dtype too.
    torch.testing.assert_close(
        actual.cpu().double(), expected.cpu().double(), atol=0.012, rtol=0.01
    )


class Batch:
    """Sequences whose pages take the tiers in turn. `keys` and `values` stay on the host."""

    def __init__(self, store, lengths=(1, 70, 32), group=3, dtype=None, tiers=None, seed=0):
        device, dtype = store.device, dtype or store.dtype
        tiers = tiers or tiers_of(device)
        generator = torch.Generator().manual_seed(seed)
        count, longest = len(lengths), max(lengths)
        self.keys, self.values = torch.randn(
            2, count, longest, store.heads, store.head_size, generator=generator
        ).to(dtype)
        queries = torch.randn(count, group * store.heads, store.head_size, generator=generator)
        self.queries = queries.to(dtype).to(device)
        self.width = -(-longest // PAGE_TOKENS)
        self.rows = [
            [store.alloc(1, tiers[(row + n) % len(tiers)])[0] for n in range(-(-length // 16))]
            for row, length in enumerate(lengths)
        ]
        padded = [row + [-1] * (self.width - len(row)) for row in self.rows]
        self.table = torch.tensor(padded, dtype=torch.int32, device=device)
        self.lengths = torch.tensor(lengths, dtype=torch.int32, device=device)
        self.seen = (torch.arange(longest) < torch.tensor(lengths)[:, None])[:, None]
        self.padded = [self._pad_on_the_left(t, lengths) for t in (self.keys, self.values)]
        store.append(*(tensor.to(device) for tensor in self.padded), self.table, self.lengths)
        if store.dtype == torch.float8_e4m3fn:
            self.keys, self.values = through_fp8(self.keys), through_fp8(self.values)

    @staticmethod
    def _pad_on_the_left(vectors, lengths):
        padded = torch.zeros_like(vectors)
        for row, length in enumerate(lengths):
            padded[row, -length:] = vectors[row, :length]
        return padded

    @property
    def arguments(self):
        return self.queries, self.table, self.lengths

    def expected(self, seen=True, scale=None):
        return reference(self.queries, self.keys, self.values, self.seen & seen, scale)

    def tokens_of(self, selection):
        """Which tokens those columns hold."""
        columns = selection.cpu().reshape(len(selection), -1, 1, selection.shape[-1])
        return (torch.arange(self.keys.shape[1])[:, None] // PAGE_TOKENS == columns).any(-1)
