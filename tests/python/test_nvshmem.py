import shutil
import subprocess
from pathlib import Path

import pytest
from jobs import assert_every_pe_says, run_job

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "tests" / "nvshmem"


@pytest.fixture
def built(command):
    return Path(command.path).parent


@pytest.mark.parametrize(("pes", "node_size"), [(1, "0"), (3, "0"), (4, "0"), (3, "2"), (4, "1")])
def test_on_a_host_heap(built, pes, node_size):
    done = run_job(pes, built / "nvshmem-host", WARPWAY_NODE_SIZE=node_size)
    assert_every_pe_says(done, pes, "passed")


def test_with_an_mpi_communicator_and_a_unit_in_cxx(built, tmp_path):
    if not shutil.which("mpicc"):
        pytest.skip("no mpicc")
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"]
    other = ["c++", *flags, "-x", "c++", "-c", SOURCES / "host_other.c", "-o", "other.o"]
    main = ["mpicc", *flags, "-std=c11", "-DWITH_MPI", SOURCES / "host.c", "other.o"]
    # The GPU kit has it in the second.
    library = next(file for at in (built, ROOT / "lib") for file in at.glob("libwarpway.so.0"))
    for step in (other, [*main, library, f"-Wl,-rpath={library.parent}"]):
        subprocess.run(step, cwd=tmp_path, check=True)
    assert_every_pe_says(run_job(3, tmp_path / "a.out"), 3, "passed")


@pytest.mark.parametrize(
    ("mistake", "pes", "words"),
    [
        ("early", 1, "call nvshmem_init first"),
        ("outside", 1, "outside"),
        ("overflow", 1, "outside"),
        ("signal", 1, "signal"),
        ("wait", 1, "WARPWAY_TIMEOUT_MS"),
        ("mismatch", 2, "alloc"),
    ],
)
def test_a_mistake_ends_the_program(built, mistake, pes, words):
    limit = "200" if mistake == "wait" else "20000"
    done = run_job(pes, built / "nvshmem-host", mistake, WARPWAY_TIMEOUT_MS=limit)
    assert (done.returncode, done.stdout) == (1, "")
    complaints = [line for line in done.stderr.splitlines() if line.startswith("warpway: ")]
    assert words in complaints[0]


def test_a_mistake_across_nodes_ends_the_program(built):
    done = run_job(2, built / "nvshmem-host", "mismatch", WARPWAY_NODE_SIZE="1")
    assert (done.returncode, done.stdout) == (1, "")
    assert "mismatched collective calls" in done.stderr


def test_a_full_heap_gives_null_and_goes_on(built):
    done = run_job(1, built / "nvshmem-host", "full", NVSHMEM_SYMMETRIC_SIZE="16m")
    assert_every_pe_says(done, 1, "passed")
    assert done.stderr.count("warpway: PE 0: ") == 2


def test_a_bad_size_is_named(built):
    done = run_job(1, built / "nvshmem-host", NVSHMEM_SYMMETRIC_SIZE="plenty")
    assert done.returncode == 1
    assert "NVSHMEM_SYMMETRIC_SIZE is not a size" in done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "pes", "node_size"),
    [("gpu", 1, "0"), ("gpu", 3, "0"), ("gpu", 3, "2"), ("gpu-rdc", 2, "0")],
)
def test_on_a_gpu(built, gpu, name, pes, node_size):
    program = built / f"nvshmem-{name}"
    if name == "gpu-rdc" and not program.exists():
        pytest.skip("the target build-nvshmem-gpu-rdc has not been built")
    assert_every_pe_says(run_job(pes, program, WARPWAY_NODE_SIZE=node_size), pes, "passed")


@pytest.mark.gpu
@pytest.mark.parametrize(("mistake", "words"), [("pe", "PE 1"), ("wait", "WARPWAY_TIMEOUT_MS")])
def test_a_mistake_in_a_kernel_traps_and_is_explained_at_exit(built, gpu, mistake, words):
    done = run_job(1, built / "nvshmem-gpu", mistake, WARPWAY_TIMEOUT_MS="1000")
    check, explanation = done.stderr.splitlines()
    assert done.returncode == 1
    assert "cudaStreamSynchronize" in check
    assert explanation.startswith("warpway: PE 0: ")
    assert words in explanation


@pytest.mark.gpu
def test_a_loop_of_tests_ends_when_the_peer_is_gone(built, gpu):
    done = run_job(2, built / "nvshmem-gpu", "desert")
    assert done.returncode != 0
    assert "PE 1 died" in done.stderr
