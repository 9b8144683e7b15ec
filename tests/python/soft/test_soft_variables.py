"""The variables that C reads, with the values that env files leave."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.host

BAD_WRITE = """
import flatverbs as fv
from flatverbs import testing
try:
    a, b = testing.connected_pair(fv.open("soft0"))
    a.write(b"x", fv.RemoteRegion(4096, 8, 0xabcde12, "w")).wait(5)
except fv.Error as error:
    print(error)
"""


def run(program=BAD_WRITE, **variables):
    environment = os.environ | {f"FLATVERBS_{name}": value for name, value in variables.items()}
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(
    ("value", "on"),
    [("off", False), ("False", False), ('"0"\r', False), ("''", False), (" 'YES' ", True)],
)
def test_the_trace_takes_the_usual_words(value, on):
    done = run(SOFT_TRACE=value)
    assert "the rkey names no region" in done.stdout
    assert ("soft0[" in done.stderr) == on


@pytest.mark.parametrize(("name", "value"), [("SOFT_TRACE", "of"), ("SOFT_FAULTS", "," * 1024)])
def test_a_value_that_makes_no_sense_is_refused_by_name(name, value):
    assert f"FLATVERBS_{name} is " in run(**{name: value}).stdout


def test_faults_may_be_quoted():
    assert "injected" in run(SOFT_FAULTS='"port_down=off,fail_request=1"\r').stdout


def test_the_path_of_a_library_may_be_quoted():
    program = "from flatverbs._native import ffi, lib; print(lib.fv_load_libibverbs(ffi.NULL))"
    assert run(program, LIBIBVERBS='"libibverbs.so.1"\r').stdout == "0\n"
