"""Waits on an event loop."""

import asyncio
import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_support import PATIENCE, stall

import flatverbs as fv
from flatverbs._aio import _POLLS
from flatverbs.testing import connected_pair


def on_a_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), PATIENCE))

    return run


async def asleep(awaitable, turns=_POLLS + 5):
    task = asyncio.ensure_future(awaitable)
    for _ in range(turns):
        await asyncio.sleep(0)
    assert not task.done()
    return task


@on_a_loop
async def test_dialling_accepting_and_every_operation_are_awaitable(dev):
    threads = threading.active_count()
    region, copy = dev.alloc(16, remote="rwa", grantable=True), dev.alloc(8)
    async with dev.listen("127.0.0.1") as listener:
        accepting = await asleep(listener.accept_async())
        async with await dev.dial_async("127.0.0.1", listener.port) as client:
            server = await accepting
            await client.write(b"12345678", region.remote[8:])
            await client.read(copy, region.remote[8:])
            assert await client.fetch_add(region.remote, 2) == 0
            await client.revoke(await client.grant(region, "r"))
            client.send(copy)
            await client.drain_async()
    assert (await server.recv_async()).data == b"12345678"
    with pytest.raises(fv.PeerClosed):
        await server.recv_async()
    assert threading.active_count() == threads


@on_a_loop
async def test_dialling_resolves_a_name(dev):
    with dev.listen("127.0.0.1") as listener:
        client = await dev.dial_async("localhost", listener.port)
        assert (await listener.accept_async()).info.remote.qp_num == client.endpoint.qp_num


@on_a_loop
async def test_many_tasks_share_a_connection(pair):
    left, right = pair
    receives = [asyncio.ensure_future(right.recv_async()) for _ in range(200)]
    await asyncio.gather(*(left.send(b"", imm=number) for number in range(200)))
    assert sorted(message.imm for message in await asyncio.gather(*receives)) == list(range(200))


@on_a_loop
async def test_an_earlier_operation_is_not_held_up_by_a_wait_for_a_later_one(dev):
    left, right = connected_pair(dev, recv_depth=1)
    _, early, late = (left.send(b"") for _ in range(3))
    waiting_late, waiting_early = await asleep(late), await asleep(early)
    right.recv()
    await waiting_early
    assert not waiting_late.done()


@pytest.mark.parametrize("head_start", [1, _POLLS // 2, _POLLS + 5])
@pytest.mark.parametrize("turns", range(5))
@on_a_loop
async def test_cancelling_a_receive_at_any_moment_loses_no_message(pair, turns, head_start):
    left, right = pair
    first, second = [await asleep(right.recv_async(), head_start) for _ in range(2)]
    left.send(b"only one").wait()
    for _ in range(turns):
        await asyncio.sleep(0)
    assert (await (second if first.cancel() else first)).data == b"only one"


@on_a_loop
async def test_each_wait_takes_a_timeout(dev, pair):
    resume = stall(*pair)
    operation = pair[0].send(b"")
    listener, group = dev.listen("127.0.0.1"), dev.group(0, 1)
    for wait in operation.wait_async, pair[0].recv_async, listener.accept_async, group.recv_async:
        with pytest.raises(fv.Timeout, match=r"waited 0\.01 s"):
            await wait(0.01)
    resume()
    await operation


@on_a_loop
async def test_closing_wakes_every_task(dev, pair):
    stall(*pair)
    listener = dev.listen("127.0.0.1")
    waits = pair[0].recv_async(), pair[0].recv_async(), pair[0].send(b""), listener.accept_async()
    tasks = [await asleep(wait) for wait in waits]
    pair[0].abort()
    listener.close()
    ends = await asyncio.gather(*tasks, return_exceptions=True)
    assert [type(end) for end in ends] == [fv.Closed] * 4


@on_a_loop
async def test_an_idle_wait_leaves_the_loop_asleep(pair):
    selector, turns = asyncio.get_running_loop()._selector, []
    select = selector.select
    selector.select = lambda timeout: turns.append(None) or select(timeout)
    descriptors = len(selector.get_map())
    pair[1].send(b"unread, on the waiting side").wait()
    with pytest.raises(fv.Timeout):
        await pair[1].recv_async(0.2)
    assert len(turns[_POLLS:]) < 15
    assert len(selector.get_map()) == descriptors


@pytest.mark.host
@on_a_loop
async def test_only_a_slow_answer_needs_the_loops_reader(pair):
    def refuse(*_):
        raise OSError("no room for a reader")

    left, right = pair
    loop = asyncio.get_running_loop()
    loop.add_reader = refuse
    loop.call_soon(loop.call_soon, lambda: right.send(b"soon").wait(PATIENCE))
    assert (await left.recv_async()).data == b"soon"
    ends = await asyncio.gather(left.recv_async(), left.recv_async(), return_exceptions=True)
    assert [str(end) for end in ends] == ["no room for a reader"] * 2


@pytest.mark.host
@on_a_loop
async def test_tasks_that_retry_after_a_refused_reader_start_afresh(pair):
    def refuse_once(*_):
        del loop.add_reader
        raise OSError("no room for a reader")

    async def receive():
        with pytest.raises(OSError, match="no room for a reader"):
            await left.recv_async()
        return (await left.recv_async(PATIENCE)).data

    left, right = pair
    loop = asyncio.get_running_loop()
    loop.add_reader = refuse_once
    both = await asleep(asyncio.gather(receive(), receive()), 3 * _POLLS)
    right.send(b"one")
    right.send(b"two")
    assert await both == [b"one", b"two"]


def test_loops_on_several_threads_share_a_connection(dev, pair):
    word = dev.alloc(8, remote="a")

    async def count():
        return [await pair[0].fetch_add(word.remote, 1).wait_async(PATIENCE) for _ in range(100)]

    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(asyncio.run, count()) for _ in range(3)]
    assert sorted(value for run in runs for value in run.result()) == list(range(300))


@on_a_loop
async def test_a_groups_members_and_the_group_wait_together(dev):
    groups = [dev.group(rank, 3) for rank in range(3)]
    for group in groups:
        group.join(each.address for each in groups)
    await asyncio.gather(*(group.connect_all_async() for group in groups))
    from_two = await asleep(groups[0][2].recv_async())
    await groups[1][0].send(b"one")
    assert (await groups[0].recv_async()).rank == 1
    async with groups[2]:
        groups[2][0].send(b"two")
    assert (await from_two).data == b"two"
