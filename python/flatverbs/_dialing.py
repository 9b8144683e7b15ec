"""Dialling a listener, for a device or a poller, which each make the connection their own way."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ._arguments import c_string, nanoseconds, unsigned
from ._connection import Connection
from ._errors import Refused, Unreachable
from ._native import lib
from ._waiting import Deadline, call_aside, is_numeric, unresolved

_C = TypeVar("_C", bound=Connection)

DIAL_TIMEOUT = 30.0


def _start(connection: Connection, host: str, port: int, retry_for: float) -> None:
    address = c_string("host", host), unsigned("port", port, 16)
    patience = nanoseconds("retry_for", retry_for)
    connection._check(lib.fv_connection_dial_retrying(connection._handle, *address, patience))


def _in_all(timeout: float | None, retry_for: float) -> float | None:
    nanoseconds("retry_for", retry_for)  # only to check them
    nanoseconds("timeout", timeout or 0)
    return None if timeout is None else timeout + retry_for


def dial(
    make: Callable[[], _C], host: str, port: int, timeout: float | None, retry_for: float
) -> _C:
    timeout = _in_all(timeout, retry_for)
    deadline, connection = Deadline(timeout), make()
    try:
        start = partial(_start, connection, host, port, retry_for)
        if is_numeric(host):
            start()
        elif call_aside(start, deadline):
            timeout = deadline.left()
        else:
            raise unresolved(host, timeout)
        connection.wait_connected(timeout)
    except BaseException:
        connection.abort()
        raise
    return connection


async def dial_async(
    make: Callable[[], _C], host: str, port: int, timeout: float | None, retry_for: float
) -> _C:
    import asyncio

    from ._aio import resolve

    async def attempt(address: str) -> _C:
        connection = make()
        try:
            if is_numeric(address):
                _start(connection, address, port, retry_for)
            else:
                await asyncio.to_thread(_start, connection, address, port, retry_for)
            await connection.wait_connected_async(deadline.left())
        except BaseException:
            connection.abort()
            raise
        return connection

    timeout = _in_all(timeout, retry_for)
    deadline = Deadline(timeout)
    *others, last = await resolve(host, timeout)
    if others and retry_for:  # the server may start at any of them, and C retries them in turn
        return await attempt(host)
    for address in others:
        try:
            return await attempt(address)
        except (Refused, Unreachable):
            continue
    return await attempt(last)
