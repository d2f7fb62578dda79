"""The cores and the memory that this process may use: the least that the host, its container and its SLURM job allow.

Dask has such functions, but they are slow to import. They also miss the memory limit of a nested control group, which
is where SLURM and systemd put a job.
"""

import math
import os
import resource
import sys
from pathlib import Path

import psutil

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CONTROL_GROUPS = Path("/sys/fs/cgroup")


def allowed_cores() -> int:
    """How many cores this process may keep busy. A quota of part of a core counts as a whole one."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits.append(_slurm("CPUS_ON_NODE"))
    for group in _groups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limit for limit in limits if limit > 0)


def allowed_memory(n_processes: int = 1) -> int:
    """How many bytes this process may use in all, or each of `n_processes` that share its limits."""
    limits = [psutil.virtual_memory().total]
    limits.append(resource.getrlimit(resource.RLIMIT_RSS)[1])  # All that a bare `srun` says; -1 is no limit.
    limits.append(_slurm("MEM_PER_NODE") << 20)
    limits.append(_slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE") << 20)
    for group in _groups("memory"):
        limits += _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
    shared = min(limit for limit in limits if limit > 0)
    return min(shared // n_processes, _address_space())


def free_memory() -> int:
    """How many more bytes this process may use. Pages of mapped files count as free, since the system can drop them."""
    own = psutil.Process().memory_info()
    held = own.rss - getattr(own, "shared", 0)  # Only Linux reports it.
    unmapped = _address_space() - own.vms  # `ulimit -v` counts every mapping, whether or not it is in memory.
    return max(0, min(psutil.virtual_memory().available, allowed_memory() - held, unmapped))


def _address_space() -> int:
    """Return how many bytes `ulimit -v` lets a process map. Each process has that limit to itself."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit


def _slurm(name: str) -> int:
    """Return the number in the environment variable SLURM_`name`, or 0 if SLURM sets no such limit."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _groups(controller: str) -> list[Path]:
    """Return the folders of this process's control groups (v1 or v2) and their ancestors, whose limits bind too."""
    folders = []
    for line in _text(_MEMBERSHIPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = _CONTROL_GROUPS / controller if controllers else _CONTROL_GROUPS
            group = Path(name.lstrip("/"))
            folders += [mount / each for each in (group, *group.parents)]
    return folders


def _numbers(group: Path, *names: str) -> list[int]:
    """The numbers in a group's files, less "max" and -1, which mean no limit."""
    return [int(word) for name in names for word in _text(group / name).split() if word.isdecimal()]


def _text(file: Path) -> str:
    """Return a file's text, or "" if this system lacks or hides the file."""
    try:
        return file.read_text()
    except OSError:
        return ""
