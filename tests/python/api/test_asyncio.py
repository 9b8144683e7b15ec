"""Waits on an event loop."""

import asyncio
import errno
import functools
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_support import PATIENCE, stall

import flatverbs as fv
from flatverbs._aio import _POLLS
from flatverbs._message import _Slot
from flatverbs._waiting import AWAITS_PER_TURN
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


@pytest.mark.needs("ATOMICS", "GRANTS")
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
        assert (await listener.accept_async()).info.remote.qp_num == client.info.local.qp_num


@on_a_loop
async def test_many_tasks_share_a_connection(pair):
    left, right = pair
    receives = [asyncio.ensure_future(right.recv_async()) for _ in range(200)]
    await asyncio.gather(*(left.send(bytes([number])) for number in range(200)))
    assert sorted(message.data[0] for message in await asyncio.gather(*receives)) == list(
        range(200)
    )


@on_a_loop
async def test_an_earlier_operation_is_not_held_up_by_a_wait_for_a_later_one(dev):
    left, right = connected_pair(dev, recv_depth=1)
    _, early, late = (left.send(b"") for _ in range(3))
    waiting_late, waiting_early = await asleep(late), await asleep(early)
    right.recv()
    await waiting_early
    assert not waiting_late.done()
    right.recv()
    await waiting_late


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


@pytest.mark.needs("ENDPOINTS")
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


@pytest.mark.needs("ATOMICS")
def test_loops_on_several_threads_share_a_connection(dev, pair):
    word = dev.alloc(8, remote="a")

    async def count():
        return [await pair[0].fetch_add(word.remote, 1).wait_async(PATIENCE) for _ in range(100)]

    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(asyncio.run, count()) for _ in range(3)]
    assert sorted(value for run in runs for value in run.result()) == list(range(300))


@pytest.mark.needs("ENDPOINTS")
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


@pytest.mark.parametrize(
    "verb",
    ["send", "write", "write_many", pytest.param("fetch_add", marks=pytest.mark.needs("ATOMICS"))],
)
@on_a_loop
async def test_a_post_on_a_loop_goes_beyond_the_backlog(dev, verb):
    left, right = connected_pair(dev, recv_depth=1, backlog=4, post_timeout=0)
    resume, region = stall(left, right), dev.alloc(8, remote="a" if verb == "fetch_add" else "w")
    arguments = {
        "send": [b"x"],
        "write": [b"x", region.remote],
        "write_many": [region, [0], region.remote, [4], 4],
        "fetch_add": [region.remote, 1],
    }[verb]
    operations = [getattr(left, verb)(*arguments) for _ in range(50)]
    resume()
    for _ in range(50 if verb == "send" else 0):
        await right.recv_async()
    await operations[-1]
    assert all(operation.done() for operation in operations)


@pytest.mark.host
@on_a_loop
async def test_a_post_beyond_the_hard_limit_is_refused_at_once(dev, pair):
    stall(*pair)
    data, target = bytes(256 << 20), fv.RemoteRegion(0, 256 << 20, 1, "w")
    for _ in range(4):
        pair[0].write(data, target)
    with pytest.raises(fv.OutOfMemory) as caught:
        list(map(pair[0].write, [data] * 5, [target] * 5))
    assert caught.value.errno == errno.ENOBUFS


@pytest.mark.parametrize("owner", ["connection", "device"])
@on_a_loop
async def test_closing_lets_the_loop_finish_the_work(dev, owner):
    closing = fv.open()
    with dev.listen("127.0.0.1", recv_depth=1) as listener:
        client = await closing.dial_async("127.0.0.1", listener.port)
        server = await listener.accept_async()
    for number in range(10):
        client.send(bytes([number]))
    closed = await asleep((client if owner == "connection" else closing).close_async(PATIENCE))
    assert [(await server.recv_async()).data[0] for _ in range(10)] == list(range(10))
    await closed
    assert client.closed


@pytest.mark.parametrize("wait", ["recv", "operation"])
@on_a_loop
async def test_awaits_that_are_ready_at_once_give_other_tasks_turns(dev, wait):
    left, right = connected_pair(dev, recv_depth=128, max_message=64)
    operations = [left.send(b"") for _ in range(100)]
    left.drain(PATIENCE)
    done, turns = 0, [0]

    def take_a_turn():
        turns.append(done)
        if done < len(operations):
            asyncio.get_running_loop().call_soon(take_a_turn)

    take_a_turn()
    for operation in operations:
        await (right.recv_async() if wait == "recv" else operation)
        done += 1
    assert max(b - a for a, b in itertools.pairwise([*turns, done])) <= AWAITS_PER_TURN


@pytest.mark.parametrize("waiting", [False, True])
@on_a_loop
async def test_giving_other_tasks_a_turn_keeps_the_order_of_receives(dev, waiting):
    left, right = connected_pair(dev)
    numbers = range(3 * AWAITS_PER_TURN)
    receives = asyncio.gather(*(right.recv_async() for _ in numbers))
    if not waiting:
        await asleep(receives)
    for number in numbers:
        left.send(bytes([number]))
    left.drain(PATIENCE)
    assert [message.data[0] for message in await receives] == list(numbers)


@pytest.mark.host
@pytest.mark.usefixtures("many_descriptors")
@pytest.mark.parametrize("size", [10, 1000])
@on_a_loop
async def test_a_message_wakes_only_the_task_of_its_rank(dev, monkeypatch, size):
    attempts, fill = [], _Slot.fill
    monkeypatch.setattr(_Slot, "fill", lambda *given: attempts.append(None) or fill(*given))
    options = {"host": "127.0.0.1", "recv_depth": 4, "send_depth": 1, "max_message": 64}
    try:
        groups = [dev.group(rank, size, **options) for rank in range(size)]
        addresses = [group.address for group in groups]
        for group in groups:
            group.join(addresses)
        await groups[0].connect_all_async()
        tasks = [asyncio.ensure_future(groups[0][rank].recv_async()) for rank in range(1, size)]
        await asleep(tasks[0], 3 * _POLLS)
        attempts.clear()
        for rank in range(1, 6):
            groups[rank][0].send(b"")
            assert (await tasks[rank - 1]).rank == rank
        assert 5 <= len(attempts) <= 10
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    finally:
        dev.abort()


@pytest.mark.host
@on_a_loop
async def test_dialling_takes_an_ipv6_address_in_brackets(dev):
    with dev.listen("::1") as listener:
        client = await dev.dial_async("[::1]", listener.port)
        assert (await listener.accept_async()).info.remote.qp_num == client.endpoint.qp_num
