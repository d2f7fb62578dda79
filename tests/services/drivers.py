"""Jobs that a test runs in another environment or network: `python drivers.py JOB`, in an empty folder."""

import os
import sys

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster
from helpers import blobs, run, summary
from life import check_life

from distimvh.runners.connect import local_cluster

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def life_on_a_local_cluster():
    with local_cluster(2) as client:
        check_life(os.getcwd(), client)


def life_on_an_adaptive_local_cluster():
    options = {"worker_dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=0, threads_per_worker=1, **LOOPBACK, **options) as cluster:
        _live_from_no_workers(cluster)


def life_on_an_adaptive_slurm_cluster():
    from dask_jobqueue import SLURMCluster

    with SLURMCluster(cores=1, memory="2GiB", log_directory="logs", scheduler_options=LOOPBACK) as cluster:
        _live_from_no_workers(cluster)


def _live_from_no_workers(cluster):
    cluster.adapt(minimum=0, maximum=2)
    with Client(cluster, set_as_default=False) as client:
        assert not client.nthreads()
        check_life(os.getcwd(), client)


def commands():
    """Use the dependencies that the life of an index does not: the readers, the solvers and the command line."""
    vectors, labels = blobs(300, 16)
    np.save("labels.npy", labels)
    pq.write_table(pa.table({"vector": list(vectors)}), "vectors.parquet")
    np.savetxt("vectors.csv", vectors, delimiter=",")
    with h5py.File("vectors.h5", "w") as file:
        file.create_dataset("vectors", data=vectors, compression="gzip")
    views = "--view", "a=vectors.parquet", "--view", "b=vectors.h5", "--labels", "labels.npy"
    for method in ("imvh", "imvh-paper"):
        run("train", *views, "--method", method, "--bits", 8, "-o", f"{method}.npz")
    for source in ("vectors.parquet", "vectors.csv", "vectors.h5"):
        assert summary("build", source, f"{source}.idx", "--method", "imh", "--bits", 16)["rows"] == len(vectors)
        run("search", f"{source}.idx", source, "-k", 1, "--rerank", len(vectors), "-o", f"{source}.hits.parquet")
        assert pq.read_table(f"{source}.hits.parquet")["row"].to_pylist() == list(range(len(vectors)))


if __name__ == "__main__":
    JOBS = {
        "life on a local cluster": life_on_a_local_cluster,
        "life on an adaptive local cluster": life_on_an_adaptive_local_cluster,
        "life on an adaptive SLURM cluster": life_on_an_adaptive_slurm_cluster,
        "commands": commands,
    }
    JOBS[sys.argv[1]]()
    print(f"{sys.argv[1]}: done")
