"""Where the workers are, which device they get, and how long they are measured."""

import os
import platform
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import flatverbs as fv

from .worker import Case, Program, Samples, interleave

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "bench"
NULL_LIBRARY = BUILD / "null" / "libibverbs.so.1"
NIXL = BUILD / "nixl"
LOOPBACK_ONLY = ROOT / "tests" / "testbed" / "loopback-only"
SYSTEM_PYTHON = "/usr/bin/python3"

Port = tuple[str, str, str]
"""A device's name, the number of its port and the index of its GID."""

NULL_PORT: Port = "null0", "1", "0"

_FOR_FLATVERBS = "FLATVERBS_LIBIBVERBS", str(NULL_LIBRARY)
_PRELOADED = "LD_PRELOAD", str(NULL_LIBRARY)
_ON_THE_PATH = "LD_LIBRARY_PATH", str(NULL_LIBRARY.parent)
_NO_BLAS_THREADS = "OPENBLAS_NUM_THREADS", "1"  # NumPy's would spin on the worker's core

# Each worker's command, and the setting that gives it the null library.
_WORKERS = {
    "c": ((BUILD / "bench_c",), _FOR_FLATVERBS),
    "rust": ((BUILD / "cargo/release/bench-flatverbs",), _FOR_FLATVERBS),
    "python": ((sys.executable, "-m", "bench.workers.with_flatverbs"), _FOR_FLATVERBS),
    "round_trip": ((sys.executable, "-m", "bench.workers.round_trip"), _FOR_FLATVERBS),
    "blocks": ((sys.executable, "-m", "bench.workers.blocks"), _FOR_FLATVERBS),
    "ibverbs_crate": ((BUILD / "cargo/release/bench-ibverbs",), _PRELOADED),
    "ibverbs": ((sys.executable, "-m", "bench.workers.with_ibverbs"), _ON_THE_PATH),
    "pyverbs": ((SYSTEM_PYTHON, "-m", "bench.workers.with_pyverbs"), _PRELOADED),
}


def port_of(name: str) -> Port:
    with fv.open(name) as device:
        info = device.info
    return info.name, str(info.port), str(info.gid_index)


def program(worker: str, port: Port) -> Program:
    command, setting = _WORKERS[worker]
    settings = (_NO_BLAS_THREADS, setting) if port == NULL_PORT else (_NO_BLAS_THREADS,)
    return Program((*map(str, command), *port), settings)


def nixl_program() -> Program:
    """Returns NIXL's worker. UCX listens on every address, so it gets no network but loopback."""
    command = str(LOOPBACK_ONLY), sys.executable, "-m", "bench.workers.with_nixl"
    settings = {
        "PYTHONPATH": str(NIXL),
        "NIXL_LOG_LEVEL": "ERROR",  # it logs to standard output
        "UCX_TLS": "sm,self",
        "UCX_MM_ERROR_HANDLING": "y",  # or notices could go only by TCP
    }
    return Program(command, (_NO_BLAS_THREADS, *settings.items()))


@dataclass(frozen=True)
class Lab:
    card: Port | None
    quick: bool

    def case(self, worker: str, name: str, width: int = 1) -> Case:
        """Returns a case on the card if there is one, else on the null library."""
        return Case(program(worker, self.card or NULL_PORT), name, width)

    def rounds(self, usual: int) -> int:
        return 1 if self.quick else usual

    def time(self, cases: Mapping[str, Case]) -> dict[str, Samples]:
        return interleave(cases, launches=self.rounds(3), rounds=self.rounds(15))


def _version_of(*command: str) -> str:
    """Returns the first word with a dot that the command prints."""
    words = subprocess.check_output(command, text=True).split()
    return next(word for word in words if "." in word and word[0].isdigit()).strip(")")


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    processor = facts.get("model name", platform.machine())
    if "model" in facts:
        processor += f" (family {facts.get('cpu family')}, model {facts['model']})"
    kind = "virtual cores" if "hypervisor" in facts.get("flags", "") else "cores"
    return (
        f"{len(os.sched_getaffinity(0))} {kind} of {processor}, "
        f"Linux {'.'.join(platform.release().split('.')[:2])}, "
        f"cc {_version_of('cc', '-dumpfullversion', '-dumpversion')}, "
        f"Rust {_version_of('rustc', '--version')}, CPython {platform.python_version()}, "
        f"PyPI ibverbs {version('ibverbs')}"
    )
