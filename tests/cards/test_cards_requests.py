"""Each kind of request reaches the provider in a form that it takes.

Every request is the first of its connection, since a later one could wait behind a fence forever
on a card that completes nothing, and never reach the provider.
"""

import mmap

import pytest
from cards_support import COMPLETES, PATIENCE, finish, joined, pattern

import flatverbs as fv
from flatverbs.testing import connected_pair

# Where some provider changes the form of a request, or stops taking it inline.
EDGES = 8, 32, 39, 48, 60, 64, 96, 101, 128
ROOM = 4096


def lengths(dev, **options):
    connection = dev.connection(**options)
    edges = *EDGES, connection.info.max_inline
    connection.abort()
    return sorted({0, 1} | {edge + step for edge in edges if edge for step in (-1, 0, 1)})


@pytest.fixture(params=[{}, {"max_inline": 0}], ids=["defaults", "no inline"])
def pairs(request, dev):
    """Yields a new pair of connections, and data for it, for each length."""

    def each():
        for length in lengths(dev, **request.param):
            near, far = connected_pair(dev, **request.param)
            print(f"{length} bytes, with {near.info.max_inline} inline")
            yield near, far, pattern(length)
            near.abort()
            far.abort()

    return each()


@pytest.fixture(params=["copied", "registered"])
def source_of(request, dev):
    if request.param == "copied":
        return bytes
    return lambda data: dev.register(data.ljust(ROOM))[: len(data)]


def test_default_options_connect_and_close(dev):
    near, far = connected_pair(dev)
    assert near.info.state is far.info.state is fv.ConnectionState.CONNECTED
    assert near.info.remote == far.endpoint
    near.close()
    far.close()
    assert near.closed
    assert far.closed


def test_default_options_dial(dev):
    with dev.listen("127.0.0.1") as listener:
        client, server = dev.dial("127.0.0.1", listener.port), listener.accept(PATIENCE)
    assert server.info.remote == client.endpoint
    finish(server, server.send(b"hello"))


@pytest.mark.parametrize("imm", [None, 0x01020304])
def test_sends(pairs, source_of, imm):
    for near, far, data in pairs:
        finish(near, near.send(source_of(data), imm=imm))
        if COMPLETES:
            message = far.recv(PATIENCE)
            assert (message.data, message.imm) == (data, imm)


@pytest.mark.parametrize("imm", [None, 0x01020304])
def test_writes(dev, pairs, source_of, imm):
    for near, far, data in pairs:
        target = dev.alloc(ROOM, "w")
        finish(near, near.write(source_of(data), target.remote, imm=imm))
        if COMPLETES:
            assert target.memory == data.ljust(ROOM, b"\0")
            assert imm is None or far.recv(PATIENCE).imm == imm


def test_reads(dev, pairs):
    source = dev.register(pattern(ROOM), "r")
    for near, _far, data in pairs:
        copy = dev.alloc(ROOM)
        finish(near, near.read(copy[: len(data)], source.remote))
        assert not COMPLETES or copy.memory == data.ljust(ROOM, b"\0")


@pytest.mark.parametrize("verb", ["write_many", "read_many"])
def test_batches(dev, pairs, verb):
    half = ROOM // 2
    for near, _far, data in pairs:
        source = dev.register(data.ljust(half) + data[::-1].ljust(half), "r")
        target = dev.alloc(ROOM, "w")
        local, remote = (source, target) if verb == "write_many" else (target, source)
        finish(near, getattr(near, verb)(local, [0, half], remote.remote, [half, 0], len(data)))
        swapped = data[::-1].ljust(half, b"\0") + data.ljust(half, b"\0")
        assert not COMPLETES or target.memory == swapped


def test_more_requests_than_the_send_queue_holds(dev):
    near, _far = connected_pair(dev)
    target, data = dev.alloc(ROOM, "w"), pattern(near.info.max_inline)
    operations = [near.write(data, target.remote) for _ in range(4 * near.info.send_depth)]
    finish(near, operations[-1])


def assert_refused(connection, post):
    """A feature that is not listed is refused, and the connection goes on."""
    with pytest.raises(fv.Unsupported):
        post()
    finish(connection, connection.send(b"alive"))


@pytest.mark.parametrize(
    ("verb", "operands"),
    [
        ("fetch_add", [2]),
        ("compare_swap", [5, 7]),
        ("masked_fetch_add", [2, 0x80]),
        ("masked_compare_swap", [5, 0xF, 7, 0xF]),
    ],
)
def test_atomics_work_just_where_they_are_listed(dev, verb, operands):
    near, _far = connected_pair(dev)
    listed = fv.Features.ATOMICS in dev.info.features
    word = dev.alloc(8, "a" if listed else "rw")
    word.memory[0] = 5
    if not listed:
        claimed = fv.RemoteRegion(word.remote.address, 8, word.remote.rkey, "a")
        assert_refused(near, lambda: getattr(near, verb)(claimed, *operands))
        return
    earlier = finish(near, getattr(near, verb)(word.remote, *operands))
    assert not COMPLETES or (earlier, word.memory[0]) == (5, 7)


def test_grants_work_just_where_they_are_listed(dev):
    owner, peer = connected_pair(dev)

    def grant():
        private = dev.alloc(ROOM, grantable=True)
        return private, owner.grant(private[:4], "w")

    if fv.Features.GRANTS not in dev.info.features:
        assert_refused(owner, grant)
        return
    private, operation = grant()
    granted = finish(owner, operation)
    if COMPLETES:
        finish(peer, peer.write(b"data", granted))
        finish(owner, owner.revoke(granted))
        assert private.memory[:4] == b"data"


@pytest.mark.on("mlx5")
@pytest.mark.parametrize("excess", [0, 1])
def test_a_grant_over_2_gib_is_refused_with_the_most(dev, excess):
    owner, peer = connected_pair(dev)
    page = 16 << 20
    memory = dev.alloc(page, shared=True)
    huge = dev.register_pages(memory, [0] * 129, page_size=page, grantable=True)
    if excess:
        with pytest.raises(fv.Error, match=r"2 GiB|2147483648"):
            owner.grant(huge[: 2**31 + 1], "w")
        finish(owner, owner.send(b"alive"))
    else:
        granted = finish(owner, owner.grant(huge[: 2**31], "w"))
        finish(peer, peer.write(b"last", granted[-4:]))
        assert memory.memory[-4:] == b"last"


@pytest.mark.on("mlx5")
def test_read_only_memory_is_refused_as_grantable_by_that_name(dev):
    with pytest.raises(fv.Error, match="grant"):
        dev.register(mmap.mmap(-1, ROOM, prot=mmap.PROT_READ), grantable=True)


@pytest.mark.on("mlx5")
@pytest.mark.parametrize("stated", [0, 65536])
def test_a_transfer_of_any_size_works_whatever_the_port_states(monkeypatch, stated):
    monkeypatch.setenv("FAKECARD_MAX_MESSAGE", str(stated))
    with fv.open() as dev:
        near, _far = connected_pair(dev)
        source, target = dev.register(pattern(65537)), dev.alloc(65537, "w")
        finish(near, near.write(source, target.remote))
        assert target.memory == source.memory
        assert dev.info.max_transfer == (stated or 1 << 30)


def test_groups_share_receives_just_where_that_is_listed(dev):
    ranks = joined(dev, 3)
    ranks[0].connect_all(PATIENCE)
    assert ranks[0].info.shared_recvs == (fv.Features.SHARED_RECVS in dev.info.features)
    finish(ranks[0][2], ranks[0][2].send(b"hello"))
    assert not COMPLETES or ranks[2].recv(PATIENCE).rank == 0
