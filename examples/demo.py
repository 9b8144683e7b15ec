"""Passes a file from Python to C to Rust and back to Python, and checks every copy."""

import argparse
import hashlib
import io
import itertools
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path


class DemoError(Exception):
    """A transfer failed, or a copy differs from the original."""


@dataclass(frozen=True)
class Language:
    name: str
    folder: Path

    def start(self, stack: ExitStack, program: str, port: str, file: Path) -> subprocess.Popen[str]:
        """Starts an example, which the stack kills if it is still running by then."""
        path = self.folder / program
        command = [sys.executable, f"{path}.py"] if self.name == "Python" else [str(path)]
        process = subprocess.Popen(
            [*command, "127.0.0.1", port, file], stdout=subprocess.PIPE, text=True
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        return process


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


class Progress:
    """A bar that is redrawn on a terminal, and elsewhere printed once for each quarter."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.quarters = 0

    def show(self, done: int) -> None:
        percent = min(100, 100 * done // self.total) if self.total else 100
        bar = f"  [{'#' * (percent // 4):<25}] {percent:3}%"
        if sys.stdout.isatty():
            print(bar, end="\r", flush=True)
        elif percent // 25 > self.quarters:
            print(bar)
        self.quarters = percent // 25

    def finish(self) -> None:
        self.show(self.total)
        if sys.stdout.isatty():
            print()


def transfer(source: Language, target: Language, file: Path, copy: Path) -> None:
    with ExitStack() as stack:
        receiver = target.start(stack, "receive_file", "0", copy)
        assert receiver.stdout
        if not (greeting := receiver.stdout.readline()):
            raise DemoError(f"the {target.name} receiver could not start")
        sender = source.start(stack, "send_file", greeting.split()[-1], file)

        progress = Progress(file.stat().st_size)
        partial = Path(f"{copy}.{receiver.pid}.part")
        while sender.poll() is None:
            with suppress(FileNotFoundError):
                progress.show(partial.stat().st_size)
            time.sleep(0.05)
        if sender.returncode != 0 or receiver.wait() != 0:
            raise DemoError(f"the transfer from {source.name} to {target.name} failed")
        progress.finish()
        for language, process in (source, sender), (target, receiver):
            assert process.stdout
            print(f"  {language.name:<6} {process.stdout.read().strip()}")


def run(original: Path, languages: list[Language], scratch: Path) -> None:
    route = [*languages, languages[0]]
    expected = sha256(original)
    print(f"\nPassing {original} ({original.stat().st_size} bytes)\n  sha256 {expected}")
    file = original
    for source, target in itertools.pairwise(route):
        print(f"\n{source.name} -> {target.name}")
        copy = scratch / target.name
        transfer(source, target, file, copy)
        if (found := sha256(copy)) != expected:
            raise DemoError(f"checksum mismatch: {target.name} has sha256 {found}, not {expected}")
        print(f"  sha256 {found} matches")
        if file != original:
            file.unlink()
        file = copy
    print(f"\nThe file came back intact: {' -> '.join(language.name for language in route)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--c", type=Path, required=True, help="the folder of the C examples")
    parser.add_argument("--rust", type=Path, help="the folder of the Rust examples, if any")
    parser.add_argument("--scratch", type=Path, help="where to keep the copies meanwhile")
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()

    # A file's name may be any bytes.
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    folders = {"Python": Path(__file__).parent / "python", "C": arguments.c, "Rust": arguments.rust}
    languages = [Language(name, folder) for name, folder in folders.items() if folder]
    try:
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            run(arguments.file, languages, Path(scratch))
    except (DemoError, OSError) as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
