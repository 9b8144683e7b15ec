"""Transfers over the test bed's link between rxe1 and rxe2, while it loses packets or is down."""

import json
import random
import subprocess
import time
from pathlib import Path

import pytest

import flatverbs as fv

pytestmark = pytest.mark.guest

WIRES = ["wire1", "wire2"]
PATIENCE = 120


def run(command):
    return subprocess.run(command.split(), check=True, stdout=subprocess.PIPE).stdout


@pytest.fixture
def ends():
    """A device at each end of the link, and the connection from the first to the second."""
    with fv.open("rxe1") as near, fv.open("rxe2") as far:
        conn, peer = near.connection(), far.connection()
        conn.connect(peer.endpoint)
        peer.connect(conn.endpoint)
        yield near, far, conn


@pytest.fixture
def lost_packets():
    """Loses 5% of the packets each way, and gives a function that counts them."""
    for wire in WIRES:
        run(f"tc qdisc add dev {wire} root netem loss 5%")
    yield lambda wire: json.loads(run(f"tc -s -j qdisc show dev {wire}"))[0]["drops"]
    for wire in WIRES:
        run(f"tc qdisc delete dev {wire} root")


def is_active(device):
    return "ACTIVE" in Path(f"/sys/class/infiniband/{device}/ports/1/state").read_text()


@pytest.fixture
def take_link_down():
    yield lambda: run("ip link set wire1 down")
    run("ip link set wire1 up")
    deadline = time.monotonic() + PATIENCE
    while not (is_active("rxe1") and is_active("rxe2")):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_transfer_with_5_percent_packet_loss_arrives_intact(ends, lost_packets):
    near, far, conn = ends
    data = random.Random(0).randbytes(1 << 20)
    written, read_back = bytearray(len(data)), bytearray(len(data))
    target = far.register(written, remote="rw")

    conn.write(near.register(bytearray(data)), target.remote).wait(PATIENCE)
    assert written == data
    conn.read(near.register(read_back), target.remote).wait(PATIENCE)
    assert read_back == data
    assert all(lost_packets(wire) > 0 for wire in WIRES)


def test_a_link_taken_down_is_named_in_the_error(ends, take_link_down):
    _, far, conn = ends
    target = far.alloc(8, remote="w")
    conn.write(b"up", target.remote).wait(PATIENCE)

    take_link_down()
    with pytest.raises(fv.Error, match=r"rxe1.* is down"):
        conn.write(b"down", target.remote).wait(PATIENCE)
    with pytest.raises(fv.Error, match=r"rxe1.* is down"):
        fv.open("rxe1")
