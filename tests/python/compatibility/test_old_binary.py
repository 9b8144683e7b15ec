"""A C program that was built against release 1.0 runs on today's library."""

import os
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.host


def test_a_binary_of_release_1_0_runs_on_this_library(release, built, tmp_path):
    program, source = tmp_path / "old_program", Path(__file__).with_name("old_program.c")
    old = [f"-I{release}/include", f"-L{release}/lib", "-lflatverbs"]
    subprocess.run(["cc", source, "-o", program, *old], check=True)

    library = built("libflatverbs.so.1")
    environment = os.environ | {"LD_LIBRARY_PATH": str(library.parent), "LD_BIND_NOW": "1"}
    assert str(library) in subprocess.check_output(["ldd", program], env=environment, text=True)
    subprocess.run([program], env=environment, check=True, timeout=120)
