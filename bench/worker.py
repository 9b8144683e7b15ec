"""Timing programs side by side.

A worker is started with `DEVICE PORT GID_INDEX`. It reads lines of `CASE COUNT WIDTH`, runs that
case COUNT times on WIDTH requests each, and answers with one number: nanoseconds for a request.
"""

import os
import select
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

SAMPLE_NS = 10e6
PATIENCE = 120

Samples = list[float]


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    settings: tuple[tuple[str, str], ...] = ()

    def environment(self) -> dict[str, str]:
        return {**os.environ, **dict(self.settings)}


@dataclass(frozen=True)
class Case:
    program: Program
    name: str
    width: int = 1


class Worker:
    def __init__(self, process: subprocess.Popen[str], command: tuple[str, ...]) -> None:
        self._process = process
        self._name = " ".join(command)

    def ask(self, case: Case, count: int) -> float:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests
        assert answers
        os.write(requests.fileno(), f"{case.name} {count} {case.width}\n".encode())
        if not select.select([answers], [], [], PATIENCE)[0]:
            raise RuntimeError(f"{self._name} gave no answer to {case.name} in {PATIENCE} s")
        if not (answer := answers.readline()):
            raise RuntimeError(f"{self._name} ended with status {self._process.wait()}")
        return float(answer)

    def sampler(self, case: Case) -> Callable[[], float]:
        """Warms the case up, and returns a function that times it for about SAMPLE_NS."""
        count = 1
        # Waking a second process can take milliseconds, so one slow answer must not end this.
        while True:
            took = min(self.ask(case, count) for _ in range(2)) * count * case.width
            count = max(round(count * SAMPLE_NS / took), 1)
            if took >= SAMPLE_NS / 2:
                break
        return lambda: self.ask(case, count)


@contextmanager
def started(program: Program) -> Iterator[Worker]:
    """Runs a worker, pinned to the same CPU as all the others."""
    pipe, environment = subprocess.PIPE, program.environment()
    with subprocess.Popen(
        program.command, stdin=pipe, stdout=pipe, text=True, env=environment
    ) as process:
        try:
            os.sched_setaffinity(process.pid, {min(os.sched_getaffinity(0))})
            yield Worker(process, program.command)
        except BaseException:
            process.kill()
            raise


def take_turns(samplers: list[Callable[[], float]], rounds: int) -> list[Samples]:
    """Takes one sample of each in every round. The order reverses, so that none is always first."""
    turns: list[tuple[Callable[[], float], Samples]] = [(sample, []) for sample in samplers]
    for number in range(rounds):
        for sample, samples in reversed(turns) if number % 2 else turns:
            samples.append(sample())
    return [samples for _, samples in turns]


def interleave(cases: Mapping[str, Case], launches: int, rounds: int) -> dict[str, Samples]:
    """Times the cases in turn. Each launch has new processes, and so a new layout of memory."""
    results: dict[str, Samples] = {label: [] for label in cases}
    for _ in range(launches):
        with ExitStack() as stack:
            programs = dict.fromkeys(case.program for case in cases.values())
            workers = {program: stack.enter_context(started(program)) for program in programs}
            samplers = [workers[case.program].sampler(case) for case in cases.values()]
            for label, samples in zip(cases, take_turns(samplers, rounds), strict=True):
                results[label] += samples
    return results
