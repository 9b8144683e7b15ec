"""Runs a server and a client of `ucx_perftest`, and prints the nanoseconds of one operation.

Its arguments are the server's CPU, the client's, and the client's options. The server listens on
every address, so run this in a network namespace of its own.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

PROGRAM, PORT = "ucx_perftest", 13337


def await_listener(server: "subprocess.Popen[bytes]") -> None:
    """Looks rather than connects, since the server takes only one client."""
    while not re.search(rf":{PORT:04X} 0+:0000 0A ", Path("/proc/net/tcp").read_text()):
        if server.poll() is not None:
            sys.exit("its server did not come up")
        time.sleep(0.005)


def overall_rate(table: str) -> float:
    """The last column of the last row: messages a second, each half of a round trip being one."""
    rows = re.findall(r"^ *\d+(?:, *[\d.]+)+$", table, re.MULTILINE)
    if not rows:
        sys.exit(f"it printed no figures: {table.strip()}")
    return float(rows[-1].rsplit(",", 1)[1])


def main(server_cpu: str, client_cpu: str, *test: str) -> None:
    os.environ["UCX_TLS"] = "sm"
    common = PROGRAM, "-p", str(PORT), "-c"
    with subprocess.Popen([*common, server_cpu], stdout=subprocess.DEVNULL) as server:
        try:
            await_listener(server)
            client = [*common, client_cpu, "127.0.0.1", *test, "-f", "-v"]
            table = subprocess.check_output(client, text=True, timeout=50)
        finally:
            server.kill()
    print(1e9 / overall_rate(table))


main(*sys.argv[1:])
