"""A worker on another Python than the driver's."""

import subprocess

import pytest
from environments import other_python

from distimvh import ClusterError, Index
from tests.faults.processes import Cluster, wait_for


def test_it_is_named_and_left_running(services_folder, index, path, Q, tmp_path):
    python = other_python(services_folder / "other-python")
    options = "--no-nanny", "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
    with Cluster(0) as cluster:
        worker = subprocess.Popen([python, "-m", "dask", "worker", cluster.address, *options], cwd=tmp_path)
        try:
            wait_for(cluster.client.nthreads)
            with pytest.raises(ClusterError, match=r"worker tcp://127\S+ has Python 3\.\d+ \(the driver has 3\.\d+\)"):
                Index.open(path, client=cluster.client).search(Q)
            assert list(cluster.client.get_versions()["workers"]) and worker.poll() is None
        finally:
            worker.kill()
            worker.wait()
