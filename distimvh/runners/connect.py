"""Getting a Dask client for the command line. The library never starts processes: a script may lack a main guard."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dask
from distributed import Client, LocalCluster

from distimvh.errors import ClusterError
from distimvh.resources import allowed_cores, allowed_memory


@contextmanager
def local_cluster(
    n_workers: int, memory_limit: str | None = None, threads_per_worker: int | None = None
) -> Iterator[Client]:
    """Yield the client of a new local cluster. Its workers listen on loopback, and share our cores and memory."""
    settings = {
        "distributed.worker.profile.enabled": False,
        "distributed.logging.distributed": "critical",
        "distributed.admin.system-monitor.gil.enabled": False,
        # These timers feed only Dask's dashboard and logs, and by default wake each process 50 times a second.
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.system-monitor.interval": "5s",
        "distributed.client.scheduler-info-interval": "30s",
        # Each worker and its nanny, which lives in our process, would read the worker's memory ten times a second.
        "distributed.worker.memory.monitor-interval": "500ms",
        # The scheduler would keep its last 1,000 messages to each worker for debugging, with the tasks' arguments.
        "distributed.admin.low-level-log-length": 0,
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=threads_per_worker or max(1, allowed_cores() // n_workers),
            memory_limit=memory_limit or allowed_memory(n_workers),
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            preload=["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],  # We handle Ctrl-C.
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


class _Client(Client):
    def __del__(self) -> None:
        """Dask's finaliser can run at exit after a failed connection, where it waits and then prints a traceback."""


@contextmanager
def connect(scheduler: str, timeout: float) -> Iterator[Client]:
    """Yield a client of `scheduler`, an address or a scheduler file. TLS comes from Dask's own configuration."""
    is_file = os.path.exists(scheduler) or ":" not in scheduler
    if is_file and not os.path.isfile(scheduler):
        raise ClusterError(f"{scheduler}: no such scheduler file; give its path, or an address such as tcp://host:8786")
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # Dask's tracebacks say less than our errors do.
    try:
        target = {"scheduler_file" if is_file else "address": scheduler}
        client = _Client(**target, timeout=timeout, set_as_default=False)
    except Exception as error:  # Dask raises many kinds for a bad address, file or certificate.
        cause = "no client certificate is configured" if "ssl_context" in str(error) else error.__cause__ or error
        raise ClusterError(
            f"cannot connect to the scheduler at {scheduler} ({cause}); check the address and the TLS settings"
        ) from error
    try:
        yield client
    finally:
        with suppress(TimeoutError, OSError):
            client.close(timeout=2)
