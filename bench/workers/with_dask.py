"""The worker for Dask: a cluster for each protocol, whose two workers have a CPU each."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from distributed import Client, LocalCluster

from .serve import Case, serve

LENGTH = 256 << 20


def pin(cpu: int) -> None:
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {cpu})


async def ask(peer: str, count: int, dask_worker: Any) -> None:
    for number in range(count):
        assert await dask_worker.rpc(peer).echo(data=number) == number


def cases_on(client: Client, protocol: str) -> dict[str, Case]:
    one, other = workers = list(client.nthreads())
    cpus = os.sched_getaffinity(os.getppid())
    for worker, cpu in zip(workers, (min(cpus), max(cpus)), strict=True):
        client.run(pin, cpu, workers=[worker])

    def array(count: int, _: int) -> Callable[[], None]:
        made = client.map(np.ones, [LENGTH // 8] * count, workers=[one], pure=False)
        client.gather(client.map(len, made, workers=[one], pure=False))

        def run() -> None:
            assert client.gather(client.map(len, made, workers=[other])) == [LENGTH // 8] * count

        return run

    def request(count: int, width: int) -> Callable[[], None]:
        return partial(client.run, ask, other, count * width, workers=[one])

    return {f"array_by_{protocol}": array, f"request_by_{protocol}": request}


def main() -> None:
    cases: dict[str, Case] = {}
    with ExitStack() as stack:
        for protocol in "flatverbs", "tcp":
            cluster = LocalCluster(
                n_workers=2, threads_per_worker=1, protocol=protocol, dashboard_address=":0"
            )
            client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
            cases |= cases_on(client, protocol)
        serve(**cases)


if __name__ == "__main__":
    main()
