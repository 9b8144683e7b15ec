"""RDMA through one stable, flat C ABI.

Start with `open()`, which gives a `Device`. The verbs themselves are in `flatverbs.verbs` and
`flatverbs.cm`, and helpers for tests in `flatverbs.testing`.
"""

from . import _errors, _native
from ._blocks import Blocks, RemoteBlocks
from ._connection import Connection
from ._device import Device, RegionOptions, open
from ._endpoint import Endpoint, Gid, RemoteRegion
from ._enums import (
    Access,
    ConnectionState,
    EndpointFlags,
    Features,
    Link,
    MessageKind,
    Ready,
    Setup,
)
from ._errors import (
    AccessDenied,
    AddressInUse,
    AlreadyConnected,
    BadMemory,
    Busy,
    Cancelled,
    Closed,
    DecodeError,
    Error,
    Interrupted,
    InvalidArgument,
    MessageTooLong,
    NoDevice,
    NotConnected,
    OutOfBounds,
    OutOfMemory,
    PeerClosed,
    PortDown,
    ProtocolError,
    Refused,
    RequestFailed,
    SystemFailure,
    Timeout,
    Unreachable,
    Unsupported,
    WouldBlock,
    WrongProcess,
)
from ._group import Group
from ._info import ConnectionInfo, DeviceInfo, GroupInfo
from ._listener import Listener
from ._message import Message
from ._messenger import Messenger
from ._named import RemoteTensors, Tensors
from ._operation import Operation
from ._options import ConnectionOptions
from ._paths import get_include, get_library_dir
from ._poller import Poller
from ._region import Region, RegionSlice
from ._survey import GidEntry, Port, devices

__all__ = [
    "Access",
    "AccessDenied",
    "AddressInUse",
    "AlreadyConnected",
    "BadMemory",
    "Blocks",
    "Busy",
    "Cancelled",
    "Closed",
    "Connection",
    "ConnectionInfo",
    "ConnectionOptions",
    "ConnectionState",
    "DecodeError",
    "Device",
    "DeviceInfo",
    "Endpoint",
    "EndpointFlags",
    "Error",
    "Features",
    "Gid",
    "GidEntry",
    "Group",
    "GroupInfo",
    "Interrupted",
    "InvalidArgument",
    "Link",
    "Listener",
    "Message",
    "MessageKind",
    "MessageTooLong",
    "Messenger",
    "NoDevice",
    "NotConnected",
    "Operation",
    "OutOfBounds",
    "OutOfMemory",
    "PeerClosed",
    "Poller",
    "Port",
    "PortDown",
    "ProtocolError",
    "Ready",
    "Refused",
    "Region",
    "RegionOptions",
    "RegionSlice",
    "RemoteBlocks",
    "RemoteRegion",
    "RemoteTensors",
    "RequestFailed",
    "Setup",
    "SystemFailure",
    "Tensors",
    "Timeout",
    "Unreachable",
    "Unsupported",
    "WouldBlock",
    "WrongProcess",
    "devices",
    "get_include",
    "get_library_dir",
    "open",
]

__version__ = _errors.text_of(_native.lib.fv_version())


def _publish() -> None:
    """Makes tracebacks and pickles use the public names, which outlast the private modules."""
    for name in __all__:
        globals()[name].__module__ = __name__


_publish()
