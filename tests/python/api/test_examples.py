"""The programs in examples/python, and the code in the guide."""

import os
import re
import subprocess
import sys

import pytest
from api_support import IN_GUEST, PATIENCE, started
from child_python import run_python

HOST = "127.0.0.1"


@pytest.fixture
def example(root):
    return lambda name, *more: [sys.executable, root / "examples/python" / name, *map(str, more)]


def output_of(arguments):
    return subprocess.check_output(arguments, text=True, timeout=PATIENCE)


@pytest.mark.needs("IMMEDIATES")
@pytest.mark.processes
def test_kv_cache_pages_go_from_python_to_rust(root, example):
    receiver = root / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/receive_pages"
    if not receiver.exists():
        pytest.skip("run `cargo build -p flatverbs-examples` first")
    with started([receiver, HOST, "0"]) as (process, port):
        sent = output_of(example("send_pages.py", HOST, port))
        received, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, errors) == (0, "")
    assert sent.startswith("sent 1000 pages")
    assert received == sent.replace("sent", "received")


@pytest.mark.host
@pytest.mark.parametrize("name", ["counter.py", "send_pages.py", "kv_client.py"])
def test_wrong_arguments_give_the_usage(example, name):
    done = subprocess.run(example(name, "serve"), capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"Usage: {name}" in done.stderr


@pytest.mark.needs("ATOMICS")
@pytest.mark.processes
def test_the_counter_and_the_lock_lose_no_update(example):
    rounds = 20 if IN_GUEST else 300
    with started(example("counter.py", "serve", HOST, 0, 3)) as (server, port):
        clients = [
            subprocess.Popen(example("counter.py", "work", HOST, port, rounds)) for _ in range(3)
        ]
        assert [client.wait(PATIENCE) for client in clients] == [0, 0, 0]
        totals = f"counter {3 * rounds}, balance {3 * rounds}\n"
        assert server.communicate(timeout=PATIENCE) == (totals, "")


@pytest.mark.host
def test_the_code_in_the_guide_runs(root):
    guide = (root / "docs/python.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```$", guide, re.DOTALL | re.MULTILINE)
    assert len(blocks) > 5
    assert run_python("\n".join(blocks)) == ""
