"""Measures flatverbs beside its peers, and writes build/bench.json and build/bench.md.

Bindings run on the card that FLATVERBS_DEVICE names, or else on a null libibverbs.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

import flatverbs as fv

from .figures import FIGURES
from .lab import ROOT, Lab, describe_machine, port_of
from .results import Figure, table_by_distance, table_of_figures
from .surveys import PLOT, SURVEYS

FIGURES_FILE = ROOT / "build" / "bench.json"
PAGE = ROOT / "docs" / "performance.md"
BEGIN, END = "<!-- make bench: begin -->\n", "<!-- make bench: end -->\n"

_T = TypeVar("_T")


def parse_arguments() -> argparse.Namespace:
    known = [*FIGURES, *SURVEYS]
    parser = argparse.ArgumentParser("bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"all, unless some of: {', '.join(known)}")
    parser.add_argument("--quick", action="store_true", help="one sample each, to see that it runs")
    parser.add_argument("--publish", action="store_true", help=f"also rewrite docs/{PAGE.name}")
    arguments = parser.parse_args()
    card = os.environ.get("FLATVERBS_DEVICE")
    arguments.card = None if card == "soft0" else card
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(known)}")
    if arguments.publish and (arguments.names or arguments.quick or arguments.card):
        parser.error("--publish needs a whole run, without --quick or FLATVERBS_DEVICE")
    return arguments


def run(lab: Lab, benchmarks: dict[str, Callable[[Lab], _T]], names: list[str]) -> dict[str, _T]:
    results = {}
    for name, measure in benchmarks.items():
        if not names or name in names:
            print(f"measuring {name}", file=sys.stderr)
            results[name] = measure(lab)
    return results


def publish(text: str) -> None:
    before, rest = PAGE.read_text(encoding="utf-8").split(BEGIN)
    _, after = rest.split(END)
    PAGE.write_text(f"{before}{BEGIN}\n{text}\n{END}{after}", encoding="utf-8")
    shutil.copy(PLOT, PAGE.parent)


def report(lab: Lab, figures: dict[str, Figure], surveys: list[str], *, with_targets: bool) -> str:
    sections = [f"Machine: {describe_machine()}."]
    if lab.card:
        sections.append(
            f"Bindings ran on {lab.card[0]}, so their times include the card's. "
            "The targets are meant for the null libibverbs."
        )
    if figures:
        sections.append(table_of_figures(figures, with_targets=with_targets))
    if any(figure.crossings for figure in figures.values()):
        sections.append("### soft0 by the distance between cores")
        sections.append(table_by_distance(figures, with_targets=with_targets))
    return "\n\n".join(sections + surveys) + "\n"


def main() -> None:
    arguments = parse_arguments()
    FIGURES_FILE.unlink(missing_ok=True)  # so that a run that fails leaves no earlier figures
    lab = Lab(port_of(arguments.card) if arguments.card else None, arguments.quick)
    if figures := run(lab, FIGURES, arguments.names):
        values = {name: round(figure.value(), 3) for name, figure in figures.items()}
        FIGURES_FILE.write_text(json.dumps(values, indent=2) + "\n")
    surveys = list(run(lab, SURVEYS, arguments.names).values())

    judged = report(lab, figures, surveys, with_targets=True)
    print(f"\n{judged}", end="")
    (ROOT / "build" / "bench.md").write_text(judged, encoding="utf-8")
    if arguments.publish:
        publish(report(lab, figures, surveys, with_targets=False))


try:
    main()
except (fv.Error, OSError, RuntimeError, subprocess.CalledProcessError) as error:
    sys.exit(f"bench: {error}")
