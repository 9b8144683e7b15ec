"""How the tests of both levels run a program in an interpreter of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

HERE = Path(__file__).parent
PRELUDE = "import sys, flatverbs as fv; from flatverbs.testing import connected_pair\n"
TIMEOUT = 120
_FOLDERS = filter(None, [HERE, HERE / "verbs", os.environ.get("PYTHONPATH")])
PYTHONPATH = os.pathsep.join(map(str, _FOLDERS))


def command(source, *arguments):
    options = "-X", "faulthandler", "-W", "error"
    return [sys.executable, *options, "-c", PRELUDE + textwrap.dedent(source), *map(str, arguments)]


def run_python(source, *arguments, **environment):
    """Runs a program that must succeed in silence on standard error, and returns its output.

    It can import the modules that the tests of level 1 share.
    """
    environment.setdefault("PYTHONPATH", PYTHONPATH)
    done = subprocess.run(
        command(source, *arguments),
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert (done.returncode, done.stderr) == (0, ""), f"status {done.returncode}: {done.stderr}"
    return done.stdout
