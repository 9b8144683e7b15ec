"""`flatverbs doctor --check`: each feature of level 2 once, on one port, against itself."""

from __future__ import annotations

import asyncio
import fcntl
import mmap
import os
import platform
import socket
import statistics
import struct
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from .. import (
    Connection,
    Device,
    Error,
    Features,
    Link,
    MessageKind,
    NoDevice,
    PeerClosed,
    Port,
    Timeout,
    Unsupported,
    verbs,
)
from .. import open as open_device
from ..testing import connected_pair

# Each check may wait for a third of the time that is left, so a port that completes nothing
# still has each kind of request posted to it, and all of them end within 8 s.
_WAITING_SECONDS = 6.0
_SHORTEST_WAIT = 0.15
_MEASURING_SECONDS = 0.25
_BYTES = 64 << 10
_STREAM_BYTES, _STREAM_DEPTH = 1 << 20, 8
_LOOPBACK = "127.0.0.1"
_SIOCGIFADDR = 0x8915


class Result(NamedTuple):
    check: str
    status: Literal["ok", "skipped", "failed"]
    detail: str


class _Lacking(Exception):
    """The port has no such feature, and does not claim it."""


class _Wrong(Exception):
    """A call succeeded with the wrong result."""


def _expect(right: bool, otherwise: str = "data arrived changed") -> None:
    if not right:
        raise _Wrong(otherwise)


def _address_of(port: Port) -> str:
    """Returns the IPv4 address of the network device behind the port's GID."""
    if port.link is Link.SOFT:
        return "127.0.0.1"
    netdev = next((entry.netdev for entry in port.gids if entry.chosen), None)
    if not netdev:
        raise _Lacking("the port's GID names no network device")
    with socket.socket() as any_socket:
        try:
            reply = fcntl.ioctl(any_socket, _SIOCGIFADDR, struct.pack("40s", os.fsencode(netdev)))
        except OSError:
            raise _Lacking(f"{netdev} has no IPv4 address") from None
    return socket.inet_ntoa(reply[20:24])


@dataclass(frozen=True)
class _Trial:
    """What one check has: a device of its own, so that a failure spoils no other, and a time."""

    port: Port
    device: Device
    deadline: float

    @property
    def left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.0)

    def require(self, feature: Features, name: str) -> None:
        if feature not in self.device.info.features:
            raise _Lacking(f"the device has no {name}")

    def require_ib_transport(self, name: str) -> None:
        if self.port.transport == "iwarp":
            raise _Lacking(f"iWARP has no {name}")

    def dial(self, host: str, setup: str) -> tuple[Connection, Connection]:
        with self.device.listen(host, setup=setup) as listener:
            client = self.device.dial(host, listener.port, self.left, setup=setup)
            return client, listener.accept(self.left)

    def pair(self) -> tuple[Connection, Connection]:
        if self.port.transport == "iwarp":
            return self.dial(_address_of(self.port), "rdma_cm")
        return connected_pair(self.device)

    def deliver(self, sender: Connection, receiver: Connection, length: int = 8) -> None:
        data = os.urandom(length)
        sender.send(data).wait(self.left)
        _expect(receiver.recv(self.left).data == data)


def _connect(trial: _Trial) -> str:
    info = trial.pair()[0].info
    return (
        f"inline {info.max_inline}, MTU {info.mtu}, depths {info.send_depth} and "
        f"{info.recv_depth}, {info.max_rd_atomic} reads in flight"
    )


def _send(trial: _Trial) -> str:
    near, far = trial.pair()
    info = near.info
    lengths = sorted({0, 1, info.max_inline, info.max_inline + 1, info.max_message})
    for length in lengths:
        trial.deliver(near, far, length)
    return f"{', '.join(map(str, lengths))} bytes"


def _write_and_read(trial: _Trial) -> str:
    near, _far = trial.pair()
    source, copy = trial.device.register(os.urandom(_BYTES)), trial.device.alloc(_BYTES)
    target = trial.device.alloc(_BYTES, "rw")
    near.write(source, target.remote)
    near.read(copy, target.remote).wait(trial.left)
    _expect(source.memory == target.memory == copy.memory)
    return "64 KiB each way"


def _immediates(trial: _Trial) -> str:
    trial.require_ib_transport("immediates")
    near, far = trial.pair()
    target = trial.device.alloc(4, "w")
    near.send(b"send", imm=0x01020304)
    near.write(b"data", target.remote, imm=0x05060708).wait(trial.left)
    sent, notice = far.recv(trial.left), far.recv(trial.left)
    _expect((sent.data, sent.imm) == (b"send", 0x01020304))
    _expect((notice.kind, notice.imm) == (MessageKind.WRITE, 0x05060708))
    _expect(bytes(target.memory) == b"data")
    return "on a send and on a write"


def _batch(trial: _Trial) -> str:
    near, _far = trial.pair()
    data, offsets = os.urandom(_BYTES), range(0, _BYTES, 256)
    source, copy = trial.device.register(data), trial.device.alloc(_BYTES)
    target = trial.device.alloc(_BYTES, "rw")
    near.write_many(source, offsets, target.remote, offsets[::-1], 256)
    near.read_many(copy, offsets, target.remote, offsets[::-1], 256).wait(trial.left)
    _expect(target.memory[-256:] == data[:256] and copy.memory == data)
    return f"{len(offsets)} pieces each way"


def _atomics(trial: _Trial) -> str:
    trial.require(Features.ATOMICS, "atomics")
    near, _far = trial.pair()
    word = trial.device.alloc(8, "a")
    operations = [
        near.fetch_add(word.remote, 5),
        near.compare_swap(word.remote, 5, 0x01FF),
        near.masked_fetch_add(word.remote, 0x0101, boundaries=0x8080),
        near.masked_compare_swap(word.remote, 0x0200, 0xFF00, 7, 0x00FF),
    ]
    values = [operation.wait(trial.left) for operation in operations]
    values += struct.unpack("Q", word.memory)
    _expect(values == [0, 5, 0x01FF, 0x0200, 0x0207], f"the word was {', '.join(map(hex, values))}")
    return "add, swap, and both masked"


def _grant(trial: _Trial) -> str:
    trial.require(Features.GRANTS, "memory windows of type 2")
    owner, peer = trial.pair()
    private = trial.device.alloc(8, grantable=True)
    granted = owner.grant(private[4:], "w").wait(trial.left)
    peer.write(b"data", granted).wait(trial.left)
    owner.revoke(granted).wait(trial.left)
    _expect(bytes(private.memory) == b"\0\0\0\0data")
    return "granted, used and revoked"


def _pages(trial: _Trial) -> str:
    near, _far = trial.pair()
    page = mmap.PAGESIZE
    memory = trial.device.alloc(2 * page, shared=True)
    swapped = trial.device.register_pages(memory, [page, 0], "w")
    near.write(b"data", swapped.remote[page - 2 :]).wait(trial.left)
    _expect(bytes(memory.memory) == b"ta" + bytes(2 * page - 4) + b"da")
    return "a write across two scattered pages"


def _events(trial: _Trial) -> str:
    near, far = trial.pair()

    async def sleep_until_sent() -> bytes:
        asyncio.get_running_loop().call_later(0.02, near.send, b"wake")
        return (await far.recv_async(trial.left)).data

    _expect(asyncio.run(sleep_until_sent()) == b"wake")
    _expect(trial.left > 0, "the message came, but no completion event")
    return "a completion woke asyncio"


def _greet_and_close(trial: _Trial, client: Connection, server: Connection) -> str:
    trial.deliver(server, client)
    trial.deliver(client, server)
    client.close(trial.left)
    try:
        server.recv(trial.left)
    except PeerClosed:
        return "dialled, sent each way, and saw the close"
    raise _Wrong("a message came that was never sent")


def _tcp(trial: _Trial) -> str:
    trial.require_ib_transport("set-up over TCP")
    return _greet_and_close(trial, *trial.dial(_LOOPBACK, "tcp"))


def _rdma_cm(trial: _Trial) -> str:
    try:
        client, server = trial.dial(_address_of(trial.port), "rdma_cm")
    except (NoDevice, Unsupported) as error:
        raise _Lacking(error) from None
    return _greet_and_close(trial, client, server)


def _group(trial: _Trial) -> str:
    trial.require_ib_transport("groups")
    ranks = [trial.device.group(rank, 2, host=_LOOPBACK) for rank in range(2)]
    for group in ranks:
        group.join([each.address for each in ranks])
    ranks[0][1].send(b"data").wait(trial.left)
    message = ranks[1].recv(trial.left)
    _expect((message.rank, message.data) == (0, b"data"))
    return f"2 ranks, with {'shared' if ranks[1].info.shared_recvs else 'private'} receive queues"


def _median_seconds(trial: _Trial, step: Callable[[], object]) -> float:
    end = time.perf_counter() + min(_MEASURING_SECONDS, trial.left / 2)
    times: list[float] = []
    while (start := time.perf_counter()) < end or not times:
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _latency(trial: _Trial) -> str:
    near, _far = trial.pair()
    source, target = trial.device.alloc(8), trial.device.alloc(8, "w")
    remote, timeout = target.remote, trial.left
    seconds = _median_seconds(trial, lambda: near.write(source, remote).wait(timeout))
    return f"{seconds * 1e6:.1f} us from posting an 8-byte write to its completion, in Python"


def _bandwidth(trial: _Trial) -> str:
    near, _far = trial.pair()
    source, target = trial.device.alloc(_STREAM_BYTES), trial.device.alloc(_STREAM_BYTES, "w")

    def stream() -> None:
        for _ in range(_STREAM_DEPTH):
            near.write(source, target.remote)
        near.drain(trial.left)

    rate = 8 * _STREAM_BYTES * _STREAM_DEPTH / _median_seconds(trial, stream)
    return f"{rate / 1e9:.2f} Gbit/s in writes of 1 MiB, {_STREAM_DEPTH} at a time"


_CHECKS: dict[str, Callable[[_Trial], str]] = {
    "connect": _connect,
    "send": _send,
    "write, read": _write_and_read,
    "immediates": _immediates,
    "batches": _batch,
    "atomics": _atomics,
    "grants": _grant,
    "pages": _pages,
    "events": _events,
    "TCP set-up": _tcp,
    "rdma_cm": _rdma_cm,
    "group": _group,
    "latency": _latency,
    "bandwidth": _bandwidth,
}


def _run(name: str, port: Port, gid: str | None, seconds: float) -> Result:
    try:
        # An exception aborts the device's work, so closing never waits for a stuck card.
        with open_device(str(port), gid=gid) as device:
            return Result(
                name, "ok", _CHECKS[name](_Trial(port, device, time.monotonic() + seconds))
            )
    except _Lacking as reason:
        return Result(name, "skipped", str(reason))
    except Timeout:
        return Result(name, "failed", f"not completed in {seconds:.2f} s")
    except (Error, _Wrong) as error:
        return Result(name, "failed", str(error))


def _libibverbs() -> str:
    """Its file's name ends in the version of rdma-core, which the provider shares."""
    maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    names = (line.rpartition("/")[2] for line in maps)
    return next((name for name in names if "ibverbs" in name), "an unknown libibverbs")


def _identify(port: Port) -> Iterator[Result]:
    yield Result("kernel", "ok", f"{platform.release()} on {platform.machine()}")
    if port.link is Link.SOFT:
        yield Result("card", "ok", f"{port.name}, which is embedded: no firmware and no provider")
        return
    try:
        device = next(each for each in verbs.get_device_list() if each.name == port.name)
        with verbs.Context(device) as context:
            card = context.query_device()
    except Error as error:
        yield Result("card", "failed", str(error))
        return
    part = f"vendor {card.vendor_id:#06x}, part {card.vendor_part_id:#06x}"
    yield Result("card", "ok", f"{port.name}: {part}, revision {card.hw_ver:#x}")
    yield Result("firmware", "ok", card.fw_ver or "not stated")
    driver = Path(device.ibdev_path, "device/driver")
    over = f", over the driver {driver.resolve().name}" if driver.exists() else ""
    yield Result("provider", "ok", f"of {_libibverbs()}{over}")


def check_features(port: Port, gid: str | None) -> Iterator[Result]:
    """Yields what the card is, and then each check's result as soon as it is known."""
    end = time.monotonic() + _WAITING_SECONDS
    yield from _identify(port)
    for name in _CHECKS:
        result = _run(name, port, gid, max((end - time.monotonic()) / 3, _SHORTEST_WAIT))
        yield result
        if name == "connect" and result.status != "ok":
            yield Result("the rest", "skipped", "each needs a connection")
            return
