"""Through the command, so that these also run under the sanitizers."""

import io
import json
import pickle
import resource
import struct
import subprocess

import pytest
import torch
import warpway
from files import frame, write, write_index


def entry(dtype="U8", shape=(4,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def one(**fields):
    return frame({"w": entry(**fields)}, b"1234")


def torch_file():
    saved = io.BytesIO()
    torch.save({"w": torch.zeros(3)}, saved)
    return saved.getvalue()


PLAIN = json.dumps(entry())
CASES = {
    "overlap": (
        frame({"v": entry(), "w": entry(offsets=(2, 6))}, b"123456"),
        'tensor "w" overlaps tensor "v"',
    ),
    "hole": (
        frame({"v": entry(), "w": entry(offsets=(5, 9))}, b"123456789"),
        'tensor "w" follows a hole of 1 B',
    ),
    "hole first": (frame({"w": entry(offsets=(2, 6))}, b"123456"), '"w" follows a hole of 2 B'),
    "trailing bytes": (one() + b"56", 'tensor "w" is followed by 2 B'),
    "only bytes": (frame({}, b"1"), "has no tensors, but 1 B"),
    "shape overflow": (one(shape=[1 << 40, 1 << 40]), '"w" has a shape whose size overflows'),
    "hidden overflow": (one(shape=[0, 1 << 62, 1 << 62]), '"w" has a shape whose size overflows'),
    "offset overflow": (one(offsets=[0, 1 << 64]), '"w" has a value in "data_offsets" that is not'),
    "negative": (one(shape=[-4]), '"w" has a value in "shape" that is not a whole number'),
    "fraction": (one(shape=[4.0]), '"w" has a value in "shape" that is not a whole number'),
    "nested shape": (one(shape=[[4]]), '"w" has a value in "shape"'),
    "shape not a list": (one(shape=4), '"w" has a "shape" that is not a list'),
    "backwards": (one(offsets=[4, 0]), '"w" needs two "data_offsets"'),
    "one offset": (one(offsets=[4]), '"w" needs two "data_offsets"'),
    "three offsets": (one(offsets=[0, 4, 8]), '"w" has more than two'),
    "wrong size": (one(dtype="F32"), '"w" has the wrong size: its shape and dtype need 16 bytes'),
    "half a byte": (one(dtype="F4", shape=[7]), '"w" has 28 bits'),
    "unknown dtype": (one(dtype="F128"), '"w" has the unknown dtype "F128"'),
    "rank": (one(shape=[1] * 65), '"w" has more than 64 dimensions'),
    "no dtype": (frame('{"w":{"shape":[],"data_offsets":[0,1]}}', b"1"), '"w" has no "dtype"'),
    "field twice": (frame('{"w":{"dtype":"U8","dtype":"I8"}}'), '"w" has "dtype" twice'),
    "not an entry": (frame({"w": 3}), '"w" is not described by a JSON object'),
    "duplicate": (frame(f'{{"w":{PLAIN},"\\u0077":{PLAIN}}}', b"1234"), '"w" appears twice'),
    "metadata value": (frame({"__metadata__": {"k": 1}}), 'value for "k" is not a string'),
    "metadata list": (frame({"__metadata__": []}), '"__metadata__" is not an object'),
    "array": (frame("[]"), "not a JSON object"),
    "no header": (frame("", b"x"), "JSON is not valid"),
    "unclosed": (frame('{"w":{'), "JSON is not valid"),
    "two documents": (frame("{}{}"), "JSON is not valid at byte"),
    "overlong UTF-8": (frame(b'{"\xc0\xaf":{}}'), "is not valid UTF-8"),
    "half a character": (frame({"a\ud800b": entry()}, b"1234"), "half a character"),
    "open string after": (frame('{} "abc'), "JSON is not valid"),
    "deep": (frame('{"w":{"x":' + "[" * 100000), "nests more than 64 deep"),
    "huge header": (struct.pack("<Q", 1 << 62) + b"{}", "the limit is 100 MB"),
    "cut in the header": (one()[:20], "before its header does; is the download complete?"),
    "cut in the data": (one()[:-1], 'ends 1 B before tensor "w" does; is the download complete?'),
    "cut in the length": (one()[:3], "is only 3 B long"),
    "length like a pickle": (frame(" " * 0x280)[:300], "before its header does"),
    "empty": (b"", "is empty"),
    "zeros": (bytes(5000), "nothing but zeros"),
    "LFS pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
    "HTML": (b"\n<!DOCTYPE html><html>404</html>", "HTML"),
    "JSON": (b'{"error": "Invalid username or password."}', "is JSON text"),
    "pickle": (pickle.dumps({"w": [1.0] * 9}), "Python pickle"),
    "old pickle": (pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2), "Python pickle"),
    "torch.save": (torch_file(), "torch.save"),
    "GGUF": (b"GGUF\3\0\0\0" + bytes(16), "GGUF"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_bad_file_is_named_with_its_cause(folder, command, case):
    contents, words = CASES[case]
    path = folder / "model.safetensors"
    path.write_bytes(contents)
    message = command.error("load", path, "--device", "cpu")
    assert message.startswith(f"{path}: ")
    assert words in message
    with pytest.raises(warpway.errors.FormatError) as raised:
        warpway.load(path, "cpu")
    assert str(raised.value) == message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"weight_map": {"x": "gone.safetensors"}}', "gone.safetensors: is missing, though"),
        ('{"weight_map": {"y": "a.safetensors"}}', 'a.safetensors: lacks tensor "y"'),
        ('{"weight_map": {"x": "../a.safetensors"}}', "not a file within the model's folder"),
        ('{"weight_map": {"x": "/etc/passwd"}}', "not a file within the model's folder"),
        ('{"weight_map": {"x": ["a.safetensors"]}}', '"x" is not mapped to a file name'),
        ('{"weight_map": {"x": "a.safetensors", "x": "a.safetensors"}}', 'lists tensor "x" twice'),
        ('{"weight_map": {"x": "a.safetensors", "x": "b.safetensors"}}', '"x" is in both'),
        ('{"weight_map": {}}', '"weight_map" lists no tensors'),
        ('{"weight_map": []}', '"weight_map" must be one JSON object'),
        ('{"architectures": []}', 'it has no "weight_map"'),
        ('{"weight_map": {"x": ', "JSON is not valid"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_a_bad_index(folder, command, text, words):
    for name in "ab":
        write(folder / f"{name}.safetensors", {"x": ("U8", [1])})
    write_index(folder, {}).write_text(text)
    assert words in command.error("inspect", folder)


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ([], "is an empty folder"),
        (["config.json", "pytorch_model.bin"], "look like pickles"),
        (["m-01-of-03.safetensors", "m-03-of-03.safetensors"], "but not m-02-of-03.safetensors"),
        (["m-2-of-2.safetensors"], "but not m-1-of-2.safetensors"),
        (["a.safetensors.index.json", "b.safetensors.index.json"], "has two shard indexes"),
    ],
)
def test_a_bad_folder(folder, command, names, words):
    for name in names:
        write(folder / name, {name: ("U8", [1])})
    assert words in command.error("inspect", folder)


@pytest.mark.parametrize("numbers", [range(1, 12), range(11), range(12)])
def test_a_complete_set_of_shards_needs_no_index(folder, command, numbers):
    for number in numbers:
        write(folder / f"m-{number}-of-11.safetensors", {f"t{number}": ("U8", [1])})
    tensors = command.json("inspect", folder)["tensors"]
    assert [tensor["name"] for tensor in tensors] == [f"t{number}" for number in numbers]


def test_a_name_in_two_files_needs_an_index(folder, command):
    for name in "ab":
        write(folder / f"{name}.safetensors", {"x": ("U8", [1])})
    both = f"{folder}/a.safetensors and {folder}/b.safetensors"
    assert f'"x" is in both {both}' in command.error("inspect", folder)


@pytest.mark.parametrize("start", [b"{x", b'{"w":{"shape":[' + b"1," * 100])
def test_a_bad_100_mb_header_is_refused_in_little_memory(folder, command, start):
    if b"AddressSanitizer" in command("--version", env={"ASAN_OPTIONS": "help=1"}).stderr:
        pytest.skip("the sanitizers need their address space")
    path = folder / "m.safetensors"
    with path.open("wb") as file:
        file.write(struct.pack("<Q", 100_000_000) + start)
        file.truncate(100_000_008)
    done = subprocess.run(
        [command.path, "inspect", path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (32 << 20, 32 << 20)),
        capture_output=True,
    )
    assert done.returncode == 1
    assert b"JSON is not valid" in done.stderr or b"64 dimensions" in done.stderr
