"""Holds the built library, Python package, crates and commands against what has been released.

With no option, any difference fails. docs/stability.md has the rules.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import abi
import list_c
import list_commands
import list_python
import list_rust
import listing

# The latest MAJOR.MINOR that is out. Its version node takes no more functions.
RELEASED = (1, 0)

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
VERSION = tuple(map(int, (ROOT / "VERSION").read_text().split(".")[:2]))
DUMP = HERE / "libflatverbs.abi"
VERSION_SCRIPT = ROOT / "csrc/flatverbs.map"
LISTERS = {"c": list_c, "python": list_python, "rust": list_rust, "commands": list_commands}


class Api:
    """One language's or the command line's names and their shapes."""

    def __init__(self, name: str) -> None:
        self.lister = LISTERS[name]
        self.path = HERE / f"{name}.txt"
        self.now = self.lister.listing()

    def compare(self) -> tuple[list[str], list[str]]:
        return listing.compare(listing.read(self.path), self.now, self.lister.tolerates)

    def write(self) -> None:
        listing.write(self.path, self.now)


class Library:
    """The shared library's symbols, their versions and their types."""

    def __init__(self, path: Path) -> None:
        self.dump = abi.dump(path)
        self.nodes = abi.exports(path)
        self.new = sorted(name for name, node in self.nodes.items() if node == abi.UNFROZEN)

    def compare(self) -> tuple[list[str], list[str]]:
        growing = list_c.growing(listing.read(HERE / "c.txt"))
        with tempfile.TemporaryDirectory() as scratch:
            breaks = abi.breaks(DUMP, self.dump, growing, Path(scratch))
        dumped = DUMP.read_text()
        breaks += [
            f"{name} was put into {node} by hand"
            for name, node in self.nodes.items()
            if name not in self.new and f"<elf-symbol name='{name}' " not in dumped
        ]
        return breaks, [f"new: {name}" for name in self.new]

    def write(self) -> None:
        node = "FLATVERBS_{}.{}".format(*VERSION)
        script = abi.version_script(self.nodes | dict.fromkeys(self.new, node))
        if script != VERSION_SCRIPT.read_text():  # or all would be linked again
            VERSION_SCRIPT.write_text(script)
        DUMP.write_text(self.dump.replace(abi.UNFROZEN, node))


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, default=ROOT / "build/dev/libflatverbs.so.1")
    parser.add_argument("--only", choices=["abi", *LISTERS], action="append", help="default: all")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--accept", action="store_true", help="record additions, if nothing breaks")
    mode.add_argument("--reset", action="store_true", help="record whatever there is, breaks too")
    options = parser.parse_args()
    parts = {
        name: Library(options.library) if name == "abi" else Api(name)
        for name in options.only or ["abi", *LISTERS]
    }

    if not options.reset:
        broken = grown = False
        for name, part in parts.items():
            breaks, additions = part.compare()
            print(f"{name}: {len(breaks)} breaks, {len(additions)} additions")
            print(*(f"  {each}\n" for each in breaks + additions), sep="", end="")
            broken, grown = broken or bool(breaks), grown or bool(additions)
        if broken:
            return "This would break programs: keep what is released, and add beside it."
        if grown and VERSION <= RELEASED:
            later = f"{RELEASED[0]}.{RELEASED[1] + 1}.0"
            return f"Additions take a new version: run `scripts/version {later}; make freeze`."
        if not options.accept:
            return "To keep these additions forever, run `make freeze`." if grown else None
    for part in parts.values():
        part.write()
    return None


if __name__ == "__main__":
    sys.exit(main())
