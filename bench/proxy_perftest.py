"""ucx_perftest's bandwidth over TCP on loopback, as rows like those of proxy_bench.cu."""

from __future__ import annotations

import ctypes
import fcntl
import itertools
import multiprocessing
import re
import socket
import struct
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

Row = dict[str, Any]

TESTS = ["ucp_put_bw", "ucp_am_bw", "tag_bw"]
SIZES = [256 << 10, 1 << 20, 4 << 20]
WINDOWS = [4, 32]
BYTES = 128 << 20
# UCX's own segments, and those that Warpway asks for.
SEGMENTS = {
    "default segments": {},
    "260K segments": {"UCX_TCP_TX_SEG_SIZE": "260K", "UCX_TCP_RX_SEG_SIZE": "260K"},
}
DEADLINE = 10
FIRST_PORT = 13337

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def leave_the_network() -> bool:
    """Moves this process to a network of its own, with only loopback, if the system lets it."""
    unshare = ctypes.CDLL(None).unshare
    if unshare(CLONE_NEWNET) != 0 and unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
        return False
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    return True


def output_of(command: list[str], environment: dict[str, str]) -> str:
    return subprocess.check_output(command, env=environment, text=True, timeout=DEADLINE)


def is_listening(port: int) -> bool:
    return f":{port:04X} 00000000:0000 0A" in Path("/proc/self/net/tcp").read_text()


def output_of_pair(command: list[str], environment: dict[str, str], port: int) -> str:
    command = [*command, "-p", str(port)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + DEADLINE
            while server.poll() is None and not is_listening(port) and time.monotonic() < deadline:
                time.sleep(0.002)
            return output_of([*command, "127.0.0.1"], environment)
        finally:
            server.kill()


def rate_in(output: str) -> float:
    """The overall bandwidth, in bytes a second. With several threads there are fewer columns."""
    lines = re.findall(r"^ *\d+(?:,[\d.]+)+$", output, re.MULTILINE)
    columns = lines[-1].split(",") if lines else []
    if len(columns) not in (4, 8):
        raise ValueError(f"ucx_perftest printed no result: {output[-200:]!r}")
    return float(columns[5 if len(columns) == 8 else 2]) * (1 << 20)


def sweep(tool: str, environment: dict[str, str], most_threads: int) -> list[Row]:
    """The server's handshake listens on every interface, so a pair runs only in a private network.
    Elsewhere one thread plays both ends, which is slower."""
    private = leave_the_network()
    ways = [("processes" if private else "one thread", 1, window) for window in WINDOWS]
    if private and most_threads > 1:
        ways.append(("several threads", most_threads, WINDOWS[0]))
    rows: list[Row] = []
    settings = itertools.product(ways, TESTS, SIZES, SEGMENTS)
    for port, ((way, threads, window), test, size, segments) in enumerate(settings, FIRST_PORT):
        count = BYTES // size
        command = [tool, "-t", test, "-s", str(size), "-O", str(window), "-T", str(threads)]
        command += ["-n", str(count), "-w", str(count // 8), "-f", "-v"]
        tuned = SEGMENTS[segments] | environment
        shape = f"{test}, {size >> 10} KiB, window {window}, {segments}, -T {threads}"
        try:
            if private:
                output = output_of_pair(command, tuned, port)
            else:
                output = output_of([*command, "-l"], tuned)
        except subprocess.TimeoutExpired:
            # It can hang with several threads. If it has never worked, trying on is futile.
            if not rows:
                raise
            print(f"ucx_perftest hung, and is left out, at {shape}", file=sys.stderr, flush=True)
            continue
        row: Row = {"case": f"ucx_perftest, {way}", "shape": shape, "bytes": size, "count": count}
        # The tool does not check its bytes.
        rows.append(row | {"seconds": size / rate_in(output), "verified": None})
    return rows


def measure(tool: str, environment: dict[str, str], most_threads: int) -> list[Row]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as apart:
        return apart.submit(sweep, tool, environment, most_threads).result()
