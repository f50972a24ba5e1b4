import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

BENCH = Path(__file__).parents[2] / "bench"
QUICK = ["--via", "staged", "--repeat", "2"]


def generate(command, folder, *sample):
    program = Path(command.path).parent / "generate-model"
    subprocess.run([program, folder, "size", "4MB", *sample], check=True, timeout=60)


def test_bench_load_compares_a_plain_and_a_packed_copy(folder, command, device):
    flags = ["--size", "8MB", "--dir", folder, "--device", device, *QUICK]
    result = command.json("bench", "load", "--pack", *flags)
    assert result["verified"] is True
    rows = result["results"]
    assert [(row["cache"], row["packed"], len(row["run_seconds"])) for row in rows] == [
        (cache, packed, 2) for cache in ("cached", "cold") for packed in (False, True)
    ]
    plain, packed = rows[:2]
    assert 0.65 < packed["stored_bytes"] / result["bytes"] < 0.7
    assert packed["paths"]["staged"] <= packed["stored_bytes"] < plain["paths"]["staged"]
    speedup = packed["bytes_per_second"] / plain["bytes_per_second"]
    assert abs(packed["speedup"] / speedup - 1) < 1e-3
    assert not list(folder.iterdir())


def test_bench_load_takes_a_packed_model(folder, command, device):
    generate(command, folder / "plain")
    packed = folder / "m.safetensors"
    command.json("convert", folder / "plain", packed, "--pack", "--device", "cpu")
    result = command.json("bench", "load", packed, "--device", device, *QUICK)
    assert result["verified"] is True
    assert {(row["packed"], row["stored_bytes"]) for row in result["results"]} == {
        (True, (packed).stat().st_size)
    }


def test_a_generated_model_repeats_the_exponents_of_its_sample(folder, command):
    generate(command, folder / "first")
    cut = [sys.executable, BENCH / "packed_sample.py", folder / "first", folder / "sample"]
    subprocess.run(cut, check=True, timeout=60)
    generate(command, folder / "second", folder / "sample")
    sample = (folder / "sample").read_bytes()[4096:]
    data = next((folder / "second").glob("*.safetensors")).read_bytes()
    start = data[8 + int.from_bytes(data[:8], "little") :][:64000]
    assert start[1::2] == sample[1:64000:2]
    assert start != sample[:64000]


def test_the_check_of_a_load_misses_no_bit_and_passes_only_once(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    check = importlib.import_module("packed_check").check_and_spoil
    model = {"x": torch.tensor([0.0, 1.0], dtype=torch.bfloat16)}
    found = {"x": model["x"].half()}
    assert check(found, model, torch.float16)
    assert not check(found, model, torch.float16)
    assert not check({"x": torch.tensor([-0.0, 1.0], dtype=torch.bfloat16)}, model)
    assert not check({"x": model["x"].clone()}, model, torch.float16)
    assert not check({"x": model["x"].clone(), "y": torch.ones(1)}, model)


def test_the_targets_benchmark_runs_on_the_host(folder, command):
    flags = ["--programs", Path(command.path).parent, "--device", "cpu", "--disk", folder]
    flags += ["--size", "0.001GB", "--patience", "0", "--output", folder / "result.json"]
    subprocess.run([sys.executable, BENCH / "packed.py", *flags], check=True, timeout=300)
    result = json.loads((folder / "result.json").read_text())
    assert result["verified"] is True
    assert list(result["parts"]) == ["cold", "cached", "transforms", "host", "save"]
    assert [target["figure"] > 0 for target in result["targets"]] == [True] * 9
    assert [path.name for path in folder.iterdir()] == ["result.json"]


def test_the_group_benchmark_counts_only_reads_of_the_file(folder):
    flags = ["--device", "cpu", "--pes", "2", "--hidden", "256", "--layers", "1"]
    flags += ["--caches", "cached", "--folder", folder]
    output = subprocess.check_output([sys.executable, BENCH / "group.py", *flags], timeout=100)
    shares = {
        row["method"]: row["read_over_stored"]["reported"]
        for row in json.loads(output)["results"]
        if row["method"] == "peer" or (row["format"], row["layout"]) == ("plain", "replicated")
    }
    assert shares == pytest.approx({"alone": 2, "group": 1, "peer": 0}, abs=0.01)
