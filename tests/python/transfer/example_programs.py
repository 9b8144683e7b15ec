"""Starts the example senders and receivers, and reads what they print."""

import contextlib
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

LANGUAGES = ["c", "python", "rust"]
MIB = 1 << 20
PATIENCE = 120
PRIVILEGES = "-ipc_lock,-dac_override"
REPORT = re.compile(
    r"(sent|received) (\d+) bytes over (\S+) "
    r"in \d+\.\d{3} s \(\d+\.\d MB/s\), crc32 ([0-9a-f]{8})\n"
)


def without_privileges(limit):
    """The start of a command line that makes a locked-memory limit and files' modes bind root."""
    hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    command = ["prlimit", f"--memlock={limit if hard < 0 else min(limit, hard)}"]
    if os.geteuid() == 0:
        command += ["setpriv", f"--bounding-set={PRIVILEGES}", f"--inh-caps={PRIVILEGES}"]
    return command


class Example:
    """One running example. Each has 8 MiB of locked memory unless it is given less."""

    def __init__(self, path, arguments, locked_memory=8 * MIB, environment=(), **options):
        self.name = path.stem
        interpreter = [sys.executable] if path.suffix == ".py" else []
        self.process = subprocess.Popen(
            [*without_privileges(locked_memory), *interpreter, path, *arguments],
            env={**os.environ, **dict(environment)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **options,
        )

    def port(self):
        line = self.process.stdout.readline().decode()
        assert line.startswith("listening on port "), self.process.stderr.read()
        return int(line.split()[-1])

    def finish(self, timeout):
        out, err = self.process.communicate(timeout=timeout)
        return self.process.returncode, out.decode(), err.decode(errors="replace")

    def report(self):
        """Waits for success, and returns the size, device and checksum that it reports."""
        status, out, err = self.finish(PATIENCE)
        assert (status, err) == (0, "")
        verb, size, device, crc = REPORT.fullmatch(out).groups()
        assert verb == ("sent" if self.name == "send_file" else "received")
        return int(size), device, int(crc, 16)

    def error(self):
        """Waits 10 s at most for a failure, and returns its one line."""
        status, out, err = self.finish(10)
        assert (status, out) == (1, ""), err
        assert re.fullmatch(f"{self.name}: .+\n", err)
        return err

    def peak_resident_bytes(self):
        with open(f"/proc/{self.process.pid}/status") as status:
            return int(re.search(r"VmHWM:\s*(\d+) kB", status.read())[1]) * 1024

    def open_files(self, folder):
        """The status of each file in `folder` that it has open, with a name or without."""
        found = []
        for link in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if link.readlink().parent == folder:
                    found.append(link.stat())
        return found

    def stop(self):
        with self.process:
            self.process.kill()
