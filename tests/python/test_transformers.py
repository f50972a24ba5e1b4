"""`warpway.transformers.from_pretrained` against transformers' own."""

import os
import sys
import threading
import weakref

import pytest
import safetensors.torch
import torch
import warpway
from checkpoints import SMALL_DECODER, SMOL, download, edit_config, pack
from files import assert_same

# On a GPU, transformers would fetch kernels from the hub.
os.environ["USE_HUB_KERNELS"] = "0"
transformers = pytest.importorskip("transformers")
from_pretrained = warpway.transformers.from_pretrained

TOKENS = torch.tensor([[5, 301, 17, 42, 256, 9]])
ARCHITECTURES = {
    "LlamaForCausalLM": SMALL_DECODER | {"tie_word_embeddings": True},
    # Its experts are stored one by one, and merged while they load.
    "MixtralForCausalLM": SMALL_DECODER | {"num_local_experts": 4},
    # In F16, it keeps some modules in F32.
    "T5ForConditionalGeneration": {"vocab_size": 512, "d_model": 64, "d_ff": 128, "num_layers": 1},
    "BertForMaskedLM": SMALL_DECODER,
}


def small_model(path, name="LlamaForCausalLM", dtype=torch.float32, **options):
    model_class = getattr(transformers, name)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**ARCHITECTURES[name])).to(dtype)
    model.save_pretrained(path, **{"max_shard_size": "300KB"} | options)
    return model_class


def observe(model):
    """Every parameter and buffer, and the logits."""
    inputs = {"input_ids": TOKENS.to(model.device)}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    with torch.no_grad():
        return (
            dict(model.named_parameters()) | dict(model.named_buffers()) | {"": model(**inputs)[0]}
        )


def assert_alike(ours, theirs, device="cpu"):
    assert (type(ours), ours.training, ours.dtype) == (type(theirs), False, theirs.dtype)
    seen, expected = observe(ours), observe(theirs)
    assert {tensor.device for tensor in seen.values()} == {torch.device(device)}
    assert_same(seen, expected)
    assert torch.equal(seen[""], expected[""])
    return expected


def bytes_read():
    return sum(warpway.last_report().paths.values())


@pytest.mark.hub
def test_a_real_model_gives_the_same_logits_plain_and_packed(folder, device):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(SMOL, device_map=device)
    ours = from_pretrained(SMOL, device=device, revision="main")
    expected = assert_alike(ours, theirs, device)
    assert ours.generation_config == theirs.generation_config
    plain = bytes_read()
    assert plain == sum(parameter.nbytes for parameter in ours.parameters())

    packed = pack(download(SMOL), folder / "packed")
    assert_same(observe(from_pretrained(packed, device=device)), expected)
    assert bytes_read() < 0.9 * plain


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architectures_sharded_packed_and_cast(folder, device, name):
    plain = folder / "plain"
    model_class = small_model(plain, name)
    assert len(list(plain.glob("*.safetensors"))) > 1
    packed = pack(plain, folder / "packed")
    for path, dtype in ((plain, "auto"), (plain, torch.bfloat16), (packed, "float16")):
        theirs = model_class.from_pretrained(plain, device_map=device, dtype=dtype)
        ours = from_pretrained(path, device=device, dtype=dtype)
        assert_alike(ours, theirs, device)
        # So the load made each cast, and no tensor was read twice.
        assert warpway.last_report().tensor_bytes == sum(each.nbytes for each in ours.parameters())
    assert (torch.float32 in {each.dtype for each in ours.parameters()}) == name.startswith("T5")


def test_tensors_become_parameters_and_merged_ones_are_dropped(folder, device, monkeypatch):
    from warpway import _shards, _transformers_reader

    small_model(folder, "MixtralForCausalLM")
    alive, peaks, read = weakref.WeakSet(), [], _shards.Shards.read

    def watched(*arguments):
        tensors = read(*arguments)
        alive.update(tensor.untyped_storage() for tensor in tensors.values())
        peaks.append(sum(storage.nbytes() for storage in alive))
        return tensors

    monkeypatch.setattr(_shards.Shards, "read", watched)
    monkeypatch.setattr(_transformers_reader, "_WINDOW_BYTES", 200_000)
    parameters = dict(from_pretrained(folder, device=device).named_parameters())
    kept = {each.data_ptr() for name, each in parameters.items() if "experts" not in name}
    assert {storage.data_ptr() for storage in alive} == kept
    assert max(peaks) < 0.75 * bytes_read()


def test_legacy_names_prefixes_and_what_is_missing_or_unexpected(folder):
    small_model(folder, "BertForMaskedLM", max_shard_size="1GB")
    path = folder / "model.safetensors"
    legacy = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor + 1
        for name, tensor in safetensors.torch.load_file(path).items()
    }
    warpway.save(legacy, path)
    for model_class in (transformers.AutoModel, transformers.BertForTokenClassification):
        torch.manual_seed(1)
        theirs, expected = model_class.from_pretrained(folder, output_loading_info=True)
        torch.manual_seed(1)
        ours, info = from_pretrained(folder, model_class, device="cpu", output_loading_info=True)
        assert_alike(ours, theirs)
        assert info == expected
        assert info["missing_keys"]
        assert "cls.predictions.bias" in info["unexpected_keys"]
        assert bytes_read() == sum(each.nbytes for name, each in legacy.items() if "bert." in name)


def test_variants_generation_config_and_a_dtype_from_packed_headers(folder):
    plain = folder / "plain"
    small_model(plain)
    model_class = small_model(plain, dtype=torch.bfloat16, variant="half")
    transformers.GenerationConfig(max_new_tokens=7).save_pretrained(plain)
    edit_config(plain, dtype=None)
    ours = from_pretrained(pack(plain, folder / "packed"), device="cpu", variant="half")
    assert_alike(ours, model_class.from_pretrained(plain, variant="half"))
    assert (ours.dtype, ours.generation_config.max_new_tokens) == (torch.bfloat16, 7)


def test_a_device_map_places_each_tensor(folder, device):
    model_class = small_model(folder)
    # By number, as device_map="auto" names a GPU.
    place = "cpu" if device == "cpu" else torch.device(device).index
    places = dict.fromkeys(["model.layers", "model.norm", "model.rotary_emb"], place)
    places |= {"model.embed_tokens": "cpu", "lm_head": "cpu"}
    ours = from_pretrained(folder, device_map=places)
    assert ours.model.layers[0].mlp.up_proj.weight.device == torch.device(device)
    theirs = model_class.from_pretrained(folder, device_map=places)
    assert torch.equal(ours(TOKENS).logits, theirs(TOKENS).logits)
    with pytest.raises(ValueError, match="give only one"):
        from_pretrained(folder, device=device, device_map=places)


def test_tensor_parallelism_gets_no_device_map(folder, monkeypatch):
    class Recorded:
        def from_pretrained(path, **options):
            raise LookupError(options.keys() & {"device_map", "tp_size"})

    # As with a GPU, the device to load onto is then not PyTorch's default.
    monkeypatch.setattr("torch.get_default_device", lambda: torch.device("meta"))
    with pytest.raises(LookupError, match=r"^\{'device_map'\}$"):
        from_pretrained(folder, Recorded)
    with pytest.raises(LookupError, match=r"^\{'tp_size'\}$"):
        from_pretrained(folder, Recorded, tp_size=2)


def test_remote_code_runs_only_when_asked(folder, monkeypatch):
    small_model(folder)
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder / "code"))
    monkeypatch.setattr("sys.path", [*sys.path])
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(folder / 'ran')!r}, 'w').close()\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Own(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Own"}
    edit_config(folder, model_type="own", architectures=["Own"], auto_map=classes)
    monkeypatch.setattr("builtins.input", lambda _: "y")
    with pytest.raises(ValueError, match="trust_remote_code"):
        from_pretrained(folder, device="cpu")
    assert not (folder / "ran").exists()
    assert type(from_pretrained(folder, device="cpu", trust_remote_code=True)).__name__ == "Own"


def test_failures_say_what_is_wrong(folder):
    small_model(folder, max_shard_size="1GB")
    with pytest.raises(warpway.WarpwayError, match="without Warpway"):
        from_pretrained(folder, device="cpu", disable_mmap=True)
    with pytest.raises(RuntimeError, match="ignore_mismatched_sizes"):
        from_pretrained(folder, device="cpu", vocab_size=100)

    path = folder / "model.safetensors"
    warpway.save(safetensors.torch.load_file(path), path)
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    with pytest.raises(warpway.ChecksumError):
        from_pretrained(folder, device="cpu")
    from_pretrained(folder, device="cpu", verify=False, via="mapped")
    assert list(warpway.last_report().paths) == ["mapped"]

    edit_config(folder, architectures=["pipeline"])
    with pytest.raises(ValueError, match="'pipeline', which transformers lacks; give a model_cl"):
        from_pretrained(folder, device="cpu")


def test_other_threads_and_later_calls_are_left_to_transformers(folder):
    from warpway._transformers_reader import Reader

    model_class, models = small_model(folder), []
    with Reader(None, True) as reader:
        thread = threading.Thread(target=lambda: models.append(model_class.from_pretrained(folder)))
        thread.start()
        thread.join(60)
    assert_alike(model_class.from_pretrained(folder), models[0])
    assert not reader.was_used
