"""Runs torch_cases.py with the torch that `scripts/setup tools` has installed."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

# It needs a newer libstdc++ than the system's, which only its own interpreter loads.
PYTHON = Path(sys.prefix, "torch/bin/python")
LINE_COUNTER = "tests.coverage.count_lines"


@pytest.mark.host
def test_the_cases_that_need_torch_pass(root, pytestconfig):
    if not PYTHON.exists():
        pytest.skip(f"there is no {PYTHON}; `make tools` installs it if micromamba is there")
    command = [PYTHON, "-m", "pytest", "--quiet", Path(__file__).with_name("torch_cases.py")]
    if pytestconfig.pluginmanager.has_plugin(LINE_COUNTER):
        command += ["-p", LINE_COUNTER]
    path = filter(None, [os.environ.get("PYTHONPATH"), sysconfig.get_path("platlib")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path)}
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
