"""Writes GGUF files byte by byte, so that tests can write what the gguf package would not."""

import struct

U8, U16, U32, I32, BOOL, STRING, ARRAY, U64 = 0, 2, 4, 5, 7, 8, 9, 10
GGML_F32, GGML_Q4_K, GGML_I8 = 0, 12, 24


def string(text):
    encoded = text.encode() if isinstance(text, str) else text
    return struct.pack("<Q", len(encoded)) + encoded


def array(item_type, count, items=b""):
    return struct.pack("<IQ", item_type, count) + items


def pair(key, value_type, value):
    return string(key) + struct.pack("<I", value_type) + value


def u32(key, value):
    return pair(key, U32, struct.pack("<I", value))


def nested(depth):
    return pair("k", ARRAY, array(ARRAY, 1) * (depth - 1) + array(U8, 1, b"\7"))


def tensor(name="w", sizes=(4,), ggml_type=GGML_I8, offset=0):
    """`sizes` are in ggml's order, innermost first."""
    return string(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, ggml_type, offset)


def start(tensor_count, pair_count, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensor_count, pair_count)


def gguf_file(pairs=(), tensors=(), data=b"", alignment=32):
    header = start(len(tensors), len(pairs)) + b"".join([*pairs, *tensors])
    return header + bytes(-len(header) % alignment) + data if tensors else header


def part(number, count, tensor_count=None):
    """Holds one tensor. `number` counts from 1, as in a name."""
    pairs = [
        pair("split.no", U16, struct.pack("<H", number - 1)),
        pair("split.count", U16, struct.pack("<H", count)),
        pair("split.tensors.count", I32, struct.pack("<i", tensor_count or count)),
    ]
    return gguf_file(pairs, [tensor(f"t{number}")], bytes([number] * 4))


def part_name(number, count, stem="m"):
    return f"{stem}-{number:05}-of-{count:05}.gguf"
