"""The drop-ins, and files from elsewhere, against the safetensors package."""

import errno
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import warpway
from files import assert_same, crc32c, raw, write

SAMPLES = Path(os.environ.get("WARPWAY_SAMPLES", Path(__file__).parents[3] / "shared" / "samples"))
INDICES = [
    slice(None),
    2,
    -1,
    slice(1, 4),
    slice(-3, None),
    slice(0, 5, 2),
    slice(3, 3),
    slice(2, 99),
    (slice(None), slice(1, 3)),
    (1, 2),
    (slice(1, 3), 0, slice(0, 2)),
    (..., slice(1, None)),
    (None, 1),
    (),
]


@pytest.mark.parametrize("metadata", [None, {}, {"format": "pt", "é": "\0"}])
@pytest.mark.parametrize("framework", ["pt", "np"])
def test_safe_open(folder, framework, metadata):
    path = folder / "m.safetensors"
    write(path, {"z": ("F32", [2, 3]), "a": ("I16", []), "é": ("U8", [0])}, metadata)
    with (
        warpway.safe_open(path, framework=framework) as ours,
        safetensors.safe_open(path, framework=framework) as theirs,
    ):
        assert ours.keys() == theirs.keys()
        assert ours.offset_keys() == theirs.offset_keys()
        assert ours.metadata() == theirs.metadata()
        assert_same({name: ours.get_tensor(name) for name in "zaé"}, theirs.get_tensors())
        assert_same(ours.get_tensors(), theirs.get_tensors())
        assert ours.get_slice("z").get_shape() == theirs.get_slice("z").get_shape()
        assert ours.get_slice("z").get_dtype() == theirs.get_slice("z").get_dtype()
        with pytest.raises(KeyError, match="no tensor is named 'b'"):
            ours.get_tensor("b")
    with pytest.raises(ValueError, match="closed"):
        ours.keys()


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_slices(folder, device, index):
    path = folder / "m.safetensors"
    write(path, {"pad": ("U8", [4]), "t": ("F32", [5, 4, 3])})
    expected = {"t": safetensors.torch.load_file(path)["t"][index]}
    assert_same({"t": warpway.safe_open(path, "pt", device).get_slice("t")[index]}, expected)
    assert raw(warpway.safe_open(path, "np").get_slice("t")[index]) == raw(expected["t"])


def test_a_slice_reads_only_its_rows(folder):
    write(folder / "m.safetensors", {"t": ("U8", [100, 50])})
    rows = warpway.safe_open(folder, "pt").get_slice("t")
    assert rows[10:12].shape == (2, 50)
    assert warpway.last_report().paths == {"staged": 100}
    assert rows[np.int64(3)].shape == (50,)
    assert warpway.last_report().paths == {"staged": 50}
    with pytest.raises(IndexError, match="has 100 rows"):
        rows[100]


def test_packed_tensors_are_sliced_by_rows_only(folder):
    expected = write(folder / "m.safetensors", {"t": ("F4", [3, 8])})["t"]
    packed = warpway.safe_open(folder, "pt").get_slice("t")
    assert (raw(packed[1:]), raw(packed[:, :])) == (expected[4:], expected)
    with pytest.raises(ValueError, match="only whole rows"):
        packed[:, :4]


def test_handlers_for_safetensors_errors_still_work(folder):
    write(folder / "m.safetensors", {"t": ("U8", [1])})
    with pytest.raises(safetensors.SafetensorError, match="no tensor is named"):
        warpway.safe_open(folder, "pt").get_tensor("u")
    os.truncate(folder / "m.safetensors", 20)
    with pytest.raises(safetensors.SafetensorError, match="download complete") as raised:
        warpway.torch.load_file(folder / "m.safetensors")
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), warpway.errors.TruncatedError)
    with pytest.raises(FileNotFoundError) as missing:
        warpway.torch.load_file(folder / "absent")
    assert missing.value.errno == errno.ENOENT


def test_public_samples(device, command):
    samples = sorted(SAMPLES.glob("*.safetensors"))
    if not samples:
        pytest.skip("no samples; set WARPWAY_SAMPLES to a folder of safetensors files")
    for path in samples:
        theirs = safetensors.torch.load_file(path)
        assert_same(warpway.torch.load_file(path, device), theirs)
        digests = command.json("load", path, "--digest", "--device", device)["tensors"]
        assert {tensor["name"] for tensor in digests} == theirs.keys()
        for tensor in digests:
            if tensor["bytes"] < 20000:
                assert tensor["crc32c"] == crc32c(raw(theirs[tensor["name"]]))


@pytest.mark.hub
@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-bert/bert-base-uncased"])
def test_real_models_whole_and_sharded(folder, device, name):
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download(name, "model.safetensors")
    theirs = safetensors.torch.load_file(path)
    for via in ("auto", "mapped", "direct"):
        assert_same(warpway.load(path, device, via=via), theirs)

    hub.save_torch_state_dict(dict(theirs), folder, max_shard_size="120MB")
    assert len(list(folder.glob("*.safetensors"))) >= 4
    assert_same(warpway.load(folder, device), theirs)
