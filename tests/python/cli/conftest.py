import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from flatverbs.cli import main


@pytest.fixture
def command(capsys):
    """Runs the command line in this process, which spares the guest an interpreter's start."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        parsed = json.loads(out) if "--json" in arguments else None
        return SimpleNamespace(status=status, out=out, err=err, json=parsed)

    return run


@pytest.fixture
def process():
    """Runs `python -m flatverbs`, with more environment variables as keywords."""

    def run(*arguments, input=b"", **variables):
        return subprocess.run(
            [sys.executable, "-m", "flatverbs", *arguments],
            input=input,
            env=os.environ | variables,
            capture_output=True,
            timeout=120,
        )

    return run


@pytest.fixture
def on_machine(process, built, tmp_path):
    """Runs a command with --json on a make-believe machine, whose sysfs is `tmp_path`."""

    def run(devices, *arguments, library=None):
        done = process(
            *arguments,
            "--json",
            FLATVERBS_LIBIBVERBS=library or str(built("librecording_ibverbs.so")),
            FLATVERBS_DEVICE="",
            RECORDING_CONFIG=devices,
            SYSFS_PATH=str(tmp_path),
        )
        return done.returncode, json.loads(done.stdout)

    return run
