"""Writes the enums of `flatverbs.verbs` and `flatverbs.cm` from the constants of the C headers.

Usage: generate_enums.py

The modules are committed, so that type checkers and editors see each member, and importing parses
no header. A test fails when they are out of date.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
DEFINE = re.compile(r"^#define (FV_\w+) +(\S+)", re.MULTILINE)


class Enum(NamedTuple):
    """One block of `#define` lines, found by a `member` of it, since blocks share prefixes."""

    name: str
    base: str
    prefix: str
    member: str
    doc: str
    describe: str | None = None
    """The C function that puts a value into words."""


VERBS = (
    Enum("NodeType", "Constant", "FV_NODE_", "UNKNOWN", "What a device is.", "fv_node_type_str"),
    Enum(
        "TransportType",
        "Constant",
        "FV_TRANSPORT_",
        "UNKNOWN",
        "The protocol family of a device. RoCE counts as `IB`.",
    ),
    Enum(
        "ForkStatus",
        "Constant",
        "FV_FORK_",
        "DISABLED",
        "Whether registered pages are kept out of forked children.",
    ),
    Enum("DeviceCap", "Flags", "FV_DEVICE_", "RESIZE_MAX_WR", "What a device can do."),
    Enum(
        "AtomicCap", "Constant", "FV_ATOMIC_", "NONE", "Among whom a device's atomics are atomic."
    ),
    Enum(
        "EventType",
        "Constant",
        "FV_EVENT_",
        "CQ_ERR",
        "The kind of an asynchronous event.",
        "fv_event_type_str",
    ),
    Enum(
        "PortState",
        "Constant",
        "FV_PORT_",
        "NOP",
        "The logical state of a port.",
        "fv_port_state_str",
    ),
    Enum("LinkLayer", "Constant", "FV_LINK_LAYER_", "UNSPECIFIED", "What a port is plugged into."),
    Enum("PortCap", "Flags", "FV_PORT_", "SM", "What a port can do."),
    Enum("GidType", "Constant", "FV_GID_TYPE_", "IB", "The wire protocol that a GID selects."),
    Enum(
        "Access",
        "Flags",
        "FV_ACCESS_",
        "LOCAL_WRITE",
        "What may be done to memory. Remote writes and atomics need `LOCAL_WRITE` too.",
    ),
    Enum(
        "Advice",
        "Constant",
        "FV_ADVISE_MR_ADVICE_",
        "PREFETCH",
        "How to fetch the pages of an on-demand region.",
    ),
    Enum("WCStatus", "Constant", "FV_WC_", "SUCCESS", "How a request ended.", "fv_wc_status_str"),
    Enum("WCOpcode", "Constant", "FV_WC_", "SEND", "The kind of request that completed."),
    Enum("WCFlags", "Flags", "FV_WC_", "GRH", "What came with a completion."),
    Enum(
        "WCFields",
        "Flags",
        "FV_WC_EX_WITH_",
        "BYTE_LEN",
        "What the completions of an extended queue carry.",
    ),
    Enum(
        "CQFlags",
        "Flags",
        "FV_CREATE_CQ_ATTR_",
        "SINGLE_THREADED",
        "Options of an extended completion queue.",
    ),
    Enum("QPType", "Constant", "FV_QPT_", "RC", "The transport of a queue pair."),
    Enum("QPState", "Constant", "FV_QPS_", "RESET", "The state of a queue pair."),
    Enum("QPFlags", "Flags", "FV_QP_CREATE_", "BLOCK_SELF_MCAST_LB", "Options of a queue pair."),
    Enum(
        "MigrationState",
        "Constant",
        "FV_MIG_",
        "MIGRATED",
        "The state of automatic path migration.",
    ),
    Enum(
        "SendOps",
        "Flags",
        "FV_QP_EX_WITH_",
        "RDMA_WRITE",
        "The requests that `QP.post_batch` will be given.",
    ),
    Enum(
        "WROpcode",
        "Constant",
        "FV_WR_",
        "RDMA_WRITE",
        "The kind of a send request.",
        "fv_wr_opcode_str",
    ),
    Enum("Placement", "Flags", "FV_FLUSH_", "GLOBAL", "How far a `Flush` pushes earlier writes."),
    Enum(
        "HashFields",
        "Flags",
        "FV_RX_HASH_",
        "SRC_IPV4",
        "The fields of a packet that choose its work queue.",
    ),
    Enum("WQState", "Constant", "FV_WQS_", "RESET", "The state of a work queue."),
    Enum("WQFlags", "Flags", "FV_WQ_FLAGS_", "CVLAN_STRIPPING", "Options of a work queue."),
    Enum(
        "FlowType", "Constant", "FV_FLOW_ATTR_", "NORMAL", "Which packets a steering rule is about."
    ),
    Enum("FlowFlags", "Flags", "FV_FLOW_ATTR_FLAGS_", "DONT_TRAP", "Options of a steering rule."),
    Enum("CounterKind", "Constant", "FV_COUNTER_", "PACKETS", "What a flow counter counts."),
    Enum("OdpGeneralCap", "Flags", "FV_ODP_", "SUPPORT", "Whether a device pages on demand."),
    Enum(
        "OdpOps",
        "Flags",
        "FV_ODP_SUPPORT_",
        "SEND",
        "The operations of a transport that may fault pages in.",
    ),
    Enum(
        "RawPacketCap",
        "Flags",
        "FV_RAW_PACKET_CAP_",
        "CVLAN_STRIPPING",
        "What a device can do to raw packets.",
    ),
)
CM = (
    Enum(
        "PortSpace",
        "Constant",
        "FV_CM_PS_",
        "IPOIB",
        "The service of an id: `TCP` is connected, `UDP` is datagrams and multicast.",
    ),
    Enum(
        "EventType",
        "Constant",
        "FV_CM_EVENT_",
        "ADDR_RESOLVED",
        "The kind of a connection manager's event.",
        "fv_cm_event_str",
    ),
)
ADDED = {"Access": {"NONE": "0"}}
RENAMED = {"FV_WC_STANDARD_FLAGS": "STANDARD"}

HEAD = '''\
"""The constants of {api}, named as in C without their prefixes."""

# Written by python/generate_enums.py from the C headers. Run that rather than edit this.

from .._errors import text_of
from .._native import lib
from {imports}'''

DESCRIPTION = '''
    @property
    def description(self) -> str:
        """The words that {library} has for it."""
        return text_of(lib.{describe}(self))'''


def classes(enums: Sequence[Enum], headers: str, library: str) -> Iterator[str]:
    """Yields the lines of a class for each of `enums`."""
    paths = (ROOT / "include/flatverbs").glob(headers)
    paragraphs = (text for path in paths for text in path.read_text("utf-8").split("\n\n"))
    blocks = [dict(DEFINE.findall(text)) for text in paragraphs]
    for enum in enums:
        (block,) = (block for block in blocks if enum.prefix + enum.member in block)
        yield f'\n\nclass {enum.name}({enum.base}):\n    """{enum.doc}"""\n'
        for name, literal in (ADDED.get(enum.name, {}) | block).items():
            value = int(literal, 0)
            shown = f"0x{value:X}" if enum.base == "Flags" else value
            yield f"    {RENAMED.get(name, name.removeprefix(enum.prefix))} = {shown}"
        if enum.describe:
            yield DESCRIPTION.format(library=library, describe=enum.describe)


def modules() -> dict[Path, str]:
    """Returns the source of each module, by its path."""
    package = ROOT / "python/flatverbs"
    verbs = HEAD.format(api="verbs", imports="._constant import Constant, Flags")
    cm = HEAD.format(api="rdma_cm", imports="..verbs._constant import Constant")
    lines = {
        package / "verbs/_enums.py": [verbs, *classes(VERBS, "verbs/*.h", "libibverbs")],
        package / "cm/_enums.py": [cm, *classes(CM, "cm.h", "librdmacm")],
    }
    return {path: "\n".join(each) + "\n" for path, each in lines.items()}


if __name__ == "__main__":
    for path, source in modules().items():
        path.write_text(source, "utf-8")
