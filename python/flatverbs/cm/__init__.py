"""Level 1: the RDMA connection manager, which connects queue pairs by IP address.

Each method stands for an `rdma_` call, so the man pages apply. It works on soft0 too.
"""

from ._enums import EventType, PortSpace
from ._events import ConnParam, Event, EventChannel, UDParam, get_devices
from ._id import Id
from ._sockaddr import Address

__all__ = [
    "Address",
    "ConnParam",
    "Event",
    "EventChannel",
    "EventType",
    "Id",
    "PortSpace",
    "UDParam",
    "get_devices",
]
