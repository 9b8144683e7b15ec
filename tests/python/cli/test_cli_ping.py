import signal
import subprocess
import sys
from array import array

import pytest

from flatverbs.cli import _ping


@pytest.fixture
def server():
    """Starts `flatverbs ping` on a free loopback port, and gives the process and the port."""
    started = []

    def start(*options):
        arguments = [sys.executable, "-m", "flatverbs", "ping", "--bind", "127.0.0.1", "-p", "0"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([*arguments, *options], **pipes))
        line = started[-1].stderr.readline()
        assert line.startswith("listening on 127.0.0.1 port "), line
        return started[-1], line.split()[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def test_two_sides_exchange_checked_messages(command, server):
    options = ["-n", "20", "-s", "10001", "-m", "512", "-r", "4", "-c", "-e", "-i", "1", "-l", "0"]
    process, port = server(*options)
    result = command("ping", "127.0.0.1", "-p", port, *options, "--json")
    out, err = process.communicate(timeout=60)
    assert (result.status, process.returncode) == (0, 0), result.err + err
    assert (result.json["bytes"], result.json["mtu"]) == (400040, 512)
    assert list(result.json["round_trip_us"]) == ["min", "p50", "p90", "p99", "p99.9", "max"]
    assert f"remote address: LID {result.json['local']['lid']:#06x}" in out
    assert "400040 bytes in" in out


@pytest.mark.host
@pytest.mark.parametrize(
    ("options", "words"), [(["-s", "100"], "the same -s"), (["-n", "2"], "after 2 messages")]
)
def test_sides_that_disagree_fail_with_advice(command, server, options, words):
    process, port = server("-n", "5", "--timeout", "1")
    command("ping", "127.0.0.1", "-p", port, "--timeout", "1", *options)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 1
    assert words in err


@pytest.mark.host
def test_ctrl_c_stops_a_server_quietly_and_then_dialling_it_fails(command, server):
    process, port = server()
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == 130
    result = command("ping", "127.0.0.1", "-p", port)
    assert result.status == 1
    assert port in result.err


@pytest.mark.host
def test_ibv_rc_pingpong_reaches_it_on_soft0_through_exec(process, server):
    ours, port = server("-d", "soft0", "-n", "50", "-c")
    options = ["-g", "1", "-n", "50", "-c", "-e", "-p", port, "127.0.0.1"]
    theirs = process("exec", "--", "ibv_rc_pingpong", *options)
    assert b"409600 bytes in" in theirs.stdout, theirs.stderr
    assert "409600 bytes in" in ours.communicate(timeout=60)[0]


@pytest.mark.host
def test_percentiles_are_by_nearest_rank():
    times = array("q", range(2_000_000, 0, -1000))
    expected = {"min": 1, "p50": 1000, "p90": 1800, "p99": 1980, "p99.9": 1998, "max": 2000}
    assert _ping.percentiles(times) == expected
    assert _ping.percentiles(array("q")) == {}
