"""Transfers over the test bed's link between rxe1 and rxe2, while it loses packets or is down."""

import json
import random
import subprocess
from pathlib import Path

import pytest
from api_support import eventually
from child_python import run_python

import flatverbs as fv

pytestmark = pytest.mark.guest

WIRES = ["wire1", "wire2"]
PATIENCE = 120


def run(command):
    return subprocess.run(command.split(), check=True, stdout=subprocess.PIPE).stdout


@pytest.fixture
def ends():
    """The device at each end of the link."""
    with fv.open("rxe1") as near, fv.open("rxe2") as far:
        yield near, far


def connect(near, far, **options):
    conn, peer = near.connection(**options), far.connection(**options)
    conn.connect(peer.endpoint)
    peer.connect(conn.endpoint)
    return conn, peer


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
    eventually(lambda: is_active("rxe1") and is_active("rxe2"))


def test_pages_arrive_intact_through_5_percent_packet_loss(ends, lost_packets):
    near, far = ends
    conn, _peer = connect(near, far)
    source, target = near.alloc(32 * 4096), far.alloc(32 * 4096, remote="w")
    pages = range(0, len(source), 4096)
    noise = random.Random(0)

    while lost_packets("wire1") < 5:
        source.memory[:] = noise.randbytes(len(source))
        conn.write_many(source, pages, target.remote, pages, 4096).wait(PATIENCE)
        assert bytes(target) == bytes(source)


def test_a_long_write_and_read_arrive_intact_through_5_percent_packet_loss(ends, lost_packets):
    near, far = ends
    # Soft-RoCE counts each loss within one long write as a retry, even while the write advances.
    conn, _peer = connect(near, far, retry_cnt=7, ack_timeout=14)
    data = random.Random(0).randbytes(2 << 20)
    source, copy = near.register(bytearray(data)), near.alloc(len(data))
    target = far.alloc(len(data), remote="rw")

    conn.write(source, target.remote).wait(PATIENCE)
    assert bytes(target) == data
    conn.read(copy, target.remote).wait(PATIENCE)
    assert bytes(copy) == data
    assert all(lost_packets(wire) > 0 for wire in WIRES)


def test_atomics_behind_writes_give_the_right_values_through_packet_loss(ends, lost_packets):
    near, far = ends
    conn, _peer = connect(near, far, retry_cnt=7, ack_timeout=13)
    source, target = near.alloc(40000), far.alloc(8 + 40000, remote="wa")
    count = 0
    while lost_packets("wire2") < 15:
        adds = []
        for length in (1, 5000, 40000) * 5:
            conn.write(source[:length], target.remote[8:])
            adds.append(conn.fetch_add(target.remote, 1))
            conn.write(b"x" * 160, target.remote[8:])
        assert [add.wait(PATIENCE) for add in adds] == list(range(count, count + len(adds)))
        count += len(adds)


def test_a_write_that_the_path_cannot_carry_is_not_blamed_on_the_peer(ends):
    near, far = ends
    conn, _peer = connect(near, far, ack_timeout=14)
    source, target = near.alloc(1600), far.alloc(1600, remote="w")
    conn.write(source, target.remote).wait(PATIENCE)
    run("ip link set wire2 mtu 1500")
    try:
        with pytest.raises(fv.RequestFailed, match=r"a write of .* MTU of 4096"):
            conn.write(source, target.remote).wait(PATIENCE)
        assert far.connection().endpoint.mtu == 1024
    finally:
        run("ip link set wire2 mtu 9000")


def test_a_removed_device_is_named_and_can_be_closed():
    """A removal waits for each process that has opened the device, so this makes a new one."""
    source = """
        import subprocess
        device = fv.open("rxe9")
        listener = device.listen("198.51.100.1", setup="rdma_cm")
        ends = device.dial("198.51.100.1", listener.port, setup="rdma_cm"), listener.accept()
        quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
        removal = subprocess.Popen(["rdma", "link", "delete", "rxe9"], **quiet)
        removal.returncode = 0  # it outlives us
        for wait in listener.accept, *(end.recv for end in ends):
            try:
                wait(60)
            except fv.Error as error:
                print("rxe9 was removed" in str(error) or error)
        device.close()
    """
    run("ip link add spare type veth peer name spare2")
    try:
        for step in "addr add 198.51.100.1/24 dev spare", "link set spare up", "link set spare2 up":
            run(f"ip {step}")
        run("rdma link add rxe9 type rxe netdev spare")
        assert run_python(source) == "True\n" * 3
    finally:
        run("ip link delete spare")


def test_a_link_taken_down_is_named_in_the_error(ends, take_link_down):
    near, far = ends
    conn, _peer = connect(near, far)
    target = far.alloc(8, remote="w")
    conn.write(b"up", target.remote).wait(PATIENCE)

    take_link_down()
    with pytest.raises(fv.Error, match=r"rxe1.* is down"):
        conn.write(b"down", target.remote).wait(PATIENCE)
    with pytest.raises(fv.Error, match=r"rxe1.* is down"):
        fv.open("rxe1")
