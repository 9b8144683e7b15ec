"""What is reported without being a figure. Each survey returns a section of Markdown."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter

from .figures import beside_ucx
from .lab import NULL_PORT, ROOT, Lab, port_of, program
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
        "send and receive: Rust, flatverbs": lab.case("rust", "send"),
        "send and receive: Rust, the ibverbs crate": lab.case("ibverbs_crate", "send"),
    }
    rows = [(label, summary(samples, "ns")) for label, samples in lab.time(cases).items()]
    return "### Other bindings\n\n" + table(("one at a time, each waited for", "time"), rows)


def _start_up(code: str) -> float:
    start = perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    return (perf_counter() - start) * 1e3


def python(lab: Lab) -> str:
    port = lab.card or port_of("soft0")
    worker = program("round_trip", port)
    cases = {
        f"round trip on {port[0]}, `recv`": Case(worker, "blocking"),
        f"round trip on {port[0]}, `recv_async`": Case(worker, "awaiting"),
    }
    rows = [
        (label, summary([each / 1e3 for each in samples], "µs"))
        for label, samples in lab.time(cases).items()
    ]
    starts = [partial(_start_up, code) for code in ("import flatverbs", "pass")]
    beyond = [a - b for a, b in zip(*take_turns([*starts], lab.rounds(15)), strict=True)]
    rows.append(("`import flatverbs`, beyond the interpreter's start", summary(beyond, "ms")))
    return "### Python\n\n" + table(("what", "time"), rows)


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


def sizes(lab: Lab) -> str:
    ours, theirs, write_crossings = zip(
        *(map(median, beside_ucx("bandwidth", size, lab.rounds(5))) for size in SIZES), strict=True
    )
    rates = {
        name: [size / ns for size, ns in zip(SIZES, times, strict=True)]
        for name, times in (("soft0", ours), ("UCX", theirs))
    }
    ours, theirs, send_crossings = zip(
        *(map(median, beside_ucx("latency", size, lab.rounds(5))) for size in SIZES), strict=True
    )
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
