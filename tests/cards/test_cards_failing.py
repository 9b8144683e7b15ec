"""A card that fails or is removed ends every wait, by its own name, and can then be closed."""

import asyncio
import ctypes
import gc
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from cards_support import PATIENCE, finish, joined

import flatverbs as fv
from flatverbs import verbs
from flatverbs.testing import connected_pair

KERNEL = ctypes.CDLL(None)


@pytest.fixture(params=["fail", "remove"])
def end_card(request):
    return getattr(KERNEL, f"fakecard_{request.param}_device")


def stalled(dev, kept, **options):
    near, far = connected_pair(dev, recv_depth=1, **options)
    kept += near, far
    near.send(b"fills the receiver")
    return near


@pytest.fixture
def waits(dev):
    """Each kind of wait, by its name, as an object and a method that would never return."""
    kept, ranks = [], joined(dev, 2)
    ranks[0].connect_all(PATIENCE)
    near = stalled(dev, kept)
    operation = near.send(b"stalls")
    with socket.socket() as mute:
        # Until it listens it only keeps the port, which a listener that names it may use.
        mute.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        mute.bind(("127.0.0.1", 0))
        lonely, absent = dev.group(0, 2), dev.group(1, 2, port=mute.getsockname()[1])
        lonely.join([lonely.address, absent.address])
        absent.close()
        mute.listen()
        yield {
            "ticket": (operation, "wait"),
            "drain": (near, "drain"),
            "recv": (near, "recv"),
            "accept": (dev.listen("127.0.0.1"), "accept"),
            "dial": (dev, "dial", *mute.getsockname()),
            "group": (ranks[0], "recv"),
            "member": (ranks[0][1], "recv"),
            "group with no member": (dev.group(0, 2), "recv"),
            "connect_all": (lonely, "connect_all"),
        }
        dev.abort()


def assert_blames_the_card(dev, errors):
    for kind, error in errors.items():
        assert isinstance(error, fv.Error), kind
        assert not isinstance(error, fv.Timeout | fv.PeerClosed), f"{kind}: {error}"
        assert dev.name in str(error), f"{kind}: {error}"


def test_every_blocking_wait_ends(dev, waits, end_card):
    kept = []
    cramped = stalled(dev, kept, backlog=2, post_timeout=PATIENCE)

    def flood():
        while True:
            cramped.send(b"")

    calls = {
        kind: partial(getattr(owner, method), *arguments, PATIENCE)
        for kind, (owner, method, *arguments) in waits.items()
    } | {"room": flood}
    with ThreadPoolExecutor(len(calls)) as pool:
        running = {kind: pool.submit(call) for kind, call in calls.items()}
        with pytest.raises(fv.Timeout):
            cramped.recv(0.05)
        assert [kind for kind, call in running.items() if call.done()] == []
        end_card()
    assert_blames_the_card(dev, {kind: call.exception() for kind, call in running.items()})


def test_every_task_wakes(dev, waits, end_card):
    async def main():
        tasks = [
            asyncio.ensure_future(getattr(owner, f"{method}_async")(*arguments, PATIENCE))
            for owner, method, *arguments in waits.values()
        ]
        done, _ = await asyncio.wait(tasks, timeout=0.05)
        assert not done
        end_card()
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert_blames_the_card(dev, dict(zip(waits, asyncio.run(main()), strict=True)))


def test_new_objects_are_refused_by_the_cards_name(dev, end_card):
    near, _far = connected_pair(dev)
    end_card()
    errors = {}
    for kind, call in {
        "recv": partial(near.recv, PATIENCE),
        "send": partial(near.send, b""),
        "connection": dev.connection,
        "alloc": partial(dev.alloc, 8),
        "listen": partial(dev.listen, "127.0.0.1"),
        "group": partial(dev.group, 0, 1),
    }.items():
        with pytest.raises(fv.Error) as caught:
            call()
        errors[kind] = caught.value
    assert_blames_the_card(dev, errors)


def use_and_close(end_card):
    dev, buffer, kept = fv.open(), bytearray(8), []
    near, region, ranks = stalled(dev, kept), dev.register(buffer, "w"), joined(dev, 2)
    ranks[0].connect_all(PATIENCE)
    listener, operation = dev.listen("127.0.0.1"), near.send(region)
    end_card()
    with pytest.raises(fv.Error, match=dev.name):
        operation.wait(PATIENCE)
    for each in near, region, listener, *ranks:
        each.close()
    buffer.extend(b"is no longer pinned")
    dev.close()
    assert dev.info.registered == 0


def test_closing_succeeds_and_leaves_no_descriptor_and_the_card_can_be_opened_again(end_card):
    def descriptors_after_a_round():
        use_and_close(end_card)
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    assert descriptors_after_a_round() == descriptors_after_a_round()
    dev = fv.open()
    near, _far = connected_pair(dev)
    finish(near, near.send(b"back"))
    dev.abort()


def test_closing_the_device_at_once_reports_the_lost_work(dev, end_card):
    kept = []
    stalled(dev, kept).send(b"stalls")
    end_card()
    with pytest.raises(fv.Error) as caught:
        dev.close(PATIENCE)
    assert_blames_the_card(dev, {"close": caught.value})
    assert dev.closed


@pytest.mark.on("hns")
def test_no_thread_spins_on_a_removed_cards_descriptors(dev, waits):
    """This card has no thread of its own."""
    KERNEL.fakecard_remove_device()
    with pytest.raises(fv.Error):
        waits["recv"][0].recv(PATIENCE)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.03


@pytest.mark.parametrize("event", ["CQ_ERR", "QP_FATAL"])
def test_a_failed_queue_ends_its_own_connection_alone(dev, event):
    bystander, _its_peer = connected_pair(dev)
    _near, newest = connected_pair(dev)
    KERNEL.fakecard_fail_newest(int(verbs.EventType[event]))
    with pytest.raises(fv.Error) as caught:
        newest.recv(PATIENCE)
    assert_blames_the_card(dev, {event: caught.value})
    finish(bystander, bystander.send(b"alive"))


@pytest.mark.on("mlx5")
@pytest.mark.parametrize("event", ["CQ_ERR", "SRQ_ERR"])
@pytest.mark.parametrize("connected", [False, True])
def test_a_failed_queue_that_a_group_shares_ends_its_waits(dev, event, connected):
    ranks = joined(dev, 3)
    if connected:
        ranks[2].connect_all(PATIENCE)
    KERNEL.fakecard_fail_newest(int(verbs.EventType[event]))
    errors = {}
    for kind, call in [("group", ranks[2].recv), ("member", lambda t: ranks[2][0].recv(t))] * 2:
        with pytest.raises(fv.Error) as caught:
            call(10)
        errors[kind] = caught.value
        assert_blames_the_card(dev, errors)
    finish(ranks[0][1], ranks[0][1].send(b"alive"))
