"""Long runs leave memory, descriptors and threads flat. Each has a process to itself."""

import json
import textwrap

import pytest
from api_support import IN_GUEST
from child_python import run_python

MEASURE = """
import ctypes, json, os
from pathlib import Path

def usage():
    ctypes.CDLL(None).malloc_trim(0)  # or free pages of the heap would count, once touched
    with open("/proc/self/statm") as statm:
        resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    names = [task.read_text().strip() for task in Path("/proc/self/task").glob("*/comm")]
    assert names.count("fv-worker") <= 8, "a device starts up to 8 workers, on demand"
    return dict(
        resident=resident,
        objects=sys.getallocatedblocks(),
        descriptors=len(os.listdir("/proc/self/fd")),
        threads=len(names) - names.count("fv-worker"),
        registered=dev.info.registered,
    )

rounds = int(sys.argv[1])
for _ in range(rounds // 10):
    step()
before = usage()
for _ in range(rounds):
    step()
print(json.dumps({name: value - before[name] for name, value in usage().items()}))
"""


def assert_flat(source, rounds):
    growth = json.loads(run_python(textwrap.dedent(source) + MEASURE, rounds))
    assert growth.pop("resident") < 1 << 20
    assert growth.pop("objects") < 500
    assert growth == {"descriptors": 0, "threads": 0, "registered": 0}


@pytest.mark.host
def test_a_million_operations():
    source = """
        dev = fv.open()
        left, right = connected_pair(dev)
        local, far = dev.alloc(4096), dev.alloc(4096, remote="rwa")
        peer = far.remote

        def step():
            left.read(dev.register(bytearray(64)), peer)
            for at in range(9):
                for _ in range(8):
                    left.write(local[at : at + 8], peer[at + 8 : at + 16])
                left.fetch_add(peer, 1)
                left.send(b"hello").wait()
                right.recv()
    """
    assert_flat(source, 10_000)


def test_ten_thousand_connections():
    source = """
        dev = fv.open()
        listener = dev.listen("127.0.0.1", recv_depth=2)

        def step():
            with dev.dial("127.0.0.1", listener.port, recv_depth=2) as client:
                with listener.accept() as server:
                    client.send(b"hello").wait()
                    server.recv()
    """
    assert_flat(source, 30 if IN_GUEST else 10_000)
