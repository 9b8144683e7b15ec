"""`flatverbs devices`."""

from __future__ import annotations

import argparse

from .. import Link, Port, devices
from ._common import FAILED, OK, add_choice_options, complain, print_json

SUMMARY = "list ports and GID tables, and say which is chosen and why"

_LINKS = {Link.INFINIBAND: "InfiniBand", Link.ETHERNET: "RoCE", Link.SOFT: "embedded"}
_TRANSPORTS = {"iwarp": "iWARP (connects only by rdma_cm)", "other": "no RC queue pairs"}


def describe(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "List every port with its GID table. A star marks the port that a program would use, and "
        "the GID that each port would use. Exits with 1 if there is no such port."
    )
    add_choice_options(parser)


def facts_of(port: Port) -> str:
    """Returns a port's kind, state and limits, for people."""
    if port.link is None or not port.port:
        return "unavailable"
    facts = [_TRANSPORTS.get(port.transport, _LINKS[port.link]), port.state, f"MTU {port.mtu}"]
    if port.mbps:
        facts.append(f"{port.mbps / 1000:g} Gbit/s")
    if port.link is Link.INFINIBAND:
        facts.append(f"LID {port.lid}")
    if port.pci:
        facts.append(f"PCI {port.pci}")
    if port.numa_node is not None:
        facts.append(f"NUMA node {port.numa_node}")
    return ", ".join(facts)


def _as_json(port: Port) -> dict[str, object]:
    return vars(port) | {
        "link": port.link and port.link.name.lower(),
        "gids": [vars(entry) | {"gid": str(entry.gid)} for entry in port.gids],
    }


def _show(port: Port) -> None:
    print(f"{'*' if port.chosen else ' '} {port}  {facts_of(port)}")
    print(f"    {'chosen' if port.chosen else 'not chosen'}: {port.reason}")
    width = max((len(str(entry.gid)) for entry in port.gids), default=0)
    for entry in port.gids:
        mark = "*" if entry.chosen else " "
        print(f"    {mark} GID {entry.index:<3} {entry.gid!s:<{width}}  {entry.reason}")


def run(arguments: argparse.Namespace) -> int:
    ports = devices(arguments.device, gid=arguments.gid)
    chosen = next((str(port) for port in ports if port.chosen), None)
    if arguments.json:
        print_json({"chosen": chosen, "ports": [_as_json(port) for port in ports]})
    else:
        for port in ports:
            _show(port)
    if chosen is None:
        complain("no port is chosen, so opening a device would fail; each port's reason says why")
    return OK if chosen else FAILED
