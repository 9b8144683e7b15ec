"""The figures that have targets."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from . import messenger, soft
from .lab import NULL_PORT, Lab, nixl_program, port_of, program
from .results import Figure
from .worker import Case, Samples
from .workers.serve import POOLS
from .workers.two_sides import SHAPES

BATCH = 1000
IDLE_MEMBERS = 2000


def _instructions(case: str, count: int) -> int:
    """Counts all that the C worker executes. A card is left out, since polling it spins."""
    worker = program("c", NULL_PORT)
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "profile")
        callgrind = "valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={profile}"
        subprocess.run(
            callgrind + worker.command,
            input=f"{case} {count} 1\n".encode(),
            stdout=subprocess.DEVNULL,
            env=worker.environment(),
            check=True,
        )
        return int(re.findall(r"^summary: (\d+)$", profile.read_text(), re.MULTILINE)[0])


def c_extra_instructions(_: Lab) -> Figure:
    count = 100_000
    start_up = _instructions("raw_write", 1)
    ours, theirs = (
        [round((_instructions(case, count + 1) - start_up) / count, 1)]
        for case in ("level1_write", "raw_write")
    )
    return Figure(ours, theirs, "libibverbs", "extra", 26, "instructions")


def _pair(lab: Lab, ours: Case, theirs: Case) -> tuple[Samples, Samples]:
    samples = lab.time({"ours": ours, "theirs": theirs})
    return samples["ours"], samples["theirs"]


def c_batch_cost(lab: Lab) -> Figure:
    cases = lab.case("c", "level2_batch", BATCH), lab.case("c", "raw_batch", BATCH)
    return Figure(*_pair(lab, *cases), "libibverbs", "cost", 1.15)


def c_single_cost(lab: Lab) -> Figure:
    cases = lab.case("c", "level2_write"), lab.case("c", "raw_write")
    return Figure(*_pair(lab, *cases), "libibverbs", "cost", 2)


def thread_speedup(lab: Lab) -> Figure:
    cases = lab.case("c", "threads", 2), lab.case("c", "threads", 1)
    return Figure(*_pair(lab, *cases), "one thread", "speedup", 1.8)


def rust_cost(lab: Lab) -> Figure:
    cases = lab.case("rust", "write"), lab.case("rust", "level2_write")
    return Figure(*_pair(lab, *cases), "level 2", "cost", 1.1)


def rust_send_cost(lab: Lab) -> Figure:
    cases = lab.case("rust", "send"), lab.case("ibverbs_crate", "send")
    return Figure(*_pair(lab, *cases), "the ibverbs crate", "cost", 2.5)


def python_single_speedup(lab: Lab) -> Figure:
    cases = lab.case("python", "write"), lab.case("ibverbs", "write")
    return Figure(*_pair(lab, *cases), "PyPI ibverbs", "speedup", 5)


def python_batch_speedup(lab: Lab) -> Figure:
    cases = lab.case("python", "batch", BATCH), lab.case("ibverbs", "batch", BATCH)
    return Figure(*_pair(lab, *cases), "PyPI ibverbs", "speedup", 120)


def python_recv_speedup(lab: Lab) -> Figure:
    cases = lab.case("python", "send_recv"), lab.case("ibverbs", "send_recv")
    return Figure(*_pair(lab, *cases), "PyPI ibverbs", "speedup", 5)


def asyncio_cost(lab: Lab) -> Figure:
    worker = program("round_trip", lab.card or port_of("soft0"))
    return Figure(
        *_pair(lab, Case(worker, "awaiting"), Case(worker, "blocking")), "`recv`", "cost", 2
    )


def _beside_ucx(lab: Lab, kind: str, size: int) -> tuple[Samples, Samples, Samples]:
    sides = partial(soft.soft0, kind, size), partial(soft.ucx, kind, size)
    return soft.compare_near_and_far(*sides, lab.rounds(soft.ROUNDS))


def soft_latency_cost(lab: Lab) -> Figure:
    ours, theirs, crossings = _beside_ucx(lab, "latency", 8)
    return Figure(ours, theirs, "UCX", "cost", 0.8, crossings=crossings)


def soft_rate_speedup(lab: Lab) -> Figure:
    ours, theirs, crossings = _beside_ucx(lab, "rate", 8)
    return Figure(ours, theirs, "UCX", "speedup", 1.5, crossings=crossings)


def soft_bandwidth_speedup(lab: Lab) -> Figure:
    *times, crossings = _beside_ucx(lab, "bandwidth", 1 << 20)
    ours, theirs = ([each / 1e3 for each in samples] for samples in times)
    return Figure(ours, theirs, "UCX", "speedup", 2, "µs", crossings)


def _echoes(lab: Lab, idle: int, their_idle: int | None, peer: str, target: float) -> Figure:
    sides = partial(soft.echo, idle), partial(soft.echo, their_idle)
    ours, theirs, crossings = soft.compare_near_and_far(*sides, lab.rounds(soft.ROUNDS))
    return Figure(ours, theirs, peer, "cost", target, crossings=crossings)


def poller_idle_cost(lab: Lab) -> Figure:
    return _echoes(lab, IDLE_MEMBERS, 1, "1 idle member", 1.2)


def poller_echo_cost(lab: Lab) -> Figure:
    return _echoes(lab, 0, None, "a lone connection", 1.25)


@cache
def _beside_nixl(shape: str, lab: Lab) -> Figure:
    cases = Case(program("blocks", port_of("soft0")), shape), Case(nixl_program(), shape)
    ours, theirs = ([each / 1e3 for each in samples] for samples in _pair(lab, *cases))
    return Figure(ours, theirs, "NIXL", "speedup", SHAPES[shape], "µs")


def blocks_speedup(lab: Lab) -> Figure:
    """The least of the shapes' speed-ups, against the least of their targets."""
    least = min((_beside_nixl(shape, lab) for shape in SHAPES), key=Figure.value)
    return replace(least, target=min(SHAPES.values()))


def blocks_cost(lab: Lab) -> Figure:
    width = POOLS * 16
    cases = lab.case("python", "blocks", width), lab.case("c", "level2_batch", width)
    return Figure(*_pair(lab, *cases), "C's write_many", "cost", 1.25)


FIGURES: dict[str, Callable[[Lab], Figure]] = {
    measure.__name__: measure
    for measure in (
        c_extra_instructions,
        c_batch_cost,
        c_single_cost,
        thread_speedup,
        rust_cost,
        rust_send_cost,
        python_single_speedup,
        python_batch_speedup,
        python_recv_speedup,
        asyncio_cost,
        soft_latency_cost,
        soft_rate_speedup,
        soft_bandwidth_speedup,
        poller_idle_cost,
        poller_echo_cost,
        messenger.messenger_small_cost,
        messenger.messenger_large_speedup,
        messenger.dask_speedup,
        messenger.dask_small_cost,
        blocks_cost,
        blocks_speedup,
    )
} | {f"blocks_{shape}": partial(_beside_nixl, shape) for shape in SHAPES}
