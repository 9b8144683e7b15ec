"""Sends, writes, reads, batches and grants."""

import array
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from api_support import PATIENCE, RECV_DEPTH, pattern, stall

import flatverbs as fv
from flatverbs._native import lib
from flatverbs._options import Settings
from flatverbs.testing import connected_pair


@pytest.mark.parametrize("length", [0, 1, 129, 4096, 70_000])
def test_a_send_arrives_whole_from_any_source(dev, length):
    left, right = connected_pair(dev, max_message=70_000)
    data = pattern(length)
    for source in data, bytearray(data), dev.register(data), dev.register(b"x" + data)[1:]:
        left.send(source)
        message = right.recv(PATIENCE)
        assert (message.data, message.length) == (data, length)
        assert (message.kind, message.imm) == (fv.MessageKind.SEND, None)


@pytest.mark.needs("IMMEDIATES")
@pytest.mark.parametrize("imm", [0, 0x89ABCDEF])
def test_an_immediate_arrives_as_the_same_integer(dev, pair, imm):
    left, right = pair
    target = dev.alloc(8, remote="w")
    left.send(b"", imm=imm)
    left.write(b"12345678", target.remote, imm=imm)
    assert right.recv(PATIENCE).imm == imm
    message = right.recv(PATIENCE)
    assert (message.kind, message.imm, message.data) == (fv.MessageKind.WRITE, imm, b"")
    assert bytes(target) == b"12345678"


@pytest.mark.needs("IMMEDIATES")
def test_the_notification_of_a_long_write_has_no_data(dev, pair):
    target = dev.alloc(1 << 16, remote="w")
    pair[0].write(dev.alloc(1 << 16), target.remote, imm=1)
    message = pair[1].recv(PATIENCE)
    assert (message.length, message.data) == (1 << 16, b"")


@pytest.mark.parametrize("fence", [True, False])
def test_a_write_and_a_read_touch_only_their_slices(dev, pair, fence):
    data, target, back = pattern(9000), dev.alloc(9000, remote="rw"), dev.alloc(9000)
    pair[0].write(dev.register(data)[100:5100], target.remote[7:], fence=fence).wait(PATIENCE)
    assert bytes(target) == bytes(7) + data[100:5100] + bytes(3993)
    pair[0].read(back[1:11], target.remote[8:18], fence=fence).wait(PATIENCE)
    assert bytes(back) == b"\0" + data[101:111] + bytes(8989)


def test_a_write_behind_a_read_sends_what_was_read(dev, pair):
    source = dev.register(pattern(4096), remote="r")
    middle, target = dev.alloc(4096), dev.alloc(4096, remote="w")
    pair[0].read(middle, source.remote)
    pair[0].write(middle, target.remote).wait(PATIENCE)
    assert bytes(target) == bytes(source)


def test_unregistered_data_may_be_reused_at_once(dev, pair):
    resume, data, target = stall(*pair), bytearray(pattern(9000)), dev.alloc(9000, remote="w")
    operation = pair[0].write(data, target.remote)
    data.clear()
    resume()
    operation.wait(PATIENCE)
    assert bytes(target) == pattern(9000)


@pytest.mark.host
def test_batches_take_any_sequence_of_integers(dev, pair):
    import numpy as np

    source = dev.register(b"..abcdefgh")[2:]
    kinds = [list, tuple, iter, bytes, np.array, lambda v: array.array("I", v)]
    kinds += [lambda v, t=t: np.array(v, t) for t in ("u8", "i4", "u1", ">i8")]
    kinds += [lambda v: np.repeat(v, 2)[::2], lambda v: list(np.array(v))]
    for kind in kinds:
        target, back = dev.alloc(10, remote="rw"), dev.alloc(6)
        arrays = kind([5, 0, 2]), target.remote[1:], kind([0, 4, 7]), kind([3, 1, 2])
        pair[0].write_many(source, *arrays)
        pair[0].read_many(back, kind([3, 0]), target.remote, kind([1, 7]), np.int32(3)).wait()
        assert (bytes(target), bytes(back)) == (b"\0fgh\0a\0\0cd", b"\0cdfgh")


@pytest.mark.needs("IMMEDIATES")
def test_an_empty_batch_still_notifies(dev, pair):
    target = dev.alloc(8, remote="w")
    pair[0].write_many(target, [], target.remote, [], 8, imm=5).wait(PATIENCE)
    assert pair[1].recv(PATIENCE).imm == 5


def test_a_bad_batch_is_refused_and_writes_nothing(dev, pair):
    import numpy as np

    source, target = dev.register(b"x" * 64), dev.alloc(64, remote="w")
    for offsets, remote_offsets, sizes, kind in [
        ([0, 25], [0, 8], 8, fv.OutOfBounds),
        ([0, 8], [0, 25], 8, fv.OutOfBounds),
        (np.array([0, -8]), [0, 8], 8, fv.OutOfBounds),
        ([0, -8], [0, 8], 8, fv.InvalidArgument),
        ([0, 8], [0], 8, fv.InvalidArgument),
        ([0, 8], [0, 8], [8], fv.InvalidArgument),
        ([0, 8], [0, 8], -1, fv.InvalidArgument),
        (np.array([0.0, 8.5]), [0, 8], 8, TypeError),
        (np.zeros((2, 2), int), [0, 8], 8, TypeError),
        (np.int64(2), [0, 8], 8, TypeError),
        ([0, 8], np.array(2), 8, TypeError),
        (np.array([True, False]), [0, 8], 8, TypeError),
        ({0, 8}, [0, 8], 8, TypeError),
        ([0, 8], {0: 0, 1: 8}, 8, TypeError),
    ]:
        with pytest.raises(kind):
            pair[0].write_many(source[:32], offsets, target.remote[:32], remote_offsets, sizes)
    pair[0].drain(PATIENCE)
    assert bytes(target) == bytes(64)


@pytest.mark.host
@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", ">i8"])
def test_a_negative_number_in_an_array_is_named(dev, pair, dtype):
    import numpy as np

    region, good, bad = dev.alloc(64, remote="w"), [0, 8], np.array([0, -8], dtype)
    for offsets, remote_offsets, sizes in (bad, good, 8), (good, bad, 8), (good, good, bad):
        with pytest.raises(fv.OutOfBounds, match=r"transfer 1: .* -8\b"):
            pair[0].write_many(region, offsets, region.remote, remote_offsets, sizes)


@pytest.mark.host
def test_an_array_of_no_dimensions_is_one_size(dev, pair):
    import numpy as np

    source, target = dev.register(b"abcd"), dev.alloc(4, remote="w")
    pair[0].write_many(source, [0, 2], target.remote, [2, 0], np.array(2)).wait(PATIENCE)
    assert bytes(target) == b"cdab"


@pytest.mark.host
def test_a_transfer_of_over_four_gibibytes_is_not_cut_short(dev, pair):
    # Each side is one chunk mapped 256 times and then another, so little memory is needed.
    chunk = 1 << 24
    memory = dev.alloc(4 * chunk, shared=True)
    memory.memory[: 2 * chunk] = data = pattern(2 * chunk)
    source = dev.register_pages(memory, [0] * 256 + [chunk], page_size=chunk)
    target = dev.register_pages(memory, [2 * chunk] * 256 + [3 * chunk], "w", page_size=chunk)
    pair[0].write(source[: 2**32 + 8], target.remote, imm=1)
    assert pair[1].recv(PATIENCE).imm == 1
    assert memory.memory[2 * chunk :] == data[: chunk + 8] + bytes(chunk - 8)


@pytest.mark.needs("ATOMICS")
def test_pending_requests_are_counted_by_kind(dev, pair):
    left, right = pair
    resume, region = stall(left, right), dev.alloc(16, remote="rwa")
    left.write_many(region, [0, 1, 2], region.remote, [8, 9, 10], 1)
    left.read(region[:4], region.remote[4:])
    last = left.fetch_add(region.remote, 1)
    info = left.info
    assert (info.pending_write, info.pending_read, info.pending_atomic) == (3, 1, 1)
    assert (info.pending_receive, info.remote) == (RECV_DEPTH, right.endpoint)
    assert not last.done()
    resume()
    left.drain(PATIENCE)
    assert last.done()
    assert (left.info.pending_send, left.info.pending_write) == (0, 0)


@pytest.mark.parametrize("post_timeout", [0, 0.15])
def test_a_full_backlog_times_out_and_loses_nothing(dev, post_timeout):
    left, right = connected_pair(dev, recv_depth=1, backlog=4, post_timeout=post_timeout)
    sent = []

    def flood():
        for number in range(100):
            left.send(bytes([number]))
            sent.append(number)

    with pytest.raises(fv.Timeout, match=f"waited {post_timeout} s"):
        flood()
    assert [right.recv(PATIENCE).data[0] for _ in sent] == sent


@pytest.mark.host
@pytest.mark.parametrize("post_timeout", [0, 0.03, 0.25, 30])
def test_a_post_waits_for_exactly_its_timeout(dev, monkeypatch, post_timeout):
    options = {"recv_depth": 1, "backlog": 1, "post_timeout": post_timeout}
    left, right = connected_pair(dev, **options)
    left.send(b"fills the receiver").wait(PATIENCE)
    left.send(b"fills the backlog")
    naps = []

    def nap(handle, ticket, timeout_ns):
        naps.append(timeout_ns)
        return lib.fv_connection_wait(handle, ticket, 0)

    # Time passes only in the waits that Python asks for, and C is told to do none of its own.
    clocked = SimpleNamespace(**{name: getattr(lib, name) for name in dir(lib)})
    clocked.fv_connection_wait = nap
    monkeypatch.setattr("flatverbs._channel.lib", clocked)
    monkeypatch.setattr("flatverbs._waiting.monotonic_ns", lambda: sum(naps))
    with pytest.raises(fv.Timeout, match="nothing was posted"):
        left.send(b"")
    assert sum(naps) == post_timeout * 1e9
    assert Settings(options).struct.post_timeout_ns == 1
    monkeypatch.undo()
    assert right.recv(PATIENCE).data == b"fills the receiver"
    left.drain(PATIENCE)


def test_a_post_that_waits_for_room_goes_on_when_there_is_some(dev):
    left, right = connected_pair(dev, recv_depth=1, backlog=1, post_timeout=PATIENCE)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(lambda: [right.recv(PATIENCE).data[0] for _ in range(20)])
        for number in range(20):
            left.send(bytes([number]))
        assert received.result() == list(range(20))


@pytest.mark.needs("GRANTS")
def test_a_grant_opens_a_slice_until_it_is_revoked(dev, pair):
    owner, guest = pair
    region = dev.alloc(4096, grantable=True)
    granted = owner.grant(region[8:16], "w").wait(PATIENCE)
    assert (len(granted), granted.access) == (8, fv.Access.WRITE)
    guest.write(b"12345678", granted).wait(PATIENCE)
    assert bytes(region[:24]) == bytes(8) + b"12345678" + bytes(8)
    with pytest.raises(fv.Busy):
        region.close()
    owner.revoke(granted).wait(PATIENCE)
    with pytest.raises(fv.RequestFailed):
        guest.write(b"87654321", granted).wait(PATIENCE)
    region.close()


@pytest.mark.needs("ATOMICS", "ENDPOINTS")
def test_wrong_arguments_are_refused_by_name_and_the_connection_goes_on(dev, pair):
    left, right = pair
    region = dev.alloc(16, remote="rwa")
    peer = region.remote
    for kind, cause, call in [
        (TypeError, "not str", lambda: left.send("text")),
        (TypeError, "not RemoteRegion", lambda: left.write(peer, region)),
        (TypeError, "RemoteRegion.*not Region", lambda: left.write(region, region)),
        (TypeError, "Device.register", lambda: left.read(bytearray(8), peer)),
        (TypeError, "positional", lambda: left.write(region[:8], peer, 8)),
        (TypeError, "positional", lambda: left.read(region[:8], peer, 8)),
        (TypeError, "^an atomic needs the peer's", lambda: left.fetch_add(region, 1)),
        (TypeError, "desired must be an integer", lambda: left.compare_swap(peer, 0, 1.0)),
        (TypeError, "^bytes or .* not str", lambda: fv.RemoteRegion.from_bytes(str(peer))),
        (fv.InvalidArgument, "page_size", lambda: dev.register_pages(region, [], page_size=-1)),
        (TypeError, "flatverbs.open", lambda: fv.Device("soft0")),
        (TypeError, "timeout must be a number of seconds", lambda: right.recv("5")),
        (TypeError, "Endpoint.from_bytes", lambda: left.connect(right.endpoint.to_bytes())),
        (TypeError, "no option 'depth'", lambda: dev.connection(depth=3)),
        (TypeError, "no option 'pinned'", lambda: dev.alloc(8, pinned=True)),
        (fv.InvalidArgument, "send_depth", lambda: dev.connection(send_depth=0)),
        (fv.InvalidArgument, "send_depth", lambda: dev.connection(send_depth=-1)),
        (fv.InvalidArgument, "setup", lambda: dev.connection(setup="udp")),
        (fv.InvalidArgument, "imm", lambda: left.send(b"", imm=2**32)),
        (fv.InvalidArgument, "add", lambda: left.fetch_add(peer, 2**64)),
        (fv.InvalidArgument, "align", lambda: left.fetch_add(peer[4:], 1)),
        (fv.InvalidArgument, "timeout", lambda: right.recv(-1)),
        (fv.InvalidArgument, "timeout", lambda: right.recv(float("nan"))),
        (fv.InvalidArgument, "letters", lambda: dev.alloc(8, remote="x")),
        (fv.InvalidArgument, "letters", lambda: dev.alloc(8, remote=True)),
        (fv.InvalidArgument, "NUL", lambda: dev.dial("127.0.0.1\0x", 1)),
        (fv.InvalidArgument, "port", lambda: dev.dial("127.0.0.1", 65536)),
        (fv.InvalidArgument, "another", lambda: left.send(fv.open().alloc(8))),
        (fv.OutOfBounds, "4 bytes", lambda: left.fetch_add(peer[:4], 1)),
        (fv.AlreadyConnected, "connect", lambda: left.connect(right.endpoint)),
        (fv.NotConnected, "connect", lambda: dev.connection().send(b"")),
    ]:
        with pytest.raises(kind, match=cause):
            call()
    left.send(b"still here")
    assert right.recv(float("inf")).data == b"still here"
    left.send(b"").wait(10**400)
