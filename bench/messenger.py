"""The figures of the messenger and of Dask over it, all on soft0 between two pinned processes."""

import sys

from . import soft
from .lab import LOOPBACK_ONLY, Lab
from .results import Figure
from .worker import Case, Program, Samples, interleave

_SETTINGS = ("FLATVERBS_DEVICE", "soft0"), ("OPENBLAS_NUM_THREADS", "1")
_LARGE = Program((sys.executable, "-m", "bench.workers.large_message"), _SETTINGS)
_DASK = Program((str(LOOPBACK_ONLY), sys.executable, "-m", "bench.workers.with_dask"), _SETTINGS)


def _beside_tcp(
    lab: Lab, worker: Program, case: str, unit_ns: float, width: int = 1
) -> tuple[Samples, Samples]:
    cases = {way: Case(worker, f"{case}_by_{way}", width) for way in ("flatverbs", "tcp")}
    samples = interleave(cases, launches=1, rounds=lab.rounds(15))
    ours, theirs = ([each / unit_ns for each in samples[way]] for way in cases)
    return ours, theirs


def messenger_small_cost(lab: Lab) -> Figure:
    ours, theirs, crossings = soft.compare_near_and_far(
        lambda: soft.soft0("messenger", 8),
        lambda: soft.soft0("latency", 8),
        lab.rounds(soft.ROUNDS),
    )
    return Figure(ours, theirs, "level 2", "cost", 1.2, crossings=crossings)


def messenger_large_speedup(lab: Lab) -> Figure:
    return Figure(*_beside_tcp(lab, _LARGE, "large", 1e6), "TCP", "speedup", 2, "ms")


def dask_speedup(lab: Lab) -> Figure:
    return Figure(*_beside_tcp(lab, _DASK, "array", 1e6), "TCP", "speedup", 1.5, "ms")


def dask_small_cost(lab: Lab) -> Figure:
    """A sample is of many requests, so that the call that starts them counts for little."""
    return Figure(*_beside_tcp(lab, _DASK, "request", 1e3, 1000), "TCP", "cost", 1, "µs")
