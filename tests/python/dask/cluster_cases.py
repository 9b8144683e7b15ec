"""Clusters of real processes."""

import json
import operator
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:distributed")

PATIENCE = 120


def compute_on(protocol):
    values = np.random.default_rng(0).integers(1000, size=(800, 800))
    table = pd.DataFrame({"key": values.ravel()[:100_000], "row": np.arange(100_000)})
    with (
        LocalCluster(n_workers=2, protocol=protocol, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        array = da.from_array(values, chunks=200)
        sums = (array + array.T).sum(axis=0).compute()
        shuffled = dd.from_pandas(table, npartitions=4).shuffle("key").persist()
        parts = [part.compute().sort_values("row") for part in shuffled.partitions]
        moved = client.run(lambda dask_worker: len(dask_worker.transfer_incoming_log))
    assert all(address.startswith(f"{protocol}://") for address in moved)
    assert sum(moved.values())
    assert np.array_equal(sums, (values + values.T).sum(axis=0))
    assert sum(map(len, parts)) == len(table)
    return parts


def test_a_transpose_and_a_shuffle_give_what_they_do_over_tcp():
    for ours, theirs in zip(compute_on("flatverbs"), compute_on("tcp"), strict=True):
        pd.testing.assert_frame_equal(ours, theirs)


def test_the_commands_make_a_cluster_that_outlives_a_killed_worker(tmp_path):
    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--no-dashboard"]
        process = stack.enter_context(subprocess.Popen(command))
        stack.callback(process.kill)

    with ExitStack() as stack:
        file = tmp_path / "scheduler.json"
        start("scheduler", "--protocol", "flatverbs", "--port", "0", "--scheduler-file", file)
        deadline = time.monotonic() + PATIENCE
        while not file.exists() or not file.read_text().endswith("}"):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        assert address.startswith("flatverbs://")
        for _ in range(2):
            start("worker", address, "--no-nanny", "--nthreads", "1")
        client = stack.enter_context(Client(address))
        client.wait_for_workers(2, timeout=PATIENCE)

        pids = [client.submit(os.getpid, pure=False) for _ in range(8)]
        wait(pids, timeout=PATIENCE)
        victim = pids[0].result()
        [survivor] = set(client.run(os.getpid).values()) - {victim}
        os.kill(victim, signal.SIGKILL)
        ran_on = client.map(operator.pos, pids)
        assert [future.result(PATIENCE) for future in ran_on] == [survivor] * 8
