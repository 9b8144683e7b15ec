"""A listing maps each public name to its shape. On disk it has one `name: shape` to a line."""

from collections.abc import Callable
from pathlib import Path

Listing = dict[str, str]

# Says whether programs written for the frozen listing survive a name's new shape.
Tolerance = Callable[[str, Listing, Listing], bool]


def line(name: str, listing: Listing) -> str:
    return f"{name}:\t{listing[name]}" if listing[name] else name


def read(path: Path) -> Listing:
    pairs = (each.partition(":\t") for each in path.read_text(encoding="utf-8").splitlines())
    return {name: shape for name, _, shape in pairs}


def write(path: Path, listing: Listing) -> None:
    path.write_text("".join(f"{line(name, listing)}\n" for name in sorted(listing)), "utf-8")


def compare(frozen: Listing, now: Listing, tolerates: Tolerance) -> tuple[list[str], list[str]]:
    """Returns the differences that would break a program, and those that only add."""
    breaks = [f"gone: {line(name, frozen)}" for name in sorted(frozen.keys() - now.keys())]
    additions: list[str] = []
    for name in sorted(name for name in now if now[name] != frozen.get(name)):
        was = f"was:  {line(name, frozen)}\n  now: " if name in frozen else "new: "
        (additions if tolerates(name, frozen, now) else breaks).append(f"{was} {line(name, now)}")
    return breaks, additions
