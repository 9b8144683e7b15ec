"""What the Python suites share."""

import os
import random
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

IN_GUEST = os.environ.get("SOFTROCE_PAIR") == "1"
PATIENCE = 60
RECV_DEPTH = 4


def pattern(length, seed=0):
    return random.Random(seed).randbytes(length)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.002)
    return result


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def is_listening(port):
    """Looks without dialling, since some peers serve only their first client."""
    tables = [path.read_text() for path in Path("/proc/net").glob("tcp*")]
    return any(re.search(rf":{port:04X} 0+:0000 0A ", table) for table in tables)


def stall(sender, receiver):
    """Overfills the receiver, so that later posts stay unfinished. Returns what lets them go."""
    count = receiver.info.recv_depth + 1
    for _ in range(count):
        sender.send(b"stall")

    def resume():
        for _ in range(count):
            assert receiver.recv(PATIENCE).data == b"stall"

    return resume


@contextmanager
def started(arguments):
    """Runs a program that first prints a line ending in its port. Yields the process and port."""
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield process, int(line.split()[-1])
        finally:
            process.kill()
