"""Inverts every byte of a file. Reads, kernels and writes all overlap."""

import sys

import torch
import warpway

if len(sys.argv) != 3:
    sys.exit("Usage: pipeline.py FILE OUTPUT")
source, output = sys.argv[1:]
device = "cuda" if torch.cuda.is_available() else "cpu"

with warpway.Pipeline(source, chunk_size=1 << 20, device=device, output=output) as chunks:
    for chunk in chunks:
        chunk.data.bitwise_not_()
print(warpway.last_report())
