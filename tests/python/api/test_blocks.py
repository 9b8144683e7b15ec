"""Blocks of many pools, against NumPy's own indexing."""

import gc
import json
import pickle
import weakref

import numpy as np
import pytest
from api_support import PATIENCE, eventually, stall

import flatverbs as fv
from flatverbs import _pools
from flatverbs._info import query_connection
from flatverbs.testing import connected_pair


def random_pools(rng, shapes, blocks):
    """Returns the storages, and a pool of each shape: alone or among others, with gaps or none."""
    storages, pools = [], []
    while len(pools) < len(shapes):
        shape, kind = shapes[len(pools)], rng.integers(4)
        together = shapes[len(pools) : len(pools) + 2] == [shape] * 2
        if kind == 0:
            storage = rng.integers(0, 256, (blocks + rng.integers(3), *shape), np.uint8)
            pools.append(storage)
        elif kind == 1:
            storage = rng.integers(0, 256, (3 * blocks + 1, *shape), np.uint8)
            pools.append(storage[1::3])
        elif kind == 2:
            storage = rng.integers(0, 256, (blocks, 2, *shape), np.uint8)
            pools += [storage[:, 1], storage[:, 0]][: 1 + together]
        else:
            storage = rng.integers(0, 256, (3, blocks, *shape), np.uint8)
            pools += [storage[2], storage[0]][: 1 + together]
        storages.append(storage)
    return storages, pools


def random_ids(rng, blocks, count):
    """Returns different numbers, many of which are neighbours."""
    pieces = np.split(np.arange(blocks), np.sort(rng.integers(0, blocks, rng.integers(blocks))))
    return np.concatenate([pieces[i] for i in rng.permutation(len(pieces))])[:count]


@pytest.mark.parametrize("seed", range(8))
def test_random_layouts_move_as_numpy_would_move_them(dev, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    if seed % 2:
        monkeypatch.setattr(_pools, "_largest_region", lambda _: 20_001)
    with dev.listen("127.0.0.1") as listener:
        conn = dev.dial("127.0.0.1", listener.port, send_depth=int(rng.choice([1, 5, 128])))
        peer = listener.accept()
    for _ in range(6):
        sizes = rng.choice([4, 24, 100, 700, 2500], rng.integers(1, 4))
        shapes = [(2, int(size)) for size in sizes for _ in range(rng.integers(1, 3))]
        counts = [int(count) for count in rng.integers(1, 20, 2)]
        our_storages, ours = random_pools(rng, shapes, counts[0])
        their_storages, theirs = random_pools(rng, shapes, counts[1])
        count = rng.integers(min(counts) + 1)
        ids, their_ids = (random_ids(rng, blocks, count) for blocks in counts)
        chosen = slice(rng.integers(len(shapes)), None, rng.choice([1, 1, 2, -1]))
        here = there = slice(None)
        with dev.register_blocks(ours) as kv, dev.register_blocks(theirs, remote="rw") as far:
            local, remote = kv[chosen], fv.RemoteBlocks.from_bytes(far.remote.to_bytes())[chosen]
            if rng.integers(3) == 0:
                length, (start, their_start) = rng.integers(5), rng.integers(0, 5, 2)
                local, remote = local.part(start, length), remote.part(their_start, length)
                here, there = slice(start, start + length), slice(their_start, their_start + length)
            storages, reads = our_storages + their_storages, rng.integers(2)
            before = [storage.copy() for storage in storages]
            for a, b in zip(ours[chosen], theirs[chosen], strict=True):
                rows, their_rows = (pool.reshape(len(pool), -1, copy=False) for pool in (a, b))
                if reads:
                    rows[ids, here] = their_rows[their_ids, there]
                else:
                    their_rows[their_ids, there] = rows[ids, here]
            expected = [storage.tobytes() for storage in storages]
            for storage, old in zip(storages, before, strict=True):
                storage[...] = old
            move = conn.read_blocks if reads else conn.write_blocks
            move(local, ids, remote, their_ids.tolist()).wait(PATIENCE)
            assert [storage.tobytes() for storage in storages] == expected
    conn.close()
    peer.close()


@pytest.mark.needs("IMMEDIATES")
def test_one_notice_follows_all_blocks(dev, pair):
    source, target = np.arange(3 * 8 * 64.0).reshape(3, 8, 64), np.zeros((3, 4, 64))
    ours, theirs = dev.register_blocks(list(source)), dev.register_blocks(list(target), "w")
    pair[0].write_blocks(ours, np.array([2, 0, 7])[::-2], theirs.remote, [0, 1], imm=7)
    pair[0].write_blocks(ours, [], theirs.remote, [], imm=8)
    assert pair[1].recv(PATIENCE).imm == 7
    assert np.array_equal(target[:, :2], source[:, [7, 2]])
    assert pair[1].recv(PATIENCE).imm == 8


@pytest.mark.parametrize("step", [1, 2])
def test_a_block_may_be_dense_in_any_order_of_its_axes(dev, pair, step):
    source = np.arange(1, 145).reshape(6, 2, 3, 4).transpose(0, 2, 1, 3)[::step]
    target = np.zeros((4, 2, 3, 4), source.dtype).transpose(0, 2, 1, 3)
    near, far = dev.register_blocks([source]), dev.register_blocks([target], remote="w")
    pair[0].write_blocks(near, [2, 0], far.remote, [1, 3]).wait(PATIENCE)
    assert np.array_equal(target[[1, 3]], source[[2, 0]])
    assert not target[[0, 2]].any()


def test_buffers_and_regions_are_cut_by_block_bytes(dev, pair):
    region = dev.alloc(4096, remote="w")
    ours = dev.register_blocks([bytes(range(64)), bytearray(range(64, 128))], block_bytes=16)
    with dev.register_blocks([region[:32], region[1024:2048]], "w", block_bytes=16) as theirs:
        pair[0].write_blocks(ours, [3], theirs.remote, [1]).wait(PATIENCE)
    assert bytes(region[16:32]) + bytes(region[1040:1056]) == bytes(
        [*range(48, 64), *range(112, 128)]
    )
    assert not region.closed
    with pytest.raises(fv.AccessDenied, match="pool 0"):
        dev.register_blocks([region], "rw", block_bytes=16)


def test_views_of_one_storage_share_a_registration_of_their_span(dev):
    cache = np.zeros((10, 16, 256), np.uint8)
    before = dev.info.registered
    with dev.register_blocks([cache[2, :, :64], cache[5], cache[3, ::2]], remote="w") as kv:
        assert dev.info.registered - before == cache[2:6].nbytes
        assert len(kv.remote.to_bytes()) == 24 + 24 + 3 * 40
    assert kv.closed
    assert dev.info.registered == before


def test_allocations_that_only_share_an_owner_are_registered_apart(dev):
    class Owner:
        pass

    owner, arrays, pools = Owner(), [np.zeros((2, 8), np.uint8) for _ in range(2)], []
    for each in arrays:
        owner.__array_interface__ = each.__array_interface__
        pools.append(np.asarray(owner))
    before = dev.info.registered
    with dev.register_blocks(pools):
        assert dev.info.registered - before == 32


@pytest.mark.host
@pytest.mark.parametrize(
    ("pools", "options", "kind", "words"),
    [
        (np.zeros((2, 2)), {}, TypeError, "list of pools"),
        ([np.zeros((4, 4)), np.zeros((4, 4)).T], {}, fv.BadMemory, "pool 1: its blocks"),
        ([np.zeros((4, 4))[::-1]], {}, fv.BadMemory, "follow one another"),
        ([np.broadcast_to(np.zeros(4), (4, 4))], {}, fv.BadMemory, "follow one another"),
        ([np.zeros((2, 2), object)], {}, fv.BadMemory, "pointers"),
        ([np.zeros(())], {}, fv.InvalidArgument, "block_bytes"),
        ([bytearray(8)], {}, fv.InvalidArgument, "block_bytes"),
        ([bytearray(10)], {"block_bytes": 4}, fv.InvalidArgument, "10 bytes are no multiple"),
        ([bytearray(8)], {"block_bytes": 0}, fv.InvalidArgument, "at least 1"),
        ([None], {}, TypeError, "pool 0.*NoneType"),
        ([bytearray(8), bytes(8)], {"block_bytes": 4, "remote": "w"}, ValueError, "read-only"),
    ],
)
def test_what_is_no_pool_is_refused(dev, pools, options, kind, words):
    before = dev.info.registered
    with pytest.raises(kind, match=words):
        dev.register_blocks(pools, **options)
    assert dev.info.registered == before


@pytest.mark.needs("IMMEDIATES")
def test_a_transfer_that_does_not_fit_moves_nothing(dev, pair):
    target = np.zeros((2, 4, 8), np.uint8)
    ours = dev.register_blocks(list(np.ones((2, 6, 8), np.uint8)))
    far = dev.register_blocks(list(target), remote="w")
    theirs = far.remote
    for arguments, kind, words in [
        ((ours, [0, 6], theirs, [0, 1]), fv.OutOfBounds, "local block 6"),
        ((ours, [0, 5], theirs, [0, 4]), fv.OutOfBounds, "remote block 4"),
        ((ours, np.array([0, -1]), theirs, [0, 1]), fv.OutOfBounds, "local block -1"),
        ((ours, [-1], theirs, [0]), fv.OutOfBounds, "out of range"),
        ((ours, [0], theirs, [0, 1]), fv.InvalidArgument, "1 ids, but 2 remote_ids"),
        ((ours, [True], theirs, [0]), TypeError, "integers"),
        ((ours, np.zeros((1, 1), int), theirs, [0]), TypeError, "integers"),
        ((ours, np.zeros(1), theirs, [0]), TypeError, "integers"),
        ((ours, np.ma.masked_all(1, int), theirs, [0]), fv.BadMemory, "masked"),
        ((theirs, [0], theirs, [0]), TypeError, "not RemoteBlocks and"),
        ((ours, [0.0], theirs, [0]), TypeError, "integers"),
        ((ours, np.array([True]), theirs, [0]), TypeError, "integers"),
        ((ours[1], [0], theirs, [0]), fv.InvalidArgument, "count of pools is 1 here, and 2"),
        ((ours.part(0, 4), [0], theirs, [0]), fv.InvalidArgument, "block size of pool 0"),
        ((ours, [0], far, [0]), TypeError, "not Blocks and Blocks"),
    ]:
        with pytest.raises(kind, match=words):
            pair[0].write_blocks(*arguments, imm=1)
    with pytest.raises(fv.AccessDenied, match="remote read"):
        pair[0].read_blocks(ours, [0], theirs, [0])
    with pytest.raises(fv.OutOfBounds, match="have 8 bytes"):
        theirs.part(4, 5)
    with pytest.raises(fv.OutOfBounds, match="no pool 2"):
        theirs[2]
    ours.close()
    with pytest.raises(fv.Closed):
        pair[0].write_blocks(ours, [0], theirs, [0])
    assert query_connection(pair[0]._handle).last_ticket == 0
    assert not target.any()


def test_pools_stay_while_the_card_needs_them(dev, pair):
    source, target = np.ones((4, 2, 512), np.uint8), np.zeros((4, 512), np.uint8)
    ours, theirs = dev.register_blocks([source[:, 1]]), dev.register_blocks([target], "w")
    resume, alive = stall(*pair), weakref.ref(source)
    pair[0].write_blocks(ours, range(4), theirs.remote, range(4))
    with pytest.raises(fv.Busy):
        ours.close()
    del ours, source
    gc.collect()
    assert alive() is not None
    resume()
    eventually(lambda: pair[0].drain(PATIENCE) or alive() is None)
    assert target.all()


@pytest.mark.host
def test_remote_blocks_are_values(dev, root):
    golden = bytes.fromhex(json.loads((root / "tests/vectors/wire.json").read_text())["blocks"])
    read = fv.RemoteBlocks.from_bytes(bytearray(golden))
    assert read.to_bytes() == golden
    assert {pickle.loads(pickle.dumps(read)), read[:]} == {read}
    assert read != read[:1]
    assert repr(read[-1]) == "<flatverbs.RemoteBlocks: 1 pools of 16 blocks of 256 bytes>"
    assert len(read[1:].to_bytes()) == 24 + 24 + 40
    assert len(fv.RemoteBlocks.from_bytes(read[:0].to_bytes())) == 0
    with pytest.raises(fv.DecodeError, match="truncated"):
        fv.RemoteBlocks.from_bytes(golden[:-1])
    with pytest.raises(TypeError, match="belongs to its process"):
        pickle.dumps(dev.register_blocks([]))


@pytest.mark.host
def test_a_list_holds_100000_pools(dev):
    source = np.arange(200_000, dtype=np.int64).reshape(-1, 2, 1)
    target = np.zeros_like(source)
    ours, theirs = (
        dev.register_blocks(
            [region[at : at + 16] for at in range(0, len(region), 16)], block_bytes=8
        )
        for region in (dev.register(source), dev.register(target, "w"))
    )
    remote = fv.RemoteBlocks.from_bytes(theirs.remote.to_bytes())
    conn, _peer = connected_pair(dev)
    conn.write_blocks(ours, [0, 1], remote, [1, 0]).wait(PATIENCE)
    assert np.array_equal(target, source[:, ::-1])
