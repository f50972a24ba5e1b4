"""Loads one tensor-parallel rank's share of a Llama-like model, with its linear layers in FP8."""

import sys

import warpway

if len(sys.argv) != 4:
    sys.exit("Usage: transform.py MODEL RANK COUNT")
rank, count = int(sys.argv[2]), int(sys.argv[3])
rows, columns = warpway.Shard(0, rank, count), warpway.Shard(1, rank, count)

tensors = warpway.load(
    sys.argv[1],
    dtype="bfloat16",
    quantize="fp8",
    slices={"*.o_proj.weight": columns, "*.down_proj.weight": columns, "*_proj.*": rows},
)
for name, tensor in tensors.items():
    print(name, tensor.dtype, list(tensor.shape))
print(warpway.last_report())
