"""The programs in examples/python, and the code in the guide."""

import re
import subprocess

import pytest
from api_support import IN_GUEST, PATIENCE, started
from child_python import run_python

HOST = "127.0.0.1"


def output_of(arguments):
    return subprocess.check_output(arguments, text=True, timeout=PATIENCE)


@pytest.mark.needs("IMMEDIATES")
@pytest.mark.processes
def test_kv_cache_pages_go_from_python_to_rust(example):
    with started(example("rust", "receive_pages", HOST, 0)) as (process, port):
        sent = output_of(example("python", "send_pages", HOST, port))
        received, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, errors) == (0, "")
    assert sent.startswith("sent 1000 pages")
    assert received == sent.replace("sent", "received")


@pytest.mark.processes
@pytest.mark.parametrize(("client", "server"), [("c", "rust"), ("rust", "python"), ("python", "c")])
def test_a_long_message_comes_back_and_the_end_is_clean(example, client, server):
    with started(example(server, "echo", HOST, 0)) as (process, port):
        said = output_of(example(client, "echo", HOST, port, 3_000_001))
        _, errors = process.communicate(timeout=PATIENCE)
    assert (said, process.returncode, errors) == ("3000001 bytes came back\n", 0, "")


@pytest.mark.host
@pytest.mark.parametrize("name", ["counter", "send_pages", "kv_client"])
def test_wrong_arguments_give_the_usage(example, name):
    done = subprocess.run(
        example("python", name, "serve"), capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert f"Usage: {name}.py" in done.stderr


@pytest.mark.needs("ATOMICS")
@pytest.mark.processes
def test_the_counter_and_the_lock_lose_no_update(example):
    rounds = 20 if IN_GUEST else 300
    with started(example("python", "counter", "serve", HOST, 0, 3)) as (server, port):
        clients = [
            subprocess.Popen(example("python", "counter", "work", HOST, port, rounds))
            for _ in range(3)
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
