"""One sample of soft0, or of UCX's shared memory, between two pinned processes.

A kind is "latency" (half a round trip), "rate" (a stream of sends), "bandwidth" (a stream of
writes) or, for soft0 alone, "messenger" (the latency through one). `soft0` and `ucx` return the
mean nanoseconds of one operation, from the same counts.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from .lab import BUILD, LOOPBACK_ONLY, ROOT
from .results import ENOUGH_ROUNDS, NEAR_NS
from .worker import Samples, take_turns

PATIENCE = 60
ROUNDS = 21
UCX_TESTS = {"latency": "tag_lat", "rate": "tag_bw", "bandwidth": "tag_bw"}


def soft0(kind: str, size: int) -> float:
    """Runs soft.c."""
    return _run("bench_soft", kind, str(size), str(_count(kind, size)))


def echo(idle: int | None) -> float:
    """Runs poller.c. With None, its server has no poller."""
    return _run("bench_poller", "lone" if idle is None else str(idle), str(_count("latency", 8)))


def ucx(kind: str, size: int) -> float:
    """Runs `ucx_perftest`."""
    if not shutil.which("ucx_perftest"):
        raise RuntimeError("ucx_perftest is not installed; Debian has it in ucx-utils")
    client_cpu, server_cpu = _two_cpus()
    count = _count(kind, size)
    test = ["-t", UCX_TESTS[kind], "-s", str(size), "-n", str(count), "-w", str(count // 10 + 1)]
    worker = [str(LOOPBACK_ONLY), sys.executable, "-m", "bench.workers.with_ucx"]
    return float(_output([*worker, server_cpu, client_cpu, *test], "ucx_perftest"))


def compare(
    ours: Callable[[], float], theirs: Callable[[], float], rounds: int
) -> tuple[Samples, Samples, Samples]:
    """Returns both sides' samples, and the time of a cache line's crossing between each pair."""
    first, crossings, second = take_turns([ours, lambda: _run("bench_crossing"), theirs], rounds)
    return first, second, crossings


def compare_near_and_far(
    ours: Callable[[], float], theirs: Callable[[], float], rounds: int
) -> tuple[Samples, Samples, Samples]:
    """The same. If the cores move, it goes on for up to three times as long to see both cases."""
    results = compare(ours, theirs, rounds)
    crossings = results[-1]
    while len(crossings) < 3 * rounds:
        near = sum(each < NEAR_NS for each in crossings)
        if not 0 < min(near, len(crossings) - near) < ENOUGH_ROUNDS:
            break
        for samples, more in zip(results, compare(ours, theirs, 2), strict=True):
            samples += more
    return results


def _run(program: str, *arguments: str) -> float:
    return float(_output([str(BUILD / program), *arguments, *_two_cpus()]))


def _count(kind: str, size: int) -> int:
    """Enough operations for about a tenth of a second."""
    is_stream = kind in ("rate", "bandwidth")
    return 10**8 // ((150 + size // 10) if is_stream else (1000 + size // 2)) + 1


def _two_cpus() -> tuple[str, str]:
    """The first CPU that we may use, and the first that is on another core."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise RuntimeError("timing soft0 takes two CPUs, and this process may use one")
    second = next((cpu for cpu in others if _core(cpu) != _core(first)), others[0])
    return str(first), str(second)


def _core(cpu: int) -> str:
    siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return siblings.read_text() if siblings.exists() else str(cpu)


def _output(command: list[str], name: str = "") -> str:
    name = name or Path(command[0]).name
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, cwd=ROOT)
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"{name} did not finish in {PATIENCE} s") from None
    if result.returncode:
        raise RuntimeError(f"{name} failed: {(result.stderr or result.stdout).strip()}")
    return result.stdout
