"""Checkpoints in the layout that transformers writes."""

import json
import shutil
from pathlib import Path

import safetensors.torch
import warpway

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_DECODER = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}


def download(name):
    import huggingface_hub

    return Path(
        huggingface_hub.snapshot_download(
            name, allow_patterns=["model.safetensors", "*config.json"]
        )
    )


def pack(source, destination):
    """A copy of the folder, with every file of weights packed."""
    shutil.copytree(source, destination, ignore=shutil.ignore_patterns("*.safetensors"))
    for plain in source.glob("*.safetensors"):
        packed = destination / plain.name
        warpway.save(safetensors.torch.load_file(plain), packed, pack=True)
        with packed.open("rb") as file:
            assert file.read(8) == b"\x89WWPACK\n"
    return destination


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
