import subprocess
from pathlib import Path

import pytest

# A server ends at once. A client hangs at the size in HANGS_AT, or reports 1,000 MiB a second.
TOOL = """#!/bin/sh
case "$*" in *127.0.0.1|*-l) ;; *) exit ;; esac
case "$*" in *"-s $HANGS_AT "*) exec sleep 60 ;; esac
echo 32,1.0,1000.0,1
"""


@pytest.fixture
def measure(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    import proxy_perftest

    settings = {"TESTS": ["tag_bw"], "WINDOWS": [4], "SEGMENTS": {"default": {}}, "DEADLINE": 1}
    for name, value in settings.items():
        monkeypatch.setattr(proxy_perftest, name, value)
    tool = tmp_path / "tool"
    tool.write_text(TOOL)
    tool.chmod(0o700)
    return lambda size: proxy_perftest.measure(str(tool), {"HANGS_AT": str(size)}, 1)


def test_a_setting_that_hangs_loses_only_its_row(measure, capfd):
    rates = {row["bytes"]: row["bytes"] / row["seconds"] for row in measure(1 << 20)}
    assert rates == pytest.approx({256 << 10: 1000 << 20, 4 << 20: 1000 << 20})
    assert "hung, and is left out, at tag_bw, 1024 KiB" in capfd.readouterr().err


def test_a_tool_that_never_works_is_given_up(measure):
    with pytest.raises(subprocess.TimeoutExpired):
        measure(256 << 10)
