"""The ways to connect, and groups."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_support import PATIENCE

import flatverbs as fv


def exchange_greetings(dev, host, setup):
    with dev.listen(host, setup=setup) as listener:
        client = dev.dial(host, listener.port, setup=setup)
        server = listener.accept(PATIENCE)
    for sender, receiver in (client, server), (server, client):
        sender.send(b"hello", imm=0x01020304)
        message = receiver.recv(PATIENCE)
        assert (message.data, message.imm) == (b"hello", 0x01020304)
    return client, server


@pytest.mark.needs("ENDPOINTS")
@pytest.mark.parametrize("setup", ["tcp", "pingpong", fv.Setup.ASYNC_RDMA])
def test_each_tcp_handshake_connects(dev, setup):
    exchange_greetings(dev, "127.0.0.1", setup)


def test_dialling_a_name_connects_or_says_why_not(dev):
    with dev.listen("127.0.0.1") as listener:
        client = dev.dial("localhost", listener.port)
        client.send(b"hello")
        assert listener.accept(PATIENCE).recv(PATIENCE).data == b"hello"
    with pytest.raises(fv.InvalidArgument, match="port"):
        dev.dial("localhost", 65536)


@pytest.mark.needs("IMMEDIATES")
@pytest.mark.parametrize(
    "host",
    [
        pytest.param("192.0.2.1", marks=pytest.mark.guest),
        pytest.param("127.0.0.1", marks=pytest.mark.host),
    ],
)
def test_rdma_cm_connects_and_notices_a_close(dev, host):
    client, server = exchange_greetings(dev, host, "rdma_cm")
    client.close()
    with pytest.raises(fv.PeerClosed):
        server.recv(PATIENCE)


@pytest.mark.needs("ENDPOINTS")
def test_a_connection_uses_the_smaller_of_each_limit(dev):
    left, right = dev.connection(mtu=512, psn=0), dev.connection(max_message=100, psn=77)
    assert (left.info.state, left.info.remote) == (fv.ConnectionState.NEW, None)
    left.connect(fv.Endpoint.parse(str(right.endpoint)))
    right.connect(fv.Endpoint.from_bytes(left.endpoint.to_bytes()))
    assert (right.info.mtu, left.info.max_message, left.info.remote.psn) == (512, 100, 77)
    assert left.endpoint.gid == dev.info.gid
    right.send(b"hello")
    assert left.recv(PATIENCE).data == b"hello"


@pytest.fixture
def groups(dev):
    return [dev.group(rank, 3) for rank in range(3)]


def assert_all_to_all(groups):
    for group in groups:
        for conn in group:
            conn.send(b"from %d" % group.rank)
    for group in groups:
        messages = [group.recv(PATIENCE) for _ in range(len(group))]
        assert {m.rank: m.data for m in messages} == {r: b"from %d" % r for r in range(3)}


@pytest.mark.needs("ENDPOINTS")
def test_a_group_connects_on_first_use(groups):
    for group in groups:
        group.join([each.address for each in groups])
    groups[0][1].send(b"hello").wait(PATIENCE)
    assert groups[1][0].recv(PATIENCE).data == b"hello"
    groups[1][0].wait_connected(PATIENCE)  # a message can overtake the end of the handshake
    assert [group.info.connected for group in groups] == [1, 1, 0]
    assert groups[0][1] is groups[0][1]
    assert_all_to_all(groups)


@pytest.mark.needs("ENDPOINTS")
def test_a_group_joins_through_a_communicator(groups):
    class Communicator:
        def allgather(self, value):
            assert value in addresses
            return addresses

    addresses = [group.address for group in groups]
    for group in groups:
        group.join_mpi(Communicator())
    groups[0].connect_all(PATIENCE)
    assert groups[0].info.connected == 2


class Store(dict):
    def __init__(self, convert):
        self.convert = convert

    def set(self, key, value):
        self[key] = self.convert(value)


@pytest.mark.needs("ENDPOINTS")
@pytest.mark.parametrize("convert", [str, str.encode])
def test_a_group_joins_through_a_store_of_text_or_bytes(groups, convert):
    store = Store(convert)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda group: group.join_store(store, prefix="job"), groups))
    assert_all_to_all(groups)


@pytest.mark.needs("ENDPOINTS")
def test_a_missing_or_garbled_rank_is_named(groups):
    with pytest.raises(fv.Timeout, match="flatverbs/1"):
        groups[0].join_store(Store(str), timeout=0.01)
    with pytest.raises(fv.DecodeError, match="rank 1"):
        groups[0].join([groups[0].address, b"short", groups[2].address])
    for rank in -1, 3:
        with pytest.raises(fv.OutOfBounds, match=f"no rank {rank}"):
            groups[0][rank]


@pytest.mark.needs("ENDPOINTS")
def test_a_member_keeps_its_group_alive(dev):
    group = dev.group(0, 1)
    group.join([group.address])
    myself = group[0]
    del group
    gc.collect()
    myself.send(b"hello").wait(PATIENCE)
    assert myself.recv(PATIENCE).data == b"hello"
