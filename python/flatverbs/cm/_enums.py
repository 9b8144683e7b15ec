"""The constants of rdma_cm, named as in C without their prefixes."""

# Written by python/generate_enums.py from the C headers. Run that rather than edit this.

from .._errors import text_of
from .._native import lib
from ..verbs._constant import Constant


class PortSpace(Constant):
    """The service of an id: `TCP` is connected, `UDP` is datagrams and multicast."""

    IPOIB = 2
    TCP = 262
    UDP = 273
    IB = 319


class EventType(Constant):
    """The kind of a connection manager's event."""

    ADDR_RESOLVED = 0
    ADDR_ERROR = 1
    ROUTE_RESOLVED = 2
    ROUTE_ERROR = 3
    CONNECT_REQUEST = 4
    CONNECT_RESPONSE = 5
    CONNECT_ERROR = 6
    UNREACHABLE = 7
    REJECTED = 8
    ESTABLISHED = 9
    DISCONNECTED = 10
    DEVICE_REMOVAL = 11
    MULTICAST_JOIN = 12
    MULTICAST_ERROR = 13
    ADDR_CHANGE = 14
    TIMEWAIT_EXIT = 15
    ADDRINFO_RESOLVED = 16
    ADDRINFO_ERROR = 17
    USER = 18
    INTERNAL = 19

    @property
    def description(self) -> str:
        """The words that librdmacm has for it."""
        return text_of(lib.fv_cm_event_str(self))
