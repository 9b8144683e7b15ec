import os
import signal
import subprocess
import sys

import pytest

import flatverbs as fv

pytestmark = pytest.mark.host


def test_version_is_the_library_s(process):
    assert process("--version").stdout.decode() == f"flatverbs {fv.__version__}\n"


@pytest.mark.parametrize("name", ["devices", "doctor", "endpoint", "ping", "exec"])
def test_each_command_has_help(command, name):
    assert name in command("--help").out
    result = command(name, "--help")
    assert result.status == 0
    assert result.out.startswith(f"usage: flatverbs {name}")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "COMMAND"),
        (["device"], "invalid choice"),
        (["devices", "-g", "300"], "0 to 255"),
        (["devices", "--dev", "soft0"], "unrecognized"),
        (["ping", "", "--bind", "127.0.0.1", "-d", "no_such_device"], "host is empty"),
        (["ping", "-s", "0"], "from 1 to"),
        (["ping", "-p", "http"], "'http'"),
        (["ping", "-m", "1500"], "4096"),
        (["ping", "--timeout", "nan"], "above 0"),
        (["ping", "-d", "soft0:1", "-i", "1"], "-i needs"),
        (["endpoint", "--raw", "qpn=1 lid=1"], "--raw needs --to"),
        (["endpoint", "-f", "no such file"], "'no such file'"),
        (["exec", "--"], "needs a program"),
    ],
)
def test_bad_usage_exits_with_2_and_says_why(command, arguments, words):
    result = command(*arguments)
    assert (result.status, result.out) == (2, "")
    assert words in result.err


def test_with_json_a_failure_is_json_too(command):
    result = command("--json", "ping", "-d", "no_such_device")
    assert result.status == 1
    assert result.json["errno"] == fv.NoDevice.errno
    assert "no_such_device" in result.json["error"]


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [sys.executable, "-m", "flatverbs", "devices"]
    done = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE, timeout=120)
    os.close(writer)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")


@pytest.mark.parametrize(
    ("redirection", "status", "message"),
    [
        (">/dev/full", 1, "flatverbs: cannot finish: [Errno 28] No space left on device\n"),
        (">&-", 0, ""),
    ],
)
def test_output_that_goes_nowhere_gives_no_traceback(redirection, status, message):
    arguments = ["sh", "-c", f'"$0" -m flatverbs devices {redirection}', sys.executable]
    done = subprocess.run(arguments, stderr=subprocess.PIPE, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (status, message)
