"""Results, and how they are written down."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Literal

from .worker import Samples

NEAR_NS = 100
"""Cores count as near if a cache line crosses between them in less."""

ENOUGH_ROUNDS = 9
"""The cores may move in mid-round and spoil its ratio, so the median of fewer says little."""


def number(value: float) -> str:
    """Returns three significant digits, or all that are before the point."""
    digits = math.floor(math.log10(abs(value))) + 1 if value else 3
    return f"{value:.{max(3 - digits, 0)}f}"


def summary(samples: Samples, unit: str = "") -> str:
    """Returns the median, and in brackets the quartiles."""
    median = f"{number(statistics.median(samples))} {unit}".strip()
    if len(samples) < 2:
        return median
    low, _, high = statistics.quantiles(samples, n=4, method="inclusive")
    return f"{median} ({number(low)}-{number(high)})"


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Returns Markdown that also reads well in a terminal."""
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    lines = [heading, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


@dataclass(frozen=True)
class Figure:
    """A comparison with a target. Samples are costs, and pair up by their round."""

    ours: Samples
    theirs: Samples
    peer: str
    kind: Literal["extra", "cost", "speedup"]
    target: float
    unit: str = "ns"
    crossings: Samples = field(default_factory=list)

    def between(self, *, near: bool) -> "Figure":
        """Returns the rounds whose cores were near each other, or the rest."""
        kept = [(each < NEAR_NS) == near for each in self.crossings]
        ours, theirs, crossings = (
            list(compress(samples, kept)) for samples in (self.ours, self.theirs, self.crossings)
        )
        return replace(self, ours=ours, theirs=theirs, crossings=crossings)

    def samples(self) -> Samples:
        pairs = zip(self.ours, self.theirs, strict=True)
        if self.kind == "extra":
            return [ours - theirs for ours, theirs in pairs]
        return [ours / theirs if self.kind == "cost" else theirs / ours for ours, theirs in pairs]

    def value(self) -> float:
        return statistics.median(self.samples())

    def verdict(self) -> str:
        if self.kind == "speedup":
            bound, is_met = "at least", self.value() >= self.target
        else:
            bound, is_met = "at most", self.value() <= self.target
        return f"{bound} {self.target:g}: {'met' if is_met else '**missed**'}"


def table_of_figures(figures: dict[str, Figure], *, with_targets: bool) -> str:
    heading = "figure", "measured", "flatverbs", "peer", "target"
    rows = [
        (
            f"`{name}`",
            summary(figure.samples()),
            summary(figure.ours, figure.unit),
            f"{figure.peer}: {summary(figure.theirs, figure.unit)}",
            figure.verdict(),
        )
        for name, figure in figures.items()
    ]
    return _judged_table(heading, rows, with_targets)


def _row_by_distance(name: str, figure: Figure, *, near: bool) -> tuple[str, ...]:
    part, distance = figure.between(near=near), "near" if near else "far"
    rounds = len(part.crossings)
    if not rounds:
        return f"`{name}`", distance, "0: too few", "", ""
    is_enough = rounds >= ENOUGH_ROUNDS
    return (
        f"`{name}`",
        f"{distance}: {summary(part.crossings, 'ns')}",
        f"{rounds}" if is_enough else f"{rounds}: too few",
        summary(part.samples()),
        part.verdict() if is_enough else "",
    )


def table_by_distance(figures: dict[str, Figure], *, with_targets: bool) -> str:
    heading = "figure", "cores, and a crossing", "rounds", "measured", "target"
    rows = [
        _row_by_distance(name, figure, near=near)
        for name, figure in figures.items()
        for near in (True, False)
        if figure.crossings
    ]
    return _judged_table(heading, rows, with_targets)


def _judged_table(heading: Sequence[str], rows: Sequence[Sequence[str]], judged: bool) -> str:
    """The last column is the verdict, which the manual leaves out."""
    end = None if judged else -1
    return table(heading[:end], [row[:end] for row in rows])
