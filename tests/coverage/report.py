"""Adds up the lines that the suites ran, and fails if csrc/ or python/ is under the floor.

The one argument is a folder with the counts, in host/ and guest.tar. It gets missed.txt.
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import coverage

FLOOR = 90
ROOT = Path(__file__).resolve().parents[2]
BUILDS = [ROOT / "build/dev", ROOT / "build/py"]


def find_notes():
    """gcov's notes. A source that has none would drop out of the figure unseen."""
    notes = [each for build in BUILDS for each in build.rglob("*.gcno")]
    noted = {note.stem for note in notes}
    for source in (*ROOT.glob("csrc/**/*.c"), *ROOT.glob("python/**/*.c")):
        if source.name not in noted:
            sys.exit(f"{source} was built without counters; see tests/coverage/counters.cmake")
    return notes


def c_lines(machines):
    """Yields (source, line, has run). gcov wants each file of counts beside its file of notes."""
    notes = find_notes()
    with tempfile.TemporaryDirectory() as folder:
        links = []
        for machine in machines:
            for note in notes:
                links.append(Path(folder, f"{len(links)}.gcno"))
                links[-1].symlink_to(note)
                counts = machine / note.with_suffix(".gcda").relative_to("/")
                links[-1].with_suffix(".gcda").symlink_to(counts)
        done = subprocess.run(["gcov", "--json-format", "--stdout", *links], capture_output=True)
    if done.returncode:
        sys.exit(f"gcov failed: {done.stderr.decode()[-2000:]}")
    for unit in map(json.loads, done.stdout.splitlines()):
        for file in unit["files"]:
            source = Path(unit["current_working_directory"], file["file"]).resolve()
            yield from ((source, line["line_number"], line["count"] > 0) for line in file["lines"])


def python_lines(machines):
    """The same for the package, whose installed copy is what ran."""
    meter = coverage.Coverage(data_file=None, config_file=False)
    meter.set_option(
        "paths", {"package": [f"{ROOT}/python/flatverbs", "*/site-packages/flatverbs"]}
    )
    meter.combine(
        [str(each) for machine in machines for each in machine.glob("python.*")], keep=True
    )
    for source in (ROOT / "python/flatverbs").rglob("*.py"):
        _, statements, _, missed, _ = meter.analysis2(str(source))
        yield from ((source, line, line not in missed) for line in statements)


def report(top, files, missed_file):
    """Prints one folder's figure, and returns whether it is enough."""
    ours = {path: lines for path, lines in files.items() if path.is_relative_to(ROOT / top)}
    total = sum(map(len, ours.values()))
    run = sum(sum(lines.values()) for lines in ours.values())
    for path, lines in sorted(ours.items()):
        if missed := sorted(line for line, has_run in lines.items() if not has_run):
            print(
                f"{path.relative_to(ROOT)}: {len(missed)} of {len(lines)}:",
                *missed,
                file=missed_file,
            )
    is_enough = total > 0 and 100 * run >= FLOOR * total
    verdict = "" if is_enough else f", which is under {FLOOR}%"
    print(f"{top + '/':8}{run:6} of {total:5} lines, {100 * run / max(total, 1):.1f}%{verdict}")
    return is_enough


def main(folder):
    for archive in folder.glob("*.tar"):
        subprocess.run(
            ["tar", "--extract", "--one-top-level", "-f", archive.name], cwd=folder, check=True
        )
    machines = sorted(each for each in folder.glob("*") if each.is_dir())
    if not machines:
        sys.exit(f"{folder} has no counts; `make test` takes them")
    files = defaultdict(lambda: defaultdict(bool))
    for source, line, has_run in (*c_lines(machines), *python_lines(machines)):
        if source.exists():
            files[source][line] |= has_run
    with open(folder / "missed.txt", "w") as missed_file:
        verdicts = [report(top, files, missed_file) for top in ("csrc", "python")]
    print(f"The lines that did not run are in {missed_file.name}")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
