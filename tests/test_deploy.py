"""The scripts under deploy/ run for real. The container files are parsed, and their commands checked."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from distributed.cli import dask_scheduler, dask_worker

from distimvh import Index
from distimvh.cli import cli

DEPLOY = Path(__file__).parents[1] / "deploy"


def script(*command, cwd, **variables):
    env = os.environ | {"PATH": f"{cwd}:{Path(sys.executable).parent}:{os.environ['PATH']}"} | variables
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_nightly_script_is_safe_to_rerun(tmp_path, base, path, hasher, Q):
    index = Index.build(base, path, hasher, items=np.arange(1500))
    (night := tmp_path / "first night").mkdir()
    np.save(night / "vectors.npy", Q[:3])
    (night / "items.csv").write_text("id\n5\nnew\ngone\n")
    (night / "delete.txt").write_text("gone\n7\n")
    versions = []
    for _ in range(2):
        assert "is whole" in script(DEPLOY / "nightly.sh", path, night, "--threads", 1, cwd=tmp_path, KEEP="0s")
        versions.append(index.refresh().version)
    assert versions == [5, 5] and len(index) == 1500 and index.get(ids=["5", "new"]).rows.tolist() == [1500, 1501]


@pytest.mark.skipif(not shutil.which("openssl") or sys.platform != "linux", reason="needs openssl and Linux")
def test_the_slurm_script_builds_over_tls(tmp_path, base, path, hasher, X):
    (tmp_path / "srun").write_text('#!/bin/sh\nshift 2\nexec "$@"\n')  # One task here, less --cpus-per-task N.
    (tmp_path / "srun").chmod(0o755)
    hasher.save(tmp_path / "m.npz")
    slurm = {"SLURM_CPUS_PER_TASK": "1", "SLURM_CPUS_ON_NODE": "2", "SLURM_MEM_PER_NODE": "2048"}  # As under --mem.
    slurm |= {"INTERFACE": "lo", "DEPLOY": str(DEPLOY)}
    script("bash", DEPLOY / "build.sbatch", base, path, "m.npz", cwd=tmp_path, **slurm)
    np.testing.assert_array_equal(Index.open(path).get(rows=range(1500)).codes, hasher.encode(X))
    assert not list(tmp_path.glob(".dask*"))


def test_container_commands_parse_and_ports_are_on_loopback():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values()
    assert [port for service in services for port in service.get("ports", [])] == ["127.0.0.1:8786:8786"]
    objects = [part for file in DEPLOY.glob("kubernetes/*") for part in yaml.safe_load_all(file.read_text())]
    pods = [part["spec"]["template"]["spec"] for part in objects if part["kind"] in ("Deployment", "Job")]
    commands = [container["command"] for container in (*services, *(pod["containers"][0] for pod in pods))]
    assert len(commands) == 5
    for _, name, *arguments in commands:
        ({"scheduler": dask_scheduler.main, "worker": dask_worker.main} | cli.commands)[name].make_context(
            name, arguments
        )
