"""One sample of soft0, or of UCX's shared memory, between two pinned processes.

A kind is "latency" (half a round trip), "rate" (a stream of sends), "bandwidth" (a stream of
writes) or, for soft0 alone, "messenger" (the latency through one). `soft0` and `ucx` return the
mean nanoseconds of one operation, from the same counts.
"""

import os
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

PATIENCE = 60
UCX_TESTS = {"latency": "tag_lat", "rate": "tag_bw", "bandwidth": "tag_bw"}


def soft0(program: Path, kind: str, size: int) -> float:
    """Runs `program`, which is built from soft.c."""
    return float(_output([str(program), kind, str(size), str(_count(kind, size)), *_two_cpus()]))


def echo(program: Path, idle: int | None) -> float:
    """Runs `program`, which is built from poller.c. With None, its server has no poller."""
    server = "lone" if idle is None else str(idle)
    return float(_output([str(program), server, str(_count("latency", 8)), *_two_cpus()]))


def ucx(kind: str, size: int) -> float:
    """Runs a server and a client of `ucx_perftest`."""
    program = shutil.which("ucx_perftest")
    if not program:
        raise RuntimeError("ucx_perftest is not installed; Debian has it in ucx-utils")
    client_cpu, server_cpu = _two_cpus()
    count, port = _count(kind, size), _free_port()
    environment = {**os.environ, "UCX_TLS": "sm"}
    test = ["-t", UCX_TESTS[kind], "-s", str(size), "-n", str(count), "-w", str(count // 10 + 1)]
    with subprocess.Popen(
        [program, "-p", str(port), "-c", server_cpu], env=environment, stdout=subprocess.DEVNULL
    ) as server:
        try:
            _await_listener(server, port)
            client = [program, "127.0.0.1", "-p", str(port), "-c", client_cpu, *test, "-f", "-v"]
            table = _output(client, environment)
            server.wait(PATIENCE)
        finally:
            server.kill()
    return 1e9 / _overall_rate(table)


def crossing(program: Path) -> float:
    """Runs `program`, which is built from crossing.c, on the same two processors."""
    return float(_output([str(program), *_two_cpus()]))


def _count(kind: str, size: int) -> int:
    """Enough operations for about a tenth of a second."""
    is_stream = kind in ("rate", "bandwidth")
    return 10**8 // ((150 + size // 10) if is_stream else (1000 + size // 2)) + 1


def _two_cpus() -> tuple[str, str]:
    """The first processor that we may use, and the first that is on another core."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise RuntimeError("timing soft0 takes two processors, and this process may use one")
    second = next((cpu for cpu in others if _core(cpu) != _core(first)), others[0])
    return str(first), str(second)


def _core(cpu: int) -> str:
    siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return siblings.read_text() if siblings.exists() else str(cpu)


def _output(command: list[str], environment: dict[str, str] | None = None) -> str:
    name = Path(command[0]).name
    try:
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=PATIENCE
        )
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"{name} did not finish in {PATIENCE} s") from None
    if result.returncode:
        raise RuntimeError(f"{name} failed: {(result.stderr or result.stdout).strip()}")
    return result.stdout


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _await_listener(server: "subprocess.Popen[bytes]", port: int) -> None:
    """Looks rather than connects, since the server takes only one client."""
    deadline = time.monotonic() + PATIENCE
    while not re.search(rf":{port:04X} 0+:0000 0A ", Path("/proc/net/tcp").read_text()):
        if server.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"the server of ucx_perftest did not come up on port {port}")
        time.sleep(0.005)


def _overall_rate(table: str) -> float:
    """The last column of the last row: messages a second, each half of a round trip being one."""
    rows = re.findall(r"^ *\d+(?:, *[\d.]+)+$", table, re.MULTILINE)
    if not rows:
        raise RuntimeError(f"ucx_perftest printed no figures: {table.strip()}")
    return float(rows[-1].rsplit(",", 1)[1])
