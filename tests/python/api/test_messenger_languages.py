"""The messengers of C, Python and Rust, each talking to the others."""

import os
import subprocess
import sys

import pytest
from api_support import PATIENCE, started

pytestmark = pytest.mark.processes

SIZE = 3_000_001


@pytest.fixture
def echo(root, built):
    def command(language):
        if language == "python":
            return [sys.executable, root / "examples/python/echo.py", "127.0.0.1"]
        if language == "c":
            return [built("echo"), "127.0.0.1"]
        program = root / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/echo"
        if not program.exists():
            pytest.skip("run `cargo build -p flatverbs-examples` first")
        return [program, "127.0.0.1"]

    return command


@pytest.mark.parametrize(("client", "server"), [("c", "rust"), ("rust", "python"), ("python", "c")])
def test_a_long_message_comes_back_and_the_end_is_clean(echo, client, server):
    with started([*echo(server), "0"]) as (process, port):
        arguments = [*echo(client), str(port), str(SIZE)]
        said = subprocess.check_output(arguments, text=True, timeout=PATIENCE)
        _, errors = process.communicate(timeout=PATIENCE)
    assert (said, process.returncode, errors) == (f"{SIZE} bytes came back\n", 0, "")
