"""`flatverbs ping`: either side of ibv_rc_pingpong."""

from __future__ import annotations

import argparse
import math
import mmap
import random
import sys
import time
from array import array
from collections.abc import Callable
from typing import Any

from .. import (
    Connection,
    ConnectionOptions,
    Device,
    InvalidArgument,
    ProtocolError,
    Region,
    Timeout,
    devices,
)
from .. import open as open_device
from ._common import OK, add_choice_options, print_json

SUMMARY = "measure latency and bandwidth to flatverbs ping or ibv_rc_pingpong"

_PERCENTILES = {"min": 0.0, "p50": 0.5, "p90": 0.9, "p99": 0.99, "p99.9": 0.999, "max": 1.0}
_POLL_SECONDS = 0.001


def _whole(lowest: int, highest: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        try:
            number = int(text, 16 if text.lower().startswith("0x") else 10)
        except ValueError:
            number = lowest - 1
        if not lowest <= number <= highest:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {lowest} to {highest}"
            )
        return number

    return convert


def describe(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Bounce a message between two processes, and report round-trip times and bandwidth. The "
        "other side is flatverbs ping or ibv_rc_pingpong, with the same -s, -m and -n."
    )
    add = parser.add_argument
    add("host", nargs="?", help="the server to dial; without it, be the server")
    add("-p", "--port", type=_whole(0, 65535), default=18515, help="TCP port (default: 18515)")
    add_choice_options(parser)
    add("-i", "--ib-port", type=_whole(1, 255), metavar="N", help="the device's port")
    add("-s", "--size", type=_whole(1, 1 << 30), default=4096, help="in bytes (default: 4096)")
    add(
        "-m",
        "--mtu",
        type=int,
        choices=(256, 512, 1024, 2048, 4096),
        default=1024,
        metavar="MTU",
        help="in bytes (default: 1024)",
    )
    add("-r", "--rx-depth", type=_whole(1, 1 << 20), metavar="N", help="receives to keep posted")
    add("-n", "--iters", type=_whole(1, 1 << 31), default=1000, help="exchanges (default: 1000)")
    add("-l", "--sl", type=_whole(0, 15), help="service level")
    add("-e", "--events", action="store_true", help="sleep instead of polling")
    add("-o", "--odp", action="store_true", help="page the buffer that is sent in on demand")
    add("-c", "--chk", action="store_true", help="check the data; give it to both sides")
    add("--bind", default="0.0.0.0", metavar="ADDRESS", help="to listen on (default: 0.0.0.0)")
    add(
        "--timeout",
        type=float,
        default=10.0,
        metavar="SECONDS",
        help="to dial, and for each message (default: 10)",
    )


def _open(arguments: argparse.Namespace) -> Device:
    name = arguments.device
    if arguments.ib_port:
        if name and set(name) & set(":,^"):
            raise InvalidArgument(f"-i needs -d to be one device with no port, not {name!r}")
        if not name:
            name = next((port.name for port in devices(gid=arguments.gid) if port.chosen), None)
        name = name and f"{name}:{arguments.ib_port}"
    return open_device(name, gid=arguments.gid, service_level=arguments.sl)


def _connect(device: Device, arguments: argparse.Namespace) -> Connection:
    options = ConnectionOptions(
        setup="pingpong",
        mtu=arguments.mtu,
        max_message=arguments.size,
        spin=0.0 if arguments.events else _POLL_SECONDS,
    )
    if arguments.rx_depth:
        options["recv_depth"] = arguments.rx_depth
    if arguments.host:
        return device.dial(arguments.host, arguments.port, arguments.timeout, **options)
    with device.listen(arguments.bind, arguments.port, **options) as listener:
        print(f"listening on {arguments.bind} port {listener.port}", file=sys.stderr, flush=True)
        return listener.accept()


def _pattern(size: int) -> bytes:
    """ibv_rc_pingpong's -c wants 0 at the start of each page. It echoes the rest unseen."""
    block = bytes(1) + random.Random(size).randbytes(mmap.PAGESIZE - 1)
    return (block * math.ceil(size / len(block)))[:size]


class _Exchange:
    """The messages of one run. The time of a round trip is from a send to the next arrival."""

    def __init__(
        self, connection: Connection, region: Region, arguments: argparse.Namespace
    ) -> None:
        self.connection, self.region, self.arguments = connection, region, arguments
        self.round_trips = array("q")
        self.received = 0

    def _refuse_size(self, length: int) -> ProtocolError:
        return ProtocolError(
            f"a message has {length} bytes, not {len(self.region)}; give both sides the same -s"
        )

    def as_client(self) -> None:
        connection, region, timeout = self.connection, self.region, self.arguments.timeout
        region.memory[:] = pattern = _pattern(len(region))
        for number in range(1, self.arguments.iters + 1):
            start = time.perf_counter_ns()
            connection.send(region)
            reply = connection.recv(timeout)
            self.round_trips.append(time.perf_counter_ns() - start)
            self.received = number
            if reply.length != len(pattern):
                raise self._refuse_size(reply.length)
            if self.arguments.chk and reply.data != pattern:
                raise ProtocolError(f"reply {number} differs from the message that it answers")

    def as_server(self) -> None:
        connection, region, timeout = self.connection, self.region, self.arguments.timeout
        memory, start = region.memory, 0
        for number in range(1, self.arguments.iters + 1):
            message = connection.recv(timeout)
            if start:
                self.round_trips.append(time.perf_counter_ns() - start)
            self.received = number
            if message.length != len(memory):
                raise self._refuse_size(message.length)
            if self.arguments.chk and any(message.data[:: mmap.PAGESIZE]):
                raise ProtocolError(f"message {number} has invalid data; does the client have -c?")
            memory[:] = message.data  # the client has the last reply, or it would not have sent
            start = time.perf_counter_ns()
            connection.send(region)

    def run(self) -> float:
        """Returns the seconds that it took."""
        start = time.perf_counter()
        try:
            if self.arguments.host:
                self.as_client()
            else:
                self.as_server()
            self.connection.drain(self.arguments.timeout)
        except Timeout as error:
            raise Timeout(
                f"the peer fell silent after {self.received} messages; give both sides "
                f"the same -s, -m and -n, and GIDs that reach each other ({error})"
            ) from None
        return time.perf_counter() - start


def percentiles(nanoseconds: array[int]) -> dict[str, float]:
    """Returns microseconds, by nearest rank. A server that exchanged once has timed nothing."""
    ordered = sorted(nanoseconds)
    ranks = {name: math.ceil(share * len(ordered)) for name, share in _PERCENTILES.items()}
    return {name: ordered[max(rank, 1) - 1] / 1000 for name, rank in ranks.items() if ordered}


def _show(result: dict[str, Any]) -> None:
    seconds, iters = result["seconds"], result["iters"]
    print(f"{result['bytes']} bytes in {seconds:.2f} seconds = {result['mbps']:.2f} Mbit/sec")
    print(f"{iters} iters in {seconds:.2f} seconds = {seconds * 1e6 / iters:.2f} usec/iter")
    if times := [f"{name} {value:.2f}" for name, value in result["round_trip_us"].items()]:
        print(f"round trip (usec): {', '.join(times)}")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.timeout > 0:
        raise InvalidArgument(f"--timeout must be above 0 seconds, not {arguments.timeout}")
    if arguments.host == "":
        raise InvalidArgument("the host is empty; name the server, or leave it out to be one")
    with _open(arguments) as device:
        region = device.alloc(arguments.size, on_demand=arguments.odp)
        connection = _connect(device, arguments)
        info = connection.info
        sides = {"local": info.local, "remote": info.remote or info.local}
        for side, end in sides.items() if not arguments.json else ():
            fields = f"LID {end.lid:#06x}, QPN {end.qp_num:#08x}, PSN {end.psn:#08x}, GID {end.gid}"
            print(f"  {side + ' address:':<16}{fields}", flush=True)
        exchange = _Exchange(connection, region, arguments)
        seconds = exchange.run()

    moved = 2 * arguments.size * arguments.iters
    result = {
        "device": f"{device.name}:{device.port}",
        **{side: end.to_dict() for side, end in sides.items()},
        "mtu": info.mtu,
        "size": arguments.size,
        "iters": arguments.iters,
        "bytes": moved,
        "seconds": seconds,
        "mbps": moved * 8 / seconds / 1e6,
        "round_trip_us": percentiles(exchange.round_trips),
    }
    (print_json if arguments.json else _show)(result)
    return OK
