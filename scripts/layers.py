"""Checks that the library's dependencies point down only.

    layers.py SOURCES OBJECTS

It reads the symbols of OBJECTS/FILE.c.o for each SOURCES/FILE.c, since includes do not show a
circle among files that share a header.
"""

from __future__ import annotations

import graphlib
import itertools
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# From the top. A folder may use itself and those after it.
LAYERS = [
    "messenger",
    "group",
    "poller",
    "setup",
    "connection",
    "progress",
    "queue",
    "device",
    "cm",
    "select",
    "gpu",
    "verbs",
    "soft/cm",
    "soft/verbs",
    "soft/transport",
    "soft/faults",
    "soft/shm",
    "soft",
    "native",
    "endpoint",
    "base",
]
NOT_IN_THE_LIBRARY = {"preload"}

# For each file, the files that it uses, each with one of the symbols that it takes from there.
Uses = dict[Path, dict[Path, str]]


def folder(file: Path) -> str:
    return file.parent.as_posix()


def symbols(path: Path, which: str) -> list[str]:
    command = ["nm", "--portability", "--extern-only", which, str(path)]
    listing = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [line.split()[0] for line in listing.splitlines()]


def read_uses(files: list[Path], objects: Path) -> Uses:
    compiled = {file: objects / f"{file}.o" for file in files}
    homes = {name: file for file in files for name in symbols(compiled[file], "--defined-only")}
    return {
        file: {homes[name]: name for name in symbols(path, "--undefined-only") if name in homes}
        for file, path in compiled.items()
    }


def upward_arrows(uses: Uses) -> Iterator[str]:
    for file, others in uses.items():
        for other, name in others.items():
            if LAYERS.index(folder(other)) < LAYERS.index(folder(file)):
                yield f"an arrow points up: {file} uses {name} of {other}"


def circles(uses: Uses) -> Iterator[str]:
    """One for each folder that has any. A circle through several folders has an upward arrow."""
    for layer in LAYERS:
        inside = {file: others for file, others in uses.items() if folder(file) == layer}
        try:
            graphlib.TopologicalSorter(inside).prepare()
        except graphlib.CycleError as error:
            ring = error.args[1][::-1]
            steps = (f"{a} uses {uses[a][b]} of {b}" for a, b in itertools.pairwise(ring))
            yield f"a circle: {'; '.join(steps)}"


def faults(sources: Path, objects: Path) -> list[str]:
    found = sorted(path.relative_to(sources) for path in sources.rglob("*.c"))
    files = [file for file in found if folder(file) not in NOT_IN_THE_LIBRARY]
    if not files:
        return [f"{sources} has no C files"]
    if unknown := sorted({folder(file) for file in files} - set(LAYERS)):
        return [f"{name} is in no layer; add it to LAYERS in {__file__}" for name in unknown]
    uses = read_uses(files, objects)
    return [*upward_arrows(uses), *circles(uses)]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit("\n".join(faults(Path(sys.argv[1]), Path(sys.argv[2]))) or 0)
