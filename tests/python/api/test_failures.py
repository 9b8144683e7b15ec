"""Each failure says which operation, which peer, and the likely cause."""

import errno
import re
import socket
import time

import pytest
from api_support import PATIENCE, stall

import flatverbs as fv
from flatverbs import testing

REM_ACCESS_ERR = 10


def fails(kind, conn, operation, cause, call):
    with pytest.raises(kind) as caught:
        call()
    for words in operation, re.escape(conn.info.peer), cause:
        assert re.search(words, str(caught.value)), caught.value
    return caught.value


def forged(region, **changes):
    return fv.RemoteRegion(**region.remote.to_dict() | changes)


def test_a_wrong_key(dev, dialled):
    conn, region = dialled[0], dev.alloc(8, remote="w")
    operation = conn.write(region, forged(region, rkey=region.remote.rkey ^ 0x55))
    error = fails(fv.RequestFailed, conn, "write", "key", operation.wait)
    assert (error.errno, error.status) == (errno.EIO, conn.info.status)
    assert error.status == REM_ACCESS_ERR or fv.Features.ENDPOINTS not in dev.info.features
    with pytest.raises(fv.RequestFailed, match=re.escape(str(error))):
        conn.send(b"later calls point to the first failure")


def test_an_access_out_of_bounds(dev, dialled):
    conn, small, large = dialled[0], dev.alloc(8, remote="r"), dev.alloc(8192)
    fails(fv.OutOfBounds, conn, "read", "bounds", lambda: conn.read(large, small.remote))
    operation = conn.read(large, forged(small, length=8192))
    fails(fv.RequestFailed, conn, "read", "bounds", operation.wait)


@pytest.mark.needs("ATOMICS")
def test_a_missing_permission(dev, dialled):
    conn, region = dialled[0], dev.alloc(8, remote="r")
    fails(fv.AccessDenied, conn, "write", "permission", lambda: conn.write(region, region.remote))
    operation = conn.fetch_add(forged(region, access="a"), 1)
    fails(fv.RequestFailed, conn, "fetch_add", "permission", operation.wait)


def test_a_message_too_long(dialled):
    conn = dialled[0]
    fails(fv.MessageTooLong, conn, "send", "max_message", lambda: conn.send(bytes(4097)))


def test_a_stalled_receiver(dialled):
    conn = dialled[0]
    stall(*dialled)
    with pytest.raises(fv.Timeout):
        conn.drain(0.05)
    fails(fv.Timeout, conn, "send", "recv", lambda: conn.send(b"").wait(0.01))


def test_dialling_nobody_is_refused(dev):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionRefusedError, match=str(bound.getsockname()[1])):
            dev.dial(*bound.getsockname())


def test_listening_on_a_port_that_is_taken(dev):
    with dev.listen("127.0.0.1") as first, pytest.raises(fv.AddressInUse, match=str(first.port)):
        dev.listen("127.0.0.1", first.port)


@pytest.mark.host
@pytest.mark.parametrize("status", ["REM_ACCESS_ERR", REM_ACCESS_ERR])
def test_an_injected_fault_fails_the_chosen_request(rdma_pair, status):
    left, _ = rdma_pair
    with testing.faults(fail_request=2, fail_status=status):
        left.send(b"first").wait(PATIENCE)
        with pytest.raises(fv.RequestFailed) as caught:
            left.send(b"second").wait(PATIENCE)
    assert caught.value.status == REM_ACCESS_ERR


@pytest.mark.host
def test_an_injected_delay_holds_completions_back(rdma_pair):
    with testing.faults(delay=0.05):
        start = time.monotonic()
        rdma_pair[0].send(b"").wait(PATIENCE)
        assert time.monotonic() - start >= 0.05


@pytest.mark.host
def test_the_port_is_down_for_the_block_alone():
    with testing.faults(port_down=True), pytest.raises(fv.PortDown):
        fv.open("soft0")
    fv.open("soft0").close()


@pytest.mark.host
def test_the_trace_explains_a_failed_request(dev, pair, capfd):
    region = dev.alloc(8, remote="w")
    with testing.trace(), pytest.raises(fv.RequestFailed):
        pair[0].write(region, forged(region, rkey=0xABCDE)).wait(PATIENCE)
    assert "abcde" in capfd.readouterr().err
