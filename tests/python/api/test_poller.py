"""A poller's members and listeners, blocking and on asyncio; retrying dials; addresses."""

import asyncio
import gc
import select
import socket
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_support import PATIENCE, eventually, stall
from child_python import run_python
from interrupts import each_interrupt

import flatverbs as fv
from flatverbs import _message

HOST = "127.0.0.1"


@pytest.fixture
def poller(dev):
    poller = dev.poller()
    yield poller
    poller.abort()


def join(dev, listener, **options):
    """Returns a new client, and the member that serves it."""
    return dev.dial(*listener.address, **options), listener.accept(PATIENCE)


def own_address(dev, loopback):
    """On iWARP, loopback stands for the port's address."""
    return loopback if fv.Features.ENDPOINTS in dev.info.features else dev.host


@pytest.fixture
def served(dev, poller):
    return join(dev, poller.listen(HOST), recv_depth=4)


def wait_for(poller, source, events):
    eventually(lambda: events in dict(poller.wait(0.1)).get(source, fv.Ready.NONE))


@pytest.fixture
def unused():
    """A socket whose port refuses every client, and which nothing else can take."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        yield holder


@pytest.mark.parametrize("private_recvs", [False, True])
def test_events_stay_until_they_are_dealt_with(dev, private_recvs):
    with dev.poller(private_recvs=private_recvs) as poller:
        listener = poller.listen(HOST)
        assert poller.wait(0) == poller.wait(0.01) == []
        client = dev.dial(*listener.address)
        assert poller.wait(PATIENCE) == poller.wait(0) == [(listener, fv.Ready.CLIENT)]
        member = listener.accept(0)
        assert poller.wait(0) == []
        client.send(b"one")
        assert poller.wait(PATIENCE) == poller.wait(0) == [(member, fv.Ready.MESSAGE)]
        client.close()
        wait_for(poller, member, fv.Ready.MESSAGE | fv.Ready.ENDED)
        assert member.recv(0).data == b"one"
        assert poller.wait(0) == [(member, fv.Ready.ENDED)]
        member.close()
        assert poller.wait(0) == []


@pytest.mark.needs("ENDPOINTS")
def test_members_can_be_dialled_or_given_an_endpoint(dev, poller):
    with dev.listen(HOST) as listener:
        dialled, server = poller.dial(*listener.address), listener.accept(PATIENCE)
    given, peer = poller.connection(), dev.connection()
    given.connect(peer.endpoint)
    peer.connect(given.endpoint)
    assert (given.local_address, given.peer_address) == (None, None)
    for member, other in (dialled, server), (given, peer):
        other.send(b"hello")
        assert poller.wait(PATIENCE) == [(member, fv.Ready.MESSAGE)]
        assert member.recv(0).data == b"hello"


def test_finished_is_reported_once_to_those_who_ask(dev, poller, served):
    _, member = served
    member.send(b"unasked").wait(PATIENCE)
    assert poller.wait(0) == []
    poller.watch(member, fv.Ready.FINISHED)
    poller.wait(0)
    operation = member.send(b"asked")
    assert poller.wait(PATIENCE) == [(member, fv.Ready.FINISHED)]
    assert operation.done()
    assert poller.wait(0) == []
    with pytest.raises(fv.InvalidArgument, match="FINISHED alone"):
        poller.watch(member, fv.Ready.CLIENT)
    for stranger in dev.connection(), dev.poller().connection():
        with pytest.raises(fv.InvalidArgument, match="no member of this poller"):
            poller.watch(stranger, fv.Ready.FINISHED)


def test_its_descriptor_suits_select(poller, served):
    client, member = served
    eventually(lambda: not poller.wait(0) and not select.select([poller], [], [], 0)[0])
    client.send(b"wake")
    eventually(lambda: select.select([poller], [], [], PATIENCE)[0] and poller.wait(0))
    assert member.recv(0).data == b"wake"


def test_it_holds_members_and_listeners_until_they_are_closed(dev, poller):
    listener = weakref.ref(poller.listen(HOST))
    client = dev.dial(*listener().address)
    member = weakref.ref(listener().accept(PATIENCE))
    gc.collect()
    client.send(b"still there")
    assert poller.wait(PATIENCE) == [(member(), fv.Ready.MESSAGE)]
    member().close()
    listener().close()
    assert (member(), listener()) == (None, None)


def test_a_member_outlives_a_dropped_poller_and_then_all_is_released(dev):
    before, poller = dev.info.registered, dev.poller()
    listener = poller.listen(HOST)
    (client, member), (other, dropped) = join(dev, listener), join(dev, listener)
    del poller, listener, dropped
    with pytest.raises(fv.PeerClosed):
        other.recv(PATIENCE)
    member.send(b"alive").wait(PATIENCE)
    assert client.recv(PATIENCE).data == b"alive"
    del client, member, other
    assert dev.info.registered == before


def test_dropping_it_with_unfinished_work_warns_and_delivers(dev):
    poller = dev.poller()
    client, member = join(dev, poller.listen(HOST), recv_depth=4)
    resume = stall(member, client)
    with pytest.warns(ResourceWarning, match="unfinished work"):
        del member, poller
    resume()


@pytest.mark.parametrize("close", [fv.Poller.close, lambda it: asyncio.run(it.close_async())])
def test_closing_finishes_the_work_and_closes_everything(dev, poller, close):
    listener = poller.listen(HOST)
    client, member = join(dev, listener, recv_depth=4)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(eventually, lambda: poller.wait() is None)
        reading = pool.submit(stall(member, client))
        close(poller)
        reading.result(PATIENCE)
        assert isinstance(waiting.exception(PATIENCE), fv.Closed)
    assert (poller.closed, listener.closed, member.closed) == (True, True, True)
    with pytest.raises(fv.PeerClosed) as caught:
        client.recv(PATIENCE)
    assert caught.value.clean
    for call in poller.connection, lambda: poller.listen(HOST):
        with pytest.raises(fv.Closed):
            call()


def test_closing_does_not_report_a_death_that_a_send_has_reported(served):
    client, member = served
    stall(member, client)
    client.abort()
    with pytest.raises(fv.PeerClosed):
        eventually(lambda: not member.send(b"more"))
    member.close(0)


def test_threads_use_members_while_another_waits(dev, poller):
    listener = poller.listen(HOST)
    pairs = [join(dev, listener) for _ in range(3)]

    def talk(client, member):
        for number in range(50):
            member.send(b"%d" % number).wait(PATIENCE)
            client.send(client.recv(PATIENCE).data)
            assert member.recv(PATIENCE).data == b"%d" % number
        member.close()

    with ThreadPoolExecutor() as pool:
        talks = [pool.submit(talk, *pair) for pair in pairs]
        members = {member for _, member in pairs}
        eventually(lambda: set(dict(poller.wait(0.01))) <= members and all(t.done() for t in talks))
    for each in talks:
        each.result()
    assert repr(poller) == "<flatverbs.Poller, 0 members>"


@pytest.mark.host
def test_a_forked_child_cannot_use_it_and_does_not_harm_it():
    source = """
        import os
        dev = fv.open()
        poller = dev.poller()
        listener = poller.listen("127.0.0.1")
        client, member = dev.dial(*listener.address), listener.accept()
        if not os.fork():
            try:
                poller.wait(0)
            except fv.WrongProcess:
                poller.close()
                sys.exit(7)
        client.send(b"after")
        print(os.wait()[1] >> 8, poller.wait(60) == [(member, fv.Ready.MESSAGE)])
    """
    assert run_python(source) == "7 True\n"


@pytest.mark.host
def test_an_interrupt_loses_no_client_message_or_finish(dev, poller, served):
    client, member = served
    listener, clients, taken = poller.listen(HOST), [], []

    def dial():
        clients.append(dev.dial(*listener.address))

    for _ in each_interrupt(dial, lambda: taken.append(listener.accept(PATIENCE))):
        if len(taken) < len(clients):
            assert poller.wait(PATIENCE) == [(listener, fv.Ready.CLIENT)]
            taken.append(listener.accept(0))
        assert taken[-1].peer_address == clients[-1].local_address
    for _ in each_interrupt(lambda: client.send(b"kept"), lambda: member.recv(PATIENCE)):
        assert poller.wait(PATIENCE) == [(member, fv.Ready.MESSAGE)]
        assert member.recv(0).data == b"kept"
    poller.watch(member, fv.Ready.FINISHED)

    def finish():
        member.send(b"").wait(PATIENCE)
        client.recv(PATIENCE)

    for _ in each_interrupt(finish, lambda: poller.wait(PATIENCE)):
        assert poller.wait(0) == [(member, fv.Ready.FINISHED)]
        assert poller.wait(0) == []


def test_a_server_on_asyncio(dev, poller, unused):
    async def serve():
        while True:
            for source, ready in await poller.wait_async():
                if ready & fv.Ready.CLIENT:
                    await source.accept_async()
                else:
                    source.send((await source.recv_async()).data)

    async def ask(address, data):
        client = await dev.dial_async(*address)
        client.send(data)
        return client, (await client.recv_async(PATIENCE)).data

    async def main():
        assert await poller.wait_async(0) == await poller.wait_async(0.01) == []
        address, server = poller.listen(HOST).address, asyncio.create_task(serve())
        with pytest.raises(fv.Refused):  # which the server must not see
            await poller.dial_async(*unused.getsockname())
        answers = await asyncio.gather(ask(address, b"a"), ask(address, b"b"))
        assert [data for _, data in answers] == [b"a", b"b"]
        await poller.close_async()
        with pytest.raises(fv.Closed):
            await asyncio.wait_for(server, PATIENCE)

    asyncio.run(main())


@pytest.mark.host
def test_a_message_wakes_only_its_own_task(dev, poller, monkeypatch):
    listener, attempts, fill = poller.listen(HOST), [], _message._Slot.fill
    pairs = [join(dev, listener, recv_depth=4) for _ in range(100)]
    monkeypatch.setattr(_message._Slot, "fill", lambda *its: attempts.append(0) or fill(*its))

    async def main():
        tasks = [asyncio.create_task(member.recv_async(PATIENCE)) for _, member in pairs]
        for _ in range(50):  # turns of the loop, after which the tasks sleep
            await asyncio.sleep(0)
        attempts.clear()
        for (client, _), task in zip(pairs, tasks, strict=True):
            client.send(b"you")
            assert (await task).data == b"you"

    asyncio.run(main())
    assert len(attempts) <= 3 * len(pairs)


@pytest.mark.parametrize("host", [HOST, "localhost"])
@pytest.mark.parametrize("on_poller", [False, True])
def test_retry_for_waits_for_the_server_to_start(dev, poller, unused, host, on_poller):
    dialer, port = poller if on_poller else dev, unused.getsockname()[1]
    with ThreadPoolExecutor() as pool:
        dials = [
            pool.submit(dialer.dial, host, port, 0, retry_for=PATIENCE),
            pool.submit(asyncio.run, dialer.dial_async(host, port, 0, retry_for=PATIENCE)),
        ]
        with pytest.raises(fv.Refused):
            dialer.dial(host, port, retry_for=0.1)
        assert not any(each.done() for each in dials)
        unused.close()
        with dev.listen(HOST, port):
            addresses = [each.result(PATIENCE).peer_address for each in dials]
    assert addresses == [(own_address(dev, HOST), port)] * 2


def test_a_bad_retry_for_is_refused_by_name(dev):
    with pytest.raises(fv.InvalidArgument, match="retry_for must be 0 or more"):
        dev.dial(HOST, 1, retry_for=-1)
    with pytest.raises(TypeError, match="retry_for must be a number"):
        asyncio.run(dev.dial_async(HOST, 1, retry_for="60"))


def test_addresses_name_both_ends_and_outlast_them(dev, poller, monkeypatch):
    host = own_address(dev, "127.0.0.2")
    monkeypatch.setenv("FLATVERBS_HOST", "127.0.0.2")
    listener = poller.listen(dev.host)
    client, member = join(dev, listener)
    client.close()
    wait_for(poller, member, fv.Ready.ENDED)
    assert listener.address == (host, listener.port)
    assert client.peer_address == member.local_address == listener.address
    assert client.local_address == member.peer_address
    assert client.local_address not in (None, listener.address)
