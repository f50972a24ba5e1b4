import importlib.util
from pathlib import Path

import pytest

spec = importlib.util.spec_from_file_location(
    "packed_targets", Path(__file__).parents[2] / "bench" / "packed_targets.py"
)
packed_targets = importlib.util.module_from_spec(spec)
spec.loader.exec_module(packed_targets)


def row(who, *rates, setting="", verified=True, error=""):
    return {
        "who": who,
        "setting": setting,
        "bytes_per_second": list(rates),
        "verified": verified,
        "note": "",
        "error": error,
    }


def verdicts(parts=None, **more):
    found = packed_targets.targets({"parts": parts or {}, **more})
    return {entry["target"]: (entry["figure"], entry["met"]) for entry in found}


def test_loads_are_judged_by_medians_and_each_by_its_own_bound():
    rows = [row("plain", 1, 10, 11), row("packed", 13, 12, 90), row("ceiling", 26)]
    assert verdicts({"cold": rows, "cached": rows}, bytes=100, packed_bytes=71) == {
        "packed size of this model": (0.71, False),
        "packed over plain, cold": (1.3, False),
        "packed over plain, cached": (1.3, True),
        "packed over the link": (0.5, False),
    }


def test_a_transform_is_judged_against_a_load_of_the_same_file():
    rows = [row("plain", 104), row("plain", 100, setting="to F16")]
    rows += [row("packed", 212), row("packed", 200, setting="to F16")]
    rows += [row("plain", 500, setting="then PyTorch to F32")]
    found = verdicts({"transforms": rows})
    assert found["time of a plain load to F16"] == (1.04, True)
    assert found["time of a packed load to F16"] == (1.06, False)
    assert found["time of a plain load to F32"] == (None, None)


@pytest.mark.parametrize("bad", [row("packed", 9, verified=False), row("packed", error="no room")])
def test_a_wrong_or_failed_load_meets_nothing(bad, capsys):
    results = {"parts": {"cold": [row("plain", 1), bad]}, "errors": {}}
    assert verdicts(results["parts"]) == {"packed over plain, cold": (None, None)}
    packed_targets.print_results(results | {"device": "", "weights": "", "counts_set_up": True})
    assert capsys.readouterr().out.endswith("Verified: NO\n")


def test_the_codec_is_judged_by_rate_and_casts_by_share_of_a_copy():
    figures = {
        "unpack BF16": (599, 0.9),
        "pack BF16": (200, 0.1),
        "unpack F32": (1, 0.1),
        "cast F32 to BF16": (1, 0.8),
        "quantise BF16": (2000, 0.79),
    }
    kernels = [{"name": n, "gb_per_second": r, "share_of_copy": s} for n, (r, s) in figures.items()]
    assert verdicts(kernels={"kernels": kernels, "verified": True}) == {
        "unpack BF16, GB/s": (599, False),
        "pack BF16, GB/s": (200, True),
        "cast F32 to BF16, share of a copy": (0.8, True),
        "quantise BF16, share of a copy": (0.79, False),
    }
    assert set(verdicts(kernels={"kernels": kernels, "verified": False}).values()) == {(None, None)}


def test_nvcomp_is_fastest_only_where_it_is_right_and_shrinks_the_data():
    keys = ("codec", "ratio", "decode_gb_per_second", "encode_gb_per_second", "verified")
    settings = [
        ("small", 0.66, 1, 3, True),
        ("quick", 0.68, 2, 1, True),
        ("large", 0.9, 9, 9, True),
        ("wrong", 0.5, 9, 9, False),
    ]
    rows = [dict(zip(keys, setting, strict=True)) for setting in settings] + [{"error": "no"}]
    assert {title: r["codec"] for title, r in packed_targets.best_of_nvcomp(rows).items()} == {
        "fastest decode": "quick",
        "fastest encode": "small",
        "smallest": "small",
    }
