import os
import shutil
import signal
import subprocess

import pytest

import flatverbs as fv
from flatverbs.cli import _exec

pytestmark = pytest.mark.host


def test_an_unmodified_program_sees_soft0(process):
    assert b"soft0" in process("exec", "--", "ibv_devices").stdout


def test_arguments_and_the_exit_status_pass_through(process):
    script = 'printf "<%s>" "$@"; exit 7'
    done = process("exec", "--", "sh", "-c", script, "sh", "a b", "--", "--json", "$HOME")
    assert (done.returncode, done.stdout) == (7, b"<a b><--><--json><$HOME>")


def test_the_program_does_not_inherit_python_s_deafness_to_sigpipe(process):
    assert process("exec", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


def test_a_program_that_cannot_run_gives_the_shell_s_status(process, tmp_path):
    missing = process("exec", "--", "no-such-program")
    assert missing.returncode == 127
    assert b"'no-such-program'" in missing.stderr
    assert process("exec", "--", str(tmp_path)).returncode == 126


def test_other_preloads_are_kept():
    environment = _exec.preloading("/lib", {"LD_PRELOAD": "other.so"})
    assert environment == {"LD_PRELOAD": "/lib/libflatverbs-preload.so:other.so"}


@pytest.mark.parametrize("name", ["my files", "12:30", "a;b c", "$LIB"])
def test_the_package_may_be_in_any_folder(tmp_path, name):
    folder = shutil.copytree(fv.get_library_dir(), tmp_path / name)
    environment = _exec.preloading(str(folder), dict(os.environ))
    done = subprocess.run(["ibv_devices"], env=environment, capture_output=True, timeout=60)
    assert (b"soft0" in done.stdout, done.stderr) == (True, b"")
