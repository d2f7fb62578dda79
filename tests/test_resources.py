"""Limits come from the container or the SLURM job, where they are below the host's."""

import os
import resource
import subprocess
import sys

import psutil
import pytest

from distimvh import InputError, resources
from distimvh.cache import Cache
from distimvh.runners import ThreadRunner
from distimvh.sources.base import check_fits

GIB = 1 << 30
ONE_CORE_AND_ONE_GIB = {
    "container, version 2": ("0::/", {"memory.max": GIB, "memory.high": "max", "cpu.max": "50000 100000"}),
    "job above the task, version 2": (
        "0::/job/step/task",
        {"job/step/task/memory.max": "max", "job/step/memory.max": 2 * GIB, "job/memory.high": GIB}
        | {"job/step/cpu.max": "max 100000", "job/cpu.max": "100000 100000"},
    ),
    "container that sees only its own group, version 1": (
        "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n1:name=systemd:/docker/a\n0::/",
        {"memory/memory.limit_in_bytes": GIB, "cpu/cpu.cfs_quota_us": 100000, "cpu/cpu.cfs_period_us": 100000},
    ),
}


@pytest.fixture
def confine(tmp_path, monkeypatch):
    """`confine(memberships, files)` puts this process in control groups on a host of 64 cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (resource.RLIM_INFINITY,) * 2)
    monkeypatch.setattr(resources, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(resources, "_CONTROL_GROUPS", tmp_path)
    for name in ("CPUS_ON_NODE", "MEM_PER_NODE", "MEM_PER_CPU"):
        monkeypatch.delenv(f"SLURM_{name}", raising=False)

    def write(memberships, files):
        for name, value in (files | {"memberships": memberships}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")

    return write


@pytest.mark.parametrize("layout", ONE_CORE_AND_ONE_GIB)
def test_control_groups_limit_threads_the_cache_and_allocations(confine, layout):
    confine(*ONE_CORE_AND_ONE_GIB[layout])
    assert ThreadRunner().slots == 1 and Cache().max_bytes == GIB // 4
    with pytest.raises(InputError, match=r"needs 1\.0 GiB of memory, but 0\.\d are free"):
        check_fits("the sample", GIB)


def test_without_limits_the_host_counts(confine):
    host = 64, psutil.virtual_memory().total
    assert (resources.allowed_cores(), resources.allowed_memory()) == host
    unlimited = {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": 1 << 62}
    confine("4:memory:/\n1:cpu:/", unlimited)
    assert (resources.allowed_cores(), resources.allowed_memory()) == host


@pytest.mark.parametrize("memory", [{"MEM_PER_NODE": "1024"}, {"MEM_PER_CPU": "256", "MEM_PER_NODE": "0"}])
def test_a_slurm_job_limits_without_control_groups(confine, monkeypatch, memory):
    for name, value in (memory | {"CPUS_ON_NODE": "4"}).items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert (resources.allowed_cores(), resources.allowed_memory()) == (4, GIB)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_what_is_free_under_ulimit_v_can_be_allocated():
    code = """
import mmap, resource, psutil
from distimvh.resources import allowed_memory, free_memory
reserved = mmap.mmap(-1, 200 << 20)  # Never touched, so only its addresses are in use.
limit = psutil.Process().memory_info().vms + (100 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))
assert allowed_memory() == allowed_memory(2) == limit
assert 90 << 20 < free_memory() <= 100 << 20
bytearray(int(0.9 * free_memory()))
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
