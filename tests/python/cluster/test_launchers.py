"""A group joins through a job's own launcher: a real mpirun, and a real Redis server."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

RANK = [sys.executable, Path(__file__).with_name("all_to_all.py")]
SIZE = 32 if os.environ["FLATVERBS_DEVICE"] == "soft0" else 4
PATIENCE = 240


@pytest.fixture
def start():
    """Starts a process, and ends it after the test."""
    with ExitStack() as stack:

        def start(program, *arguments):
            if not shutil.which(program):
                pytest.skip(f"{program} is not installed")
            process = subprocess.Popen(
                [program, *map(str, arguments)], stdout=subprocess.PIPE, text=True
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        yield start


@pytest.fixture
def redis_port(start, tmp_path):
    # Redis cannot choose a port itself. A bound socket that does not listen keeps one for it.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        options = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", tmp_path]
        server = start("redis-server", *options)
        assert any("Ready to accept connections" in line for line in server.stdout)
    return port


def check_reports(processes):
    output = "".join(process.communicate(timeout=PATIENCE)[0] for process in processes)
    assert [process.returncode for process in processes] == [0] * len(processes)
    reports = sorted(map(json.loads, output.splitlines()), key=lambda report: report["rank"])
    ranks = list(range(SIZE))
    assert [report["rank"] for report in reports] == ranks
    assert [report["intact"] for report in reports] == [ranks] * SIZE
    assert max(report["registered"] for report in reports) < 8 << 20


def test_all_to_all_under_mpirun(start, monkeypatch):
    settings = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        # MPI itself stays on shared memory and loopback, and needs no ssh.
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,vader",
        "OMPI_MCA_osc": "sm",
        "OMPI_MCA_oob_tcp_if_include": "lo",
        "OMPI_MCA_plm": "isolated",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    # Through mpi4py's runner, an exception in one rank ends the job instead of hanging it.
    rank = [RANK[0], "-m", "mpi4py", RANK[1], "mpi"]
    check_reports([start("mpirun", "--oversubscribe", "-n", SIZE, *rank)])


def test_all_to_all_through_redis(start, redis_port):
    check_reports([start(*RANK, "redis", redis_port, rank, SIZE) for rank in range(SIZE)])
