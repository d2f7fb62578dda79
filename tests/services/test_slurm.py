"""Jobs on a real SLURM node."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from environments import CHECKOUT
from slurm import CORES, one_node

from distimvh import Index
from tests.faults.processes import wait_for

DRIVERS = Path(__file__).with_name("drivers.py")
RECORD_THE_WORKER = """
import os
def dask_setup(worker):
    with open(f"worker-{os.getpid()}", "w") as file:
        print(len(os.sched_getaffinity(0)), worker.state.nthreads, worker.memory_manager.memory_limit >> 30, file=file)
"""


@pytest.fixture(scope="module")
def node(services_folder, program, tmp_path_factory):
    if os.geteuid():
        pytest.skip("SLURM's daemons need root")
    if len(os.sched_getaffinity(0)) < CORES:
        pytest.skip(f"the SLURM node needs {CORES} cores")
    program("ip", "install iproute2")
    if subprocess.run([program("unshare", "install util-linux"), "--net", "true"]).returncode:
        pytest.skip("the SLURM node needs the right to make namespaces; in a container, add SYS_ADMIN and NET_ADMIN")
    with one_node(services_folder / "slurm", tmp_path_factory.mktemp("slurm")) as node:
        yield node


@pytest.fixture(autouse=True)
def empty_queue(node):
    wait_for(lambda: not node.run("squeue", "--noheader"))


@pytest.mark.parametrize("memory", ["--mem=700M", "--mem-per-cpu=700M"])
def test_the_limits_are_the_jobs(node, memory):
    code = "from distimvh.resources import *; print(allowed_cores(), allowed_memory() >> 20)"
    assert node.run("srun", "--cpus-per-task=1", memory, "python", "-c", code) == "1 700\n"


@pytest.mark.parametrize("kind", ["SLURM", "local"])
def test_life_on_an_adaptive_cluster_with_no_workers(node, kind, tmp_path):
    job = f"life on an adaptive {kind} cluster"
    assert node.run("python", DRIVERS, job, cwd=tmp_path).endswith(f"{job}: done\n")


@pytest.mark.parametrize(
    ("n_tasks", "n_cores", "memory"), [(2, 1, "--mem-per-cpu=1G"), (1, 2, "--mem-per-cpu=1G"), (2, 1, "--mem=2G")]
)
def test_the_batch_script_gives_each_worker_its_cores_and_builds(
    node, tmp_path, base, path, hasher, X, n_tasks, n_cores, memory
):
    hasher.save(tmp_path / "m.npz")
    (tmp_path / "record.py").write_text(RECORD_THE_WORKER)
    variables = {"DEPLOY": str(CHECKOUT / "deploy"), "INTERFACE": "lo"}
    variables["DASK_DISTRIBUTED__WORKER__PRELOAD"] = repr([str(tmp_path / "record.py")])
    options = "--wait", f"--ntasks={n_tasks}", f"--cpus-per-task={n_cores}", memory
    node.run("sbatch", *options, CHECKOUT / "deploy/build.sbatch", base, path, "m.npz", cwd=tmp_path, **variables)
    np.testing.assert_array_equal(Index.open(path).get(rows=range(len(X))).codes, hasher.encode(X))
    assert {file.read_text() for file in tmp_path.glob("worker-*")} == {f"{n_cores} {n_cores} {n_cores}\n"}
    assert not list(tmp_path.glob(".dask*"))
