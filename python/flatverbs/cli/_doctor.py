"""`flatverbs doctor`."""

from __future__ import annotations

import argparse
import os
import resource
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .. import Device, Error, Link, Port, __version__, devices, get_library_dir
from .. import open as open_device
from .._errors import check, text_of
from .._native import ffi, lib
from ._check import check_features
from ._common import FAILED, OK, add_choice_options, print_json
from ._devices import facts_of

SUMMARY = "check that RDMA works here, and say how to mend what does not"

Status = Literal["ok", "skipped", "warning", "failed"]

_CAP_IPC_LOCK = 14
_CONNECTION_BYTES = 1 << 20  # the most that one default connection locks
_LOOPBACK_BYTES = 64 << 10
_LOOPBACK_SECONDS = 10.0
_RAISE_LIMIT = (
    "raise it with `ulimit -l unlimited`, or memlock in /etc/security/limits.conf "
    "(systemd: LimitMEMLOCK=infinity; Docker: --ulimit memlock=-1)"
)


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str
    remedy: str | None = None


def _explained(name: str, status: Status, message: str, fallback: str) -> Finding:
    """The library's messages end with their remedy, after a semicolon."""
    detail, _, remedy = message.partition("; ")
    return Finding(name, status, detail, remedy or fallback)


def describe(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Check the libraries, providers, permissions, locked memory and ports, and make a "
        "loopback transfer. Exits with 1 if a check fails; warnings do not count."
    )
    add_choice_options(parser)
    parser.add_argument(
        "--check",
        action="store_true",
        help="try each feature on the chosen port, and measure its speed, in under 10 s",
    )


def _library(name: str, load: Callable[..., int], when_missing: Status, remedy: str) -> Finding:
    path = ffi.new("const char **")
    try:
        check(load(path))
    except Error as error:
        if when_missing == "ok":
            return Finding(name, "ok", "not loaded, and not needed without RDMA hardware")
        return _explained(name, when_missing, str(error), remedy)
    return Finding(name, "ok", text_of(path[0]))


def _providers(hardware: list[Port], severity: Status) -> Iterator[Finding]:
    unopened = [port for port in hardware if not port.port]
    for port in unopened:
        yield _explained("providers", severity, f"{port}: {port.reason}", "see `dmesg`")
    if not hardware:
        yield Finding("providers", "ok", "no RDMA hardware; soft0 links this machine's processes")
    elif not unopened:
        names = dict.fromkeys(port.name for port in hardware)
        yield Finding("providers", "ok", f"found for {', '.join(names)}")


def check_permissions(folder: Path, severity: Status) -> Finding:
    files = sorted([*folder.glob("uverbs*"), *folder.glob("rdma_cm")])
    if denied := [str(path) for path in files if not os.access(path, os.R_OK | os.W_OK)]:
        remedy = "install rdma-core's udev rules, or `chmod a+rw` them"
        return Finding("permissions", severity, f"cannot use {', '.join(denied)}", remedy)
    if not files:
        return Finding("permissions", "ok", f"{folder} has no device files to check")
    return Finding("permissions", "ok", f"can use all {len(files)} device files in {folder}")


def _may_lock_any_amount() -> bool:
    """The capability counts only outside user namespaces, where the identity map is whole."""
    try:
        status = Path("/proc/self/status").read_text(errors="replace")
        whole = Path("/proc/self/uid_map").read_text().split() == ["0", "0", "4294967295"]
    except OSError:
        return False
    _, found, rest = status.partition("CapEff:")
    return whole and bool(found) and bool(int(rest.split()[0], 16) >> _CAP_IPC_LOCK & 1)


def judge_locked_memory(limit: int | None, pins: bool) -> Finding:
    if limit is None:
        return Finding("locked memory", "ok", "unlimited")
    detail = (
        f"the limit is {limit >> 10} KiB" if limit % 2**20 else f"the limit is {limit >> 20} MiB"
    )
    if not pins:
        return Finding("locked memory", "ok", detail)
    if limit < _CONNECTION_BYTES:
        return Finding(
            "locked memory", "failed", f"{detail}, less than one connection needs", _RAISE_LIMIT
        )
    return Finding(
        "locked memory", "warning", f"{detail}, and all registered memory counts", _RAISE_LIMIT
    )


def _locked_memory(pins: bool) -> Finding:
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    unlimited = limit == resource.RLIM_INFINITY or _may_lock_any_amount()
    return judge_locked_memory(None if unlimited else limit, pins)


def _ports(ports: list[Port], severity: Status) -> Iterator[Finding]:
    for port in ports:
        if port.chosen:
            gids = "".join(
                f", GID {entry.index} ({entry.gid})" for entry in port.gids if entry.chosen
            )
            yield Finding("port", "ok", f"{port} is chosen: {facts_of(port)}{gids}")
        elif port.port and not port.usable:
            yield _explained("port", severity, f"{port}: {port.reason}", "see `flatverbs devices`")


def _transfer(device: Device) -> bool:
    """Sends, writes and reads between two connections, and returns whether the bytes are right."""
    payload = os.urandom(_LOOPBACK_BYTES)
    near, far = device.connection(recv_depth=2), device.connection(recv_depth=2)
    near.connect(far.endpoint)
    far.connect(near.endpoint)
    source, copy = device.register(payload), device.alloc(len(payload))
    target = device.alloc(len(payload), remote="rw")
    near.send(payload[:64]).wait(_LOOPBACK_SECONDS)
    near.write(source, target.remote).wait(_LOOPBACK_SECONDS)
    near.read(copy, target.remote).wait(_LOOPBACK_SECONDS)
    return far.recv(_LOOPBACK_SECONDS).data == payload[:64] and copy.memory == payload


def _loopback(arguments: argparse.Namespace, chosen: Port | None) -> Finding:
    if chosen and chosen.transport == "iwarp":
        detail = f"not tried: {chosen} connects only by rdma_cm"
        return Finding("loopback", "warning", detail, "run `flatverbs doctor --check`")
    try:
        with open_device(arguments.device, gid=arguments.gid) as device:
            intact = _transfer(device)
    except Error as error:
        return _explained("loopback", "failed", str(error), "see `flatverbs devices`")
    if not intact:
        remedy = "check the card's firmware and the IOMMU's settings"
        return Finding("loopback", "failed", f"data arrived changed on {chosen}", remedy)
    return Finding("loopback", "ok", f"sent, wrote and read 64 KiB on {chosen}")


def _examine(arguments: argparse.Namespace) -> Iterator[Finding]:
    ports = devices(arguments.device, gid=arguments.gid)
    hardware = [port for port in ports if port.link is not Link.SOFT]
    chosen = next((port for port in ports if port.chosen), None)
    # What is wrong with a port that will not be used stops nobody.
    severity: Status = "warning" if chosen else "failed"

    yield Finding("flatverbs", "ok", f"{__version__} in {get_library_dir()}")
    yield _library(
        "libibverbs", lib.fv_load_libibverbs, severity if hardware else "ok", "install libibverbs1"
    )
    yield _library(
        "librdmacm", lib.fv_load_librdmacm, "warning" if hardware else "ok", "install librdmacm1"
    )
    yield from _providers(hardware, severity)
    yield check_permissions(Path("/dev/infiniband"), severity)
    yield _locked_memory(pins=chosen in hardware if chosen else bool(hardware))
    yield from _ports(ports, severity)
    if arguments.check and chosen:
        yield from (Finding(*result) for result in check_features(chosen, arguments.gid))
    else:
        yield _loopback(arguments, chosen)


def run(arguments: argparse.Namespace) -> int:
    findings = []
    for finding in _examine(arguments):
        findings.append(finding)
        if not arguments.json:
            print(f"{finding.status:<8} {finding.check:<14} {finding.detail}", flush=True)
            if finding.remedy:
                print(f"{'':<8} {'remedy':<14} {finding.remedy}", flush=True)
    healthy = all(finding.status != "failed" for finding in findings)
    if arguments.json:
        print_json({"ok": healthy, "checks": [vars(finding) for finding in findings]})
    return OK if healthy else FAILED
