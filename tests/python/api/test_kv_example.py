"""The key-value store in examples/: its server in C, and its clients in Python and Rust."""

import subprocess
from pathlib import Path

import pytest
from api_support import PATIENCE, eventually, pattern, started
from child_python import command

import flatverbs as fv

pytestmark = pytest.mark.processes

HOST = "127.0.0.1"
SIZE = 100_001
FULL = b"-no room for the value"


@pytest.fixture
def server(built):
    """Has room for two values of SIZE bytes, and must outlive whatever its clients do."""
    with started([built("kv_server"), HOST, "0", str(2 * SIZE)]) as (process, port):
        process.port = port
        yield process
        assert process.poll() is None, process.stderr.read()


@pytest.fixture
def run(example, server):
    def run(language, verb, key, value=b""):
        arguments = example(language, "kv_client", HOST, server.port, verb, key)
        done = subprocess.run(arguments, input=value, capture_output=True, timeout=PATIENCE)
        return done.returncode, done.stdout, done.stderr

    return run


def sockets_of(process):
    return sum(link.is_socket() for link in Path(f"/proc/{process.pid}/fd").iterdir())


def ask(conn, request):
    conn.send(request)
    return conn.recv(PATIENCE).data


def put(dev, conn, key, value):
    with dev.register(value, remote="r") as source:
        return ask(conn, b"P" + source.remote.to_bytes() + key)


def read(dev, conn, answer):
    remote = fv.RemoteRegion.from_bytes(answer.removeprefix(b"+"))
    with dev.alloc(remote.length) as value:
        conn.read(value, remote).wait(PATIENCE)
        return bytes(value.memory)


@pytest.mark.parametrize(("writer", "reader"), [("python", "rust"), ("rust", "python")])
@pytest.mark.parametrize("size", [SIZE, pytest.param(0, marks=pytest.mark.host)])
def test_one_language_gets_what_the_other_put(run, writer, reader, size):
    assert run(writer, "put", "clé", pattern(size)) == (0, b"", b"")
    assert run(reader, "get", "clé") == (0, pattern(size), b"")


@pytest.mark.host
@pytest.mark.parametrize("language", ["python", "rust"])
def test_a_refusal_is_one_line(run, language):
    assert run(language, "get", "absent") == (1, b"", b"kv_client: no such key\n")
    refusal = b"kv_client: no room for the value\n"
    assert run(language, "put", "big", bytes(2 * SIZE + 1)) == (1, b"", refusal)


@pytest.mark.host
def test_a_replaced_value_stays_until_its_reader_moves_on(dev, server):
    old, new = pattern(SIZE, 1), pattern(SIZE, 2)
    with dev.dial(HOST, server.port) as writer, dev.dial(HOST, server.port) as reader:
        assert put(dev, writer, b"key", old) == b"+"
        answer = ask(reader, b"Gkey")
        assert put(dev, writer, b"key", new) == b"+"
        assert put(dev, writer, b"other", new) == FULL
        assert read(dev, reader, answer) == old
        assert read(dev, reader, ask(reader, b"Gkey")) == new
        assert put(dev, writer, b"other", new) == b"+"


@pytest.mark.host
def test_a_killed_reader_leaves_no_value_and_no_socket(dev, server):
    source = """
        conn = fv.open().dial(sys.argv[1], int(sys.argv[2]))
        conn.send(b"Gkey")
        print(len(conn.recv().data), flush=True)
        conn.recv()
    """
    with dev.dial(HOST, server.port) as writer:
        assert put(dev, writer, b"key", bytes(SIZE)) == b"+"
        before = sockets_of(server)
        with started(command(source, HOST, server.port)) as (_, answer_length):
            assert answer_length == 33
            assert sockets_of(server) > before
            assert put(dev, writer, b"key", bytes(SIZE)) == b"+"
            assert put(dev, writer, b"other", bytes(SIZE)) == FULL
        eventually(lambda: put(dev, writer, b"other", bytes(SIZE)) == b"+")
        eventually(lambda: sockets_of(server) <= before)


def test_a_put_that_fails_stores_nothing_and_frees_its_memory(dev, server):
    with dev.alloc(SIZE, remote="r") as gone:
        stale = gone.remote.to_bytes()
    with dev.dial(HOST, server.port) as conn, dev.dial(HOST, server.port) as careless:
        with pytest.raises(fv.Error) as failure:
            ask(careless, b"P" + stale + b"new")
        assert not isinstance(failure.value, TimeoutError)
        assert ask(conn, b"Gnew") == b"-no such key"
        eventually(lambda: put(dev, conn, b"key", bytes(2 * SIZE)) == b"+")


@pytest.mark.host
def test_bad_requests_are_refused(dev, server):
    bad_key = b"-a key has 1 to 255 bytes"
    with dev.dial(HOST, server.port) as conn:
        for request, answer in [
            (b"Xkey", b"-unknown request"),
            (b"G", bad_key),
            (b"G" + bytes(256), bad_key),
            (b"G" + bytes(4095), bad_key),
            (b"G" + bytes(255), b"-no such key"),
            (b"Pshort", bad_key),
            (b"P" + bytes(32) + b"key", b"-not a remote region"),
        ]:
            assert ask(conn, request) == answer
        with pytest.raises(fv.PeerClosed):
            ask(conn, b"")


@pytest.mark.host
def test_a_full_table_refuses_only_new_keys(dev, server):
    with dev.dial(HOST, server.port) as conn:
        assert {put(dev, conn, b"%d" % key, b"") for key in range(1024)} == {b"+"}
        assert put(dev, conn, b"new", b"value") == b"-no room for the key"
        assert ask(conn, b"Gnew") == b"-no such key"
        assert put(dev, conn, b"7", bytes(2 * SIZE)) == b"+"
