"""What distributed asks of a comm back end, with all ends in one process."""

import asyncio
import functools
import gc
import os
import threading
from contextlib import asynccontextmanager

import numpy as np
import pytest
from distributed import Client, Scheduler, Worker
from distributed.comm import (
    CommClosedError,
    connect,
    get_address_host_port,
    get_local_address_for,
    listen,
    resolve_address,
)
from distributed.protocol import Serialized, deserialize, to_serialize

# Dask warns that it finds no route to the outside.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:distributed")

ANY_PORT = "flatverbs://127.0.0.1:0"


def on_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **keywords):
        asyncio.run(test(*arguments, **keywords))

    return run


async def eventually(condition):
    while not condition():  # the test's own timeout is the deadline
        await asyncio.sleep(0.005)


@asynccontextmanager
async def comm_pair(address=ANY_PORT, **options):
    accepted = asyncio.Queue()
    async with listen(address, accepted.put, **options) as listener:
        client = await connect(listener.contact_address, **options)
        server = await accepted.get()
    try:
        yield client, server
    finally:
        client.abort()
        server.abort()


async def echo(comm):
    try:
        while True:
            await comm.write(await comm.read())
    except CommClosedError:
        assert comm.closed()


def test_addresses_are_those_of_tcp():
    assert resolve_address("flatverbs://localhost:123") == "flatverbs://127.0.0.1:123"
    assert get_address_host_port("flatverbs://[::1]:123") == ("::1", 123)
    assert get_local_address_for("flatverbs://127.0.0.1:123") == "flatverbs://127.0.0.1"


@pytest.mark.parametrize("address", [ANY_PORT, "flatverbs://localhost", "flatverbs://"])
@on_a_loop
async def test_both_ends_know_their_addresses(address):
    async with comm_pair(address) as (client, server):
        assert client.local_address == server.peer_address
        assert client.peer_address == server.local_address
        assert client.local_address.startswith("flatverbs://127.0.0.1:")
        assert client.local_address in repr(client)
        await client.close()
        assert "(closed)" in repr(client)


@on_a_loop
async def test_many_clients_on_many_threads_are_served_at_once():
    async def converse(address, number):
        comm = await connect(address)
        await comm.write({"op": "ping", "data": number})
        assert await comm.read() == {"op": "ping", "data": number}
        await comm.close()

    async def crowd(address):
        await asyncio.gather(*(converse(address, number) for number in range(30)))

    async with listen(ANY_PORT, echo) as listener:
        address = listener.contact_address
        others = [asyncio.to_thread(asyncio.run, crowd(address)) for _ in range(2)]
        await asyncio.gather(crowd(address), *others)


@on_a_loop
async def test_writes_of_any_size_keep_their_order_and_do_not_wait_for_a_reader():
    arrays = [np.arange(length) for length in (0, 3, 5000, 2_000_000, 1, 100_000)]
    async with comm_pair() as (a, b):
        for array in arrays:
            assert await a.write({"x": to_serialize(array)}) >= array.nbytes
        await a.write([to_serialize(np.full(2, number)) for number in range(1500)])
        for array in arrays:
            got = (await b.read())["x"]
            assert np.array_equal(got, array)
            assert got.flags.writeable
        assert [each[0] for each in await b.read()] == list(range(1500))


@on_a_loop
async def test_a_comm_that_does_not_deserialize_passes_frames_on():
    async with comm_pair(deserialize=False) as (a, b):
        await a.write({"x": to_serialize(np.arange(100_000))})
        got = (await b.read())["x"]
        assert isinstance(got, Serialized)
        assert deserialize(got.header, got.frames).sum() == 99_999 * 50_000


@on_a_loop
async def test_closing_flushes_and_the_peer_reads_all_before_it_is_closed():
    async with comm_pair() as (a, b):
        await a.write(to_serialize(np.ones(1_000_000)))
        await a.write("last")
        closing = asyncio.ensure_future(a.close())
        assert (await b.read()).sum() == 1_000_000
        await closing
        assert a.closed()
        for _ in range(20):
            assert not b.closed()
            await asyncio.sleep(0.001)
        assert await b.read() == "last"
        await eventually(b.closed)
        for comm in a, b:
            with pytest.raises(CommClosedError):
                await comm.read()
            with pytest.raises(CommClosedError):
                await comm.write("late")
            await comm.close()


@pytest.mark.parametrize("how", ["close", "abort"])
@on_a_loop
async def test_an_end_wakes_the_readers_on_both_sides(how):
    async with comm_pair() as (a, b):
        reads = [asyncio.ensure_future(comm.read()) for comm in (a, b)]
        await asyncio.sleep(0.01)
        await a.close() if how == "close" else a.abort()
        for read in reads:
            with pytest.raises(CommClosedError):
                await read
        assert b.closed()


@on_a_loop
async def test_a_cancelled_read_closes_the_comm():
    async with comm_pair() as (a, b):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(a.read(), 0.01)
        assert a.closed()
        await eventually(b.closed)


@on_a_loop
async def test_a_dropped_comm_is_closed():
    async with listen(ANY_PORT, lambda comm: None) as listener:
        comm = await connect(listener.contact_address)
        await eventually(lambda: (gc.collect(), comm.closed())[1])


@on_a_loop
async def test_a_port_in_use_and_a_stopped_listener_give_os_errors():
    async with listen(ANY_PORT, echo) as listener:
        with pytest.raises(OSError, match="in use") as raised:
            await listen(listener.listen_address, echo)
        assert raised.value.errno == 98
    with pytest.raises(OSError, match="Timed out trying to connect"):
        await connect(listener.contact_address, timeout=0.2)


@on_a_loop
async def test_encryption_is_refused():
    with pytest.raises(RuntimeError, match="encryption required"):
        listen(ANY_PORT, echo, require_encryption=True)
    async with listen(ANY_PORT, echo) as listener:
        with pytest.raises(RuntimeError, match="encryption required"):
            await connect(listener.contact_address, require_encryption=True)


@on_a_loop
async def test_fifty_peers_stay_within_8_mib_and_1024_descriptors():
    """This process is both ends of 100 comms, where a worker with 50 peers has one of each."""
    from flatverbs.dask import _poller

    async def converse(comm):
        await comm.write(to_serialize(np.ones(300_000)))
        assert len(await comm.read()) == 300_000

    async with listen(ANY_PORT, echo) as listener:
        comms = [await connect(listener.contact_address) for _ in range(100)]
        all_done = asyncio.gather(*map(converse, comms))
        while not all_done.done():
            assert _poller()._membership.device.info.registered <= 8 << 20
            await asyncio.sleep(0)
        await all_done
        assert len(os.listdir("/proc/self/fd")) < 1024
        assert threading.active_count() < 10
        await asyncio.gather(*(comm.close() for comm in comms))


@on_a_loop
async def test_a_small_cluster_moves_data_between_workers():
    local = {"host": "127.0.0.1", "protocol": "flatverbs", "dashboard_address": None}
    async with (
        Scheduler(**local) as scheduler,
        Worker(scheduler.address, nthreads=1, **local) as one,
        Worker(scheduler.address, nthreads=1, **local) as other,
        Client(scheduler.address, asynchronous=True) as client,
    ):
        assert one.address.startswith("flatverbs://")
        made = client.submit(np.arange, 500_000, workers=[one.address])
        assert await client.submit(np.sum, made, workers=[other.address]) == 499_999 * 250_000
        assert other.transfer_incoming_log[-1]["total"] >= 4_000_000
