"""Threads, signals, fork and real mounts. Most of these need a process of their own."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import warpway
from files import crc32c, raws, write, write_sparse


def run_python(script, *arguments, **variables):
    command = [sys.executable, "-c", textwrap.dedent(script), *arguments]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_many_threads(folder, device):
    paths = [folder / f"{i}.safetensors" for i in range(8)]
    tensors = {"large": ("U8", [5_000_001]), "small": ("F32", [9])}
    expected = [write(path, tensors) for path in paths]
    with ThreadPoolExecutor(8) as pool:
        loaded = list(pool.map(lambda path: raws(warpway.load(path, device)), paths * 4))
    assert loaded == expected * 4


def test_other_threads_run_and_ctrl_c_stops_a_load(folder):
    """The signal comes from a thread that can only run if the load has released the GIL."""
    write_sparse(folder / "m.safetensors", [3 << 30])
    script = """
        import os, signal, sys, threading, time, numpy, warpway
        target = numpy.zeros(3 << 30, numpy.uint8)
        target[0] = 1
        def interrupt():
            while target[0]:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        try:
            warpway.load_into({"t0": target}, sys.argv[1], via="staged")
        except KeyboardInterrupt:
            print(0 < warpway.last_report().paths["staged"] < 3 << 30, "torch" in sys.modules)
    """
    assert run_python(script, folder, WARPWAY_THREADS="1") == "True False\n"


def test_first_use_on_a_thread_then_fork(folder, device):
    write(folder / "m.safetensors", {"x": ("U8", [4 << 20])})
    script = """
        import os, sys, threading, warpway
        path, device = sys.argv[1:]
        first = threading.Thread(target=lambda: print(warpway.load(path, device)["x"].device))
        first.start()
        first.join()
        inherited = warpway.safe_open(path, "np")
        sys.stdout.flush()
        if os.fork() == 0:
            print(len(inherited.get_tensor("x")))
            try:
                print(warpway.load(path, device)["x"].device)
            except RuntimeError as error:
                print(error)
            sys.stdout.flush()
            os._exit(0)
        assert os.wait()[1] == 0
    """
    first, inherited, child = run_python(script, folder, device).splitlines()
    assert (first, inherited) == (device, str(4 << 20))
    assert child == "cpu" if device == "cpu" else "start workers with spawn" in child


def test_workers_keep_to_the_allowed_cpus(folder):
    write(folder / "m.safetensors", {"x": ("U8", [16 << 20])})
    script = """
        import os, sys, warpway
        cpu = max(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cpu})
        warpway.load(sys.argv[1], framework="numpy")
        tasks = [int(task) for task in os.listdir("/proc/self/task")]
        workers = [t for t in tasks if open(f"/proc/self/task/{t}/comm").read() == "warpway\\n"]
        print([os.sched_getaffinity(worker) == {cpu} for worker in workers])
    """
    assert run_python(script, folder) == "[True]\n"


def test_overlayfs(folder, command):
    for name in ("lower", "empty", "merged"):
        (folder / name).mkdir()
    expected = write(folder / "lower/m.safetensors", {"x": ("U8", [9]), "big": ("U8", [32 << 20])})
    mount = "mount -t overlay overlay -o lowerdir=lower:empty merged"
    private = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    if subprocess.run([*private, mount], cwd=folder, capture_output=True).returncode != 0:
        pytest.skip("cannot mount overlayfs")
    load = f'{mount} && "$0" load merged --device cpu --digest'
    text = subprocess.check_output([*private, load, command.path], cwd=folder, text=True)
    assert f"{crc32c(expected['x'])}  x\n" in text
    assert "33.6 MB  the data is in the page cache" in text
