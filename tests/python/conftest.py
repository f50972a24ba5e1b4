import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch

# Before CUDA starts: PEs that are threads must not share a hardware queue.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")

ROOT = Path(__file__).parents[2]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=[pytest.mark.gpu, needs_gpu])])
def device(request):
    return request.param


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    return "cuda:0"


@pytest.fixture
def folder():
    """On disk, which tmp_path may not be."""
    parent = os.environ.get("WARPWAY_TEST_DIR", "/var/tmp")
    with tempfile.TemporaryDirectory(prefix="warpway-test-", dir=parent) as name:
        yield Path(name)


@pytest.fixture
def mpirun():
    """The start of a command line that runs `count` processes."""
    if not shutil.which("mpirun"):
        pytest.skip("no mpirun")
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    flags += ["--mca", "oob_tcp_if_include", "lo", "--mca", "odls_base_sigkill_timeout", "0"]
    return lambda count: ["mpirun", *flags, "-n", str(count)]


class Command:
    path = os.environ.get("WARPWAY_COMMAND", str(ROOT / "build" / "warpway"))

    def __call__(self, *arguments, status=0, **options):
        done = subprocess.run([self.path, *arguments], capture_output=True, timeout=120, **options)
        assert done.returncode == status, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def error(self, *arguments, status=1):
        done = self(*arguments, "--json", status=status)
        message = json.loads(done.stdout)["error"]
        assert done.stderr.decode() == f"warpway: {message}\n"
        return message


@pytest.fixture
def command():
    return Command()
