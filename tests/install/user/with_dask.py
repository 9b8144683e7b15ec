"""Sums numbers on a Dask cluster that finds flatverbs by its entry point alone."""

from distributed import Client, LocalCluster

if __name__ == "__main__":
    with (
        LocalCluster(
            protocol="flatverbs", n_workers=1, threads_per_worker=1, dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        print(cluster.scheduler_address.split(":")[0], client.submit(sum, range(5)).result())
