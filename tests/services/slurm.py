"""A SLURM cluster of one node, from Debian's packages.

It has a network of its own with nothing but loopback, since srun and Dask listen on every interface. It also has its
own process ids, so that every daemon and job ends with its first process.
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from debian import output_of, unpacked
from environments import seeing_the_checkout

from tests.faults.processes import wait_for

PACKAGES = ["slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "munge"]
CORES = 2
_NAMESPACES = "--net", "--uts", "--pid", "--mount"


@dataclass(frozen=True)
class Node:
    """The way in to the cluster's namespaces."""

    first_pid: int
    variables: dict[str, str]

    def command(self, *words, cwd):
        return ["nsenter", f"--target={self.first_pid}", *_NAMESPACES, f"--wdns={cwd}", *map(str, words)]

    def run(self, *words, cwd="/", **variables):
        """Run a command on the node, and return what it printed."""
        return output_of(*self.command(*words, cwd=cwd), env=self.variables | variables, timeout=900)


@contextmanager
def one_node(programs, state):
    """A node that is ready for jobs. SLURM is unpacked into `programs`, and keeps its files and logs in `state`."""
    unpacked(programs, PACKAGES)
    (plugins,) = programs.glob("usr/lib/*/slurm-wlm")
    settings = _settings(plugins, state)
    (state / "slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    folders = Path(sys.executable).parent, programs / "usr/bin", programs / "usr/sbin", os.environ["PATH"]
    variables = seeing_the_checkout() | {
        "PATH": os.pathsep.join(map(str, folders)),
        "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}",
        "SLURM_CONF": str(state / "slurm.conf"),
    }
    with _namespaces() as first_pid:
        node = Node(first_pid, variables)
        node.run("hostname", "localhost")
        node.run("ip", "link", "set", "lo", "up")
        node.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # With only 127.0.0.1, glibc resolves no name.
        _start_daemons(node, programs, state)
        yield node


@contextmanager
def _namespaces():
    """The id of their first process, which adopts the daemons and ends when its standard input is closed."""
    command = ["unshare", *_NAMESPACES, "--fork", "--mount-proc", "bash", "-c", "echo ready; read -r"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"ready\n"
        yield psutil.Process(parent.pid).children()[0].pid


def _settings(plugins, state):
    return {
        "ClusterName": "distimvh",
        "SlurmctldHost": "localhost",
        "PluginDir": plugins,
        "AuthInfo": f"socket={state}/munge.socket",
        "StateSaveLocation": state,
        "SlurmdSpoolDir": state,
        "SlurmctldPidFile": state / "slurmctld.pid",
        "SlurmdPidFile": state / "slurmd.pid",
        "SlurmctldLogFile": state / "slurmctld.log",
        "SlurmdLogFile": state / "slurmd.log",
        "ProctrackType": "proctrack/pgid",  # The host's control groups are left alone.
        "TaskPlugin": "task/affinity",
        "TaskPluginParam": "Threads",  # Bind each task to just the cores that it asks for.
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_Memory",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "SlurmdParameters": "config_overrides",
        "NodeName": f"localhost CPUs={CORES} RealMemory=6144",
        "PartitionName": "only Nodes=localhost Default=YES",
    }


def _start_daemons(node, programs, state):
    """Each one returns once it has moved to the background."""
    node.run("mungekey", "--keyfile", state / "munge.key")
    files = [f"--{kind}-file={state}/munge.{kind}" for kind in ("key", "log", "pid", "seed")]
    node.run("munged", "--force", f"--socket={state}/munge.socket", *files)
    node.run("slurmctld-wlm")
    node.run("slurmd-wlm", "-d", programs / "usr/sbin/slurmstepd-wlm")
    wait_for(lambda: node.run("sinfo", "--noheader", "--format=%T") == "idle\n")
