"""Runs Dask's cases, each group in a process that has no network but loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def run_cases(root, *arguments):
    command = [sys.executable, "-m", "pytest", "--quiet", "--timeout=240", *arguments]
    if os.environ.get("SOFTROCE_PAIR") != "1":  # the guest has no way out as it is
        command.insert(0, root / "tests/testbed/loopback-only")
    done = subprocess.run(command, cwd=HERE, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.host
@pytest.mark.parametrize("cases", ["comm_cases.py", "cluster_cases.py"])
def test_dask_on_soft0(root, cases):
    run_cases(root, cases)


@pytest.mark.guest
def test_a_small_cluster_on_the_test_bed(root):
    run_cases(root, "comm_cases.py::test_a_small_cluster_moves_data_between_workers")
