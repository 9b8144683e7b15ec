"""Cancelling operations. tests/c/level2/test_cancel.c has the finer cases."""

import asyncio
import subprocess
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import pytest
from api_support import PATIENCE, RECV_DEPTH, eventually, stall
from child_python import command

import flatverbs as fv
from flatverbs._native import lib
from flatverbs.testing import connected_pair


@pytest.fixture
def stalled(dev):
    """A connection whose card holds part of a batch, and what lets that go."""
    conn, peer = connected_pair(dev, recv_depth=RECV_DEPTH, send_depth=8)
    source, target = dev.register(b"x" * 64), dev.alloc(64, remote="w")
    resume = stall(conn, peer)
    eventually(lambda: conn.info.pending_send == 1)  # so that no slot comes free later
    imm = 1 if fv.Features.IMMEDIATES in dev.info.features else None
    begun = conn.write_many(source, range(32), target.remote, range(32), 1, imm=imm)
    yield conn, peer, target, begun, resume
    conn.abort()


@pytest.mark.needs("IMMEDIATES")  # iWARP has none, and holds stalled work back whole
def test_a_wait_ends_with_the_pieces_that_are_on_the_card(stalled):
    conn, peer, target, begun, resume = stalled
    assert begun.cancel() is True
    assert not begun.done()
    with pytest.raises(fv.Timeout):
        begun.wait(0.02)
    after = conn.send(b"after")
    assert after.cancel() is False
    resume()
    with pytest.raises(fv.Cancelled, match="may have landed"):
        begun.wait(PATIENCE)
    after.wait(PATIENCE)
    assert peer.recv(PATIENCE).data == b"after"
    assert bytes(target[8:]) == bytes(56)
    assert begun.cancel() is True


def test_drain_and_close_pass_over_cancelled_work_but_wait_for_the_rest(stalled):
    conn, _, target, _, resume = stalled
    last = conn.write(b"late", target.remote[60:])
    assert last.cancel()
    assert last.done()
    with pytest.raises(fv.Timeout):
        conn.drain(0.02)
    resume()
    conn.drain(PATIENCE)
    asyncio.run(conn.drain_async(PATIENCE))
    conn.close()
    assert bytes(target) == b"x" * 32 + bytes(32)


def test_a_messenger_closes_over_cancelled_work(dev):
    with dev.listen("127.0.0.1") as listener:
        conn, target = dev.dial("127.0.0.1", listener.port), dev.alloc(8, remote="w")
        link = fv.Messenger(conn)
        conn.write(b"kept", target.remote)
        assert conn.write(b"gone", target.remote[4:]).cancel()
        with fv.Messenger(listener.accept()):
            link.close()
    assert bytes(target) == b"kept" + bytes(4)


@pytest.mark.host
@pytest.mark.processes
def test_the_work_before_a_cancelled_write_is_finished_at_exit(dev):
    target = dev.alloc(8, remote="w")
    with dev.listen("127.0.0.1") as listener:
        source = f"""
            import flatverbs as fv
            conn = fv.open().dial("127.0.0.1", {listener.port})
            theirs = fv.RemoteRegion.parse("{target.remote}")
            conn.write(b"kept", theirs)
            print(conn.write(b"gone", theirs[4:]).cancel(), flush=True)
        """
        with subprocess.Popen(command(source), stdout=PIPE, stderr=PIPE, text=True) as child:
            assert child.stdout.readline() == "True\n"
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(0.2)
            with listener.accept(PATIENCE):
                assert child.communicate(timeout=PATIENCE) == ("", "")
    assert bytes(target) == b"kept" + bytes(4)


def test_those_who_wait_for_work_that_has_not_begun_are_woken(stalled):
    conn, _, target, begun, _ = stalled
    operation = conn.write(b"late", target.remote)

    async def main(pool):
        ahead = asyncio.create_task(begun.wait_async())
        waits = [asyncio.ensure_future(operation), asyncio.wrap_future(pool.submit(operation.wait))]
        for _ in range(100):
            await asyncio.sleep(0)
        assert operation.cancel()
        for wait in waits:
            with pytest.raises(fv.Cancelled):
                await asyncio.wait_for(wait, PATIENCE)
        assert ahead.cancel()

    with ThreadPoolExecutor() as pool:
        asyncio.run(main(pool))


@pytest.mark.host
def test_an_operation_remembers_longer_than_its_connection(stalled):
    conn, peer, target, begun, resume = stalled
    assert begun.cancel()
    for _ in range(lib.FV_CANCELS_KEPT):
        conn.write(b"kept", target.remote)
        assert conn.write(b"gone", target.remote).cancel()
    resume()
    conn.drain(PATIENCE)
    with pytest.raises(fv.Cancelled):
        begun.wait()
    assert peer.info.messages == 0
