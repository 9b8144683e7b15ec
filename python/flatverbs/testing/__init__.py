"""Helpers for testing programs that use flatverbs, with or without RDMA hardware.

The faults and the trace act on this process's `soft0`, and on no other device. For pytest's
fixtures, put `pytest_plugins = ["flatverbs.testing.fixtures"]` in your top `conftest.py`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from .. import Connection, ConnectionOptions, Device, Features, InvalidArgument
from .._arguments import c_string, nanoseconds, sized, unsigned
from .._errors import check
from .._native import ffi, lib

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["connected_pair", "faults", "trace"]


def connected_pair(
    device: Device, **options: Unpack[ConnectionOptions]
) -> tuple[Connection, Connection]:
    """Returns two connections of `device` that are each other's peer.

    They exchange endpoints; on iWARP, which has none, the first dials the second.
    """
    if Features.ENDPOINTS not in device.info.features:
        with device.listen("127.0.0.1", **options) as listener:
            return device.dial("127.0.0.1", listener.port, **options), listener.accept()
    left, right = device.connection(**options), device.connection(**options)
    left.connect(right.endpoint)
    right.connect(left.endpoint)
    return left, right


@contextmanager
def faults(
    *,
    fail_request: int = 0,
    fail_status: int | str = 0,
    port_down: bool = False,
    port_down_at: int = 0,
    delay: float = 0.0,
    lose_ud: float = 0.0,
    seed: int = 0,
    memlock: int = 0,
    device_fatal: bool = False,
    device_fatal_at: int = 0,
) -> Iterator[None]:
    """Injects faults during a `with` block. They replace all others, and its end clears them all.

    Requests count from 1, from the start of the block, over all of this process's queue pairs.

    Args:
        fail_request: This request fails without effect, which ends its connection.
        fail_status: Its status, as a number or a name such as `"REM_ACCESS_ERR"`. The default is
            that of a dead peer.
        port_down: The port is down from now on.
        port_down_at: The port goes down when this request is posted.
        delay: Completions are seen this many seconds late.
        lose_ud: The share of UD packets that are lost, from 0 to 1.
        seed: Chooses the lost packets.
        memlock: The most bytes that regions may pin, as under `ulimit -l`; 0 is no limit.
        device_fatal: The device fails now. What is open stays dead after the block, too.
        device_fatal_at: The device fails when this request is posted.
    """
    struct = sized("fv_soft_faults")
    if isinstance(fail_status, str):
        if "," in fail_status:
            raise InvalidArgument(f"fail_status names one status, not {fail_status!r}")
        setting = c_string("fail_status", f"fail_status={fail_status}")
        check(lib.fv_soft_parse_faults(setting, struct))
    else:
        struct.fail_status = unsigned("fail_status", fail_status, 32)
    struct.fail_request = unsigned("fail_request", fail_request, 64)
    struct.port_down = bool(port_down)
    struct.port_down_at = unsigned("port_down_at", port_down_at, 64)
    struct.delay_ns = nanoseconds("delay", delay)
    struct.lose_ud = lose_ud
    struct.seed = unsigned("seed", seed, 64)
    struct.memlock = unsigned("memlock", memlock, 64)
    struct.device_fatal = bool(device_fatal)
    struct.device_fatal_at = unsigned("device_fatal_at", device_fatal_at, 64)
    check(lib.fv_soft_set_faults(struct))
    try:
        yield
    finally:
        lib.fv_soft_set_faults(ffi.NULL)


@contextmanager
def trace() -> Iterator[None]:
    """During a `with` block, `soft0` explains each failed or dropped request on standard error."""
    before = lib.fv_soft_set_trace(1)
    try:
        yield
    finally:
        lib.fv_soft_set_trace(before)
