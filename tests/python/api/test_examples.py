"""The programs in examples/python, and the code in the guide."""

import os
import re
import signal
import subprocess
import sys

import pytest
from api_support import IN_GUEST, PATIENCE, started
from child_python import command, run_python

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


@pytest.mark.processes
def test_the_service_answers_quick_requests_past_a_slow_one(example):
    with started(example("service.py", "serve", HOST, 0)) as (server, port):
        replies = output_of(example("service.py", "call", HOST, port, 600, 0.01, 0, "nan"))
        server.send_signal(signal.SIGTERM)
        assert server.communicate(timeout=PATIENCE) == ("", "")
    assert replies.splitlines() == [
        "600: timed out",
        "0.01: worked for 0.01 s",
        "0: worked for 0 s",
        "nan: not a number of seconds below 10000",
    ]


@pytest.mark.host
def test_the_service_goes_on_when_a_client_does_not_fit(root, dev):
    source = """
        import runpy
        accept, refusals = fv.Listener.accept_async, [fv.OutOfMemory("the locked-memory limit")]

        async def accept_all_but_the_second(listener):
            conn = await accept(listener)
            if clients and refusals:
                raise refusals.pop()
            clients.append(conn)
            return conn

        clients, fv.Listener.accept_async = [], accept_all_but_the_second
        runpy.run_path(sys.argv.pop(1), run_name="__main__")
    """
    with started(command(source, root / "examples/python/service.py", "serve", HOST, 0)) as found:
        server, port = found
        first, _second, third = (dev.dial(HOST, port) for _ in range(3))
        assert server.stderr.readline() == "turned a client away: the locked-memory limit\n"
        for client in first, third:
            client.send(b"0")
            assert client.recv(PATIENCE).data == b"worked for 0 s"


@pytest.mark.host
@pytest.mark.parametrize("name", ["counter.py", "send_pages.py", "service.py"])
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
