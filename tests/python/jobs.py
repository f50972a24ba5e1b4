"""Runs a program as a job of several processes."""

import os
import shutil
import subprocess

import pytest


def run_job(pes, program, *arguments, **variables):
    launcher = []
    if pes > 1:
        if not shutil.which("mpirun"):
            pytest.skip("no mpirun")
        launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        launcher += ["-n", str(pes)]
    environment = os.environ | {"WARPWAY_TIMEOUT_MS": "20000"} | variables
    command = [*launcher, program, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def assert_every_pe_says(done, pes, words):
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == [f"PE {pe} of {pes} {words}" for pe in range(pes)]
