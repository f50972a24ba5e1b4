"""Shapes of decode attention, random caches of them, and the float64 reference."""

from __future__ import annotations

import functools
import math
from contextlib import ExitStack
from dataclasses import dataclass

import torch

DTYPES = {"BF16": torch.bfloat16, "F16": torch.float16, "FP8": torch.bfloat16}
# Calls take turns among copies of a cache that fill this much, twenty times an H100's L2.
ROTATION_BYTES = 1 << 30
MOST_COPIES = 64
TOLERANCES = {"BF16": 1e-2, "F16": 2e-3, "FP8": 6e-2}


@dataclass(frozen=True)
class Shape:
    batch: int
    tokens: int
    heads: int = 32
    kv_heads: int = 8
    head_size: int = 128
    dtype: str = "BF16"
    unequal: bool = False

    def __str__(self) -> str:
        tokens = f"{self.tokens >> 10}k" if self.tokens % 1024 == 0 else self.tokens
        geometry = f"{self.heads}/{self.kv_heads}/{self.head_size}"
        return f"{self.batch}x{tokens} {geometry} {self.dtype}{' unequal' if self.unequal else ''}"

    @property
    def lengths(self) -> list[int]:
        """Unequal ones fall from `tokens` towards nothing, as a square does."""
        if not self.unequal:
            return [self.tokens] * self.batch
        shares = ((1 - row / self.batch) ** 2 for row in range(self.batch))
        return [max(1, int(self.tokens * share) - row) for row, share in enumerate(shares)]

    @property
    def size(self) -> int:
        """Bytes that attention must read."""
        vector = self.head_size + 4 if self.dtype == "FP8" else self.head_size * 2
        return sum(self.lengths) * self.kv_heads * 2 * vector

    @property
    def elements(self) -> int:
        """Of the keys, with every sequence padded to the longest."""
        return self.batch * self.tokens * self.kv_heads * self.head_size

    def copies(self, device: str) -> int:
        return 2 if device == "cpu" else min(MOST_COPIES, math.ceil(ROTATION_BYTES / self.size))


def parse_shape(text: str) -> Shape:
    """Reads what a shape prints, such as `8x32k`, or `8x32k 64/8/128 F16 unequal`."""
    extent, *words = text.replace(",", " ").split()
    batch, tokens = extent.split("x")
    count = int(tokens.removesuffix("k")) << (10 if tokens.endswith("k") else 0)
    geometry, dtype = "32/8/128", "BF16"
    for word in words:
        if "/" in word:
            geometry = word
        elif word in DTYPES:
            dtype = word
        elif word != "unequal":
            raise ValueError(word)
    heads, kv_heads, head_size = map(int, geometry.split("/"))
    if min(int(batch), count, heads, kv_heads, head_size) < 1 or count % 128 or heads % kv_heads:
        raise ValueError(text)
    return Shape(int(batch), count, heads, kv_heads, head_size, dtype, "unequal" in words)


K = 1024
OTHER_GEOMETRIES = [(64, 8, 128), (32, 32, 128), (8, 1, 128), (32, 8, 64), (16, 8, 256)]
SHAPES = [
    *(Shape(batch, tokens * K) for batch in (1, 4, 16, 64) for tokens in (8, 32, 128)),
    # Neither divides evenly among an H100's 132 multiprocessors.
    Shape(3, 20 * K),
    Shape(17, 12 * K),
    Shape(16, 64 * K, unequal=True),
    *(Shape(1, 32 * K, *geometry) for geometry in OTHER_GEOMETRIES),
    *(Shape(32, 16 * K, *geometry) for geometry in OTHER_GEOMETRIES),
    Shape(8, 32 * K, dtype="F16"),
    Shape(1, 32 * K, dtype="FP8"),
    Shape(16, 32 * K, dtype="FP8"),
]


def reference(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """For one sequence: queries [heads, size], keys and values [KV heads, tokens, size]."""
    groups = torch.unflatten(queries.double(), 0, (len(keys), -1)) / math.sqrt(queries.shape[-1])
    outputs = [
        (group @ key.double().T).softmax(-1) @ value.double()
        for group, key, value in zip(groups, keys, values, strict=True)
    ]
    return torch.cat(outputs)


def error_of(output: torch.Tensor, expected: torch.Tensor) -> float:
    error = float((output.double() - expected).norm() / expected.norm())
    return error if math.isfinite(error) else math.inf


@dataclass(frozen=True)
class Layout:
    """Tokens or heads outermost, in whole sequences or in shuffled pages."""

    order: str = "HND"
    page_tokens: int = 0


class Case:
    """Random queries, keys and values. Each layout reads the same memory in its own way, and has
    its own reference, so that the largest cache is held once."""

    def __init__(self, shape: Shape, device: str) -> None:
        self.shape, self.device = shape, device
        self.copies = shape.copies(device)
        dtype = DTYPES[shape.dtype]
        self.queries = torch.randn(
            shape.batch, shape.heads, shape.head_size, dtype=dtype, device=device
        )
        self.memory = torch.randn(self.copies, 2, shape.elements, dtype=dtype, device=device)
        self.lengths = torch.tensor(shape.lengths, dtype=torch.int32, device=device)
        self.table = functools.cache(functools.partial(shuffled_table, shape, device))
        self.held = ExitStack()
        """What a contestant must give back after its turn."""
        self._expected: dict[tuple[Layout, int, int], torch.Tensor] = {}

    def cache(self, layout: Layout, copy: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Keys and values, with sequences or pages first, and then in the layout's order."""
        shape = self.shape
        inner = [layout.page_tokens or shape.tokens, shape.kv_heads]
        inner = inner if layout.order == "NHD" else inner[::-1]
        keys, values = self.memory[copy].view(2, -1, *inner, shape.head_size)
        return keys, values

    def _sequence(self, cache: torch.Tensor, layout: Layout, row: int) -> torch.Tensor:
        cache = cache.transpose(1, 2) if layout.order == "NHD" else cache
        if layout.page_tokens:
            tokens = cache[self.table(layout.page_tokens)[row].long()].transpose(0, 1).flatten(1, 2)
        else:
            tokens = cache[row]
        return tokens[:, : self.shape.lengths[row]]

    def expected(self, layout: Layout, copy: int, row: int) -> torch.Tensor:
        if (layout, copy, row) not in self._expected:
            keys, values = (self._sequence(part, layout, row) for part in self.cache(layout, copy))
            self._expected[layout, copy, row] = reference(self.queries[row], keys, values)
        return self._expected[layout, copy, row]

    def error(self, output: torch.Tensor, layout: Layout, copy: int) -> float:
        """The worst of the first, middle and last sequences. All others must be finite."""
        output = output.reshape(self.queries.shape)
        if not output.isfinite().all():
            return math.inf
        rows = {0, self.shape.batch // 2, self.shape.batch - 1}
        return max(error_of(output[row], self.expected(layout, copy, row)) for row in rows)


def shuffled_table(shape: Shape, device: str, page_tokens: int) -> torch.Tensor:
    count = shape.batch * shape.tokens // page_tokens
    return torch.randperm(count, dtype=torch.int32, device=device).view(shape.batch, -1)
