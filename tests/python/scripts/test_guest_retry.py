"""When `scripts/suite guest` boots again, with a script in place of the test bed."""

import shutil
import subprocess

import pytest

pytestmark = pytest.mark.host

CRASHED = 125
PASSES = "1/9 Test #1: a ....   Passed    0.1 sec\n....s.... [ 40%]\n..."
FAILURES = [
    "2/9 Test #2: b ....***Failed    0.1 sec\n",
    "2/9 Test #2: b ....***Timeout 300.0 sec\n",
    "2/9 Test #2: b ....***Exception: SegFault  0.1 sec\n",
    "2/9 Test #2: b ....Subprocess aborted***Exception:   0.1 sec\n",
    "test wire::parses ... FAILED\n",
    "..F..... [ 40%]\n...",
    "..F 88/120\n...",
    "..s.E.",
]


@pytest.fixture
def run(root, tmp_path):
    """The first boot prints `output` and ends with `status`; a second one passes."""
    shutil.copytree(root / "scripts", tmp_path / "scripts")
    (tmp_path / "tests/testbed").mkdir(parents=True)

    def run(output, status):
        (tmp_path / "output").write_text(output)
        (tmp_path / "boots").write_text("")
        programs = {
            "python": "exit 0",
            "tests/testbed/softroce": "echo >>boots; [ $(wc -l <boots) = 1 ] || exit 0\n"
            f"cat output; exit {status}",
        }
        for name, text in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        command = [tmp_path / "scripts/suite", "guest"]
        done = subprocess.run(command, env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, check=False)
        return done.returncode, len((tmp_path / "boots").read_text())

    return run


def test_a_crash_alone_gets_a_second_boot(run):
    assert run(PASSES, CRASHED) == (0, 2)


@pytest.mark.parametrize("status", [0, 1, 124])
def test_any_other_end_is_final(run, status):
    assert run(PASSES, status) == (status, 1)


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_before_a_crash_stands(run, failure):
    assert run(f"{PASSES}\n{failure}", CRASHED) == (1, 1)
