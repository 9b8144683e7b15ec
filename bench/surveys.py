"""What is reported without being a figure. Each survey returns a section of Markdown."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from time import perf_counter

from . import soft
from .lab import NULL_PORT, ROOT, Lab, program
from .plot import Panel, bytes_text, draw
from .results import number, summary, table
from .worker import Case, started, take_turns

PLOT = ROOT / "build" / "performance.svg"
SIZES = [64, 512, 4 << 10, 32 << 10, 256 << 10, 2 << 20]


def bindings(lab: Lab) -> str:
    cases = {
        "write: C, libibverbs": lab.case("c", "raw_write"),
        "write: C, level 1": lab.case("c", "level1_write"),
        "write: Python, pyverbs": lab.case("pyverbs", "write"),
    }
    rows = [(label, summary(samples, "ns")) for label, samples in lab.time(cases).items()]
    return "### Other bindings\n\n" + table(("one at a time, each waited for", "time"), rows)


def _start_up(code: str) -> float:
    start = perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    return (perf_counter() - start) * 1e3


def python(lab: Lab) -> str:
    starts = [partial(_start_up, code) for code in ("import flatverbs", "pass")]
    beyond = [a - b for a, b in zip(*take_turns([*starts], lab.rounds(15)), strict=True)]
    return f"`import flatverbs` adds {summary(beyond, 'ms')} to the interpreter's start."


def _memory(name: str, width: int) -> str:
    case = Case(program("c", NULL_PORT), name, width)
    with started(case.program) as worker:
        return f"{number(worker.ask(case, 1))} B"


def scaling(lab: Lab) -> str:
    batches = [10**3, 10**4] if lab.quick else [10**3, 10**4, 10**5, 10**6]
    cases = {f"a batch of {n:,}": lab.case("c", "level2_batch", n) for n in batches}
    memory = [f"{_memory('batch_memory', n)} a write" for n in batches]
    for n in (1, 16, 256):
        cases[f"{n} connection{'s in turn' * (n > 1)}"] = lab.case("c", "level2_write", n)
        memory.append(f"{_memory('write_memory', n)} a connection")
    rows = [
        (label, summary(samples, "ns"), used)
        for (label, samples), used in zip(lab.time(cases).items(), memory, strict=True)
    ]
    return "### Scaling\n\n" + table(("level 2 in C", "time for a write", "memory"), rows)


def _by_size(lab: Lab, kind: str) -> Iterator[tuple[float, ...]]:
    """Returns three columns of medians: soft0's times, UCX's, and the crossings."""
    sides = ((partial(soft.soft0, kind, size), partial(soft.ucx, kind, size)) for size in SIZES)
    return zip(*(map(median, soft.compare(*each, lab.rounds(5))) for each in sides), strict=True)


def sizes(lab: Lab) -> str:
    ours, theirs, write_crossings = _by_size(lab, "bandwidth")
    rates = {
        name: [size / ns for size, ns in zip(SIZES, times, strict=True)]
        for name, times in (("soft0", ours), ("UCX", theirs))
    }
    ours, theirs, send_crossings = _by_size(lab, "latency")
    latencies = {"soft0": [ns / 1e3 for ns in ours], "UCX": [ns / 1e3 for ns in theirs]}
    panels = [Panel("Writes, GB/s", rates), Panel("Sends, µs for half a round trip", latencies)]
    PLOT.write_text(draw(SIZES, panels), encoding="utf-8")
    columns = [*rates.values(), write_crossings, *latencies.values(), send_crossings]
    rows = [
        (bytes_text(size), *map(number, values))
        for size, *values in zip(SIZES, *columns, strict=True)
    ]
    crossing = "crossing, ns"
    heading = "size", "writes, GB/s", "UCX, GB/s", crossing, "sends, µs", "UCX, µs", crossing
    return (
        f"### soft0 by message size\n\n![soft0 and UCX by message size]({PLOT.name})\n\n"
        + table(heading, rows)
    )


SURVEYS: dict[str, Callable[[Lab], str]] = {
    survey.__name__: survey for survey in (bindings, python, scaling, sizes)
}
