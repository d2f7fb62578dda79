"""Calling a Dask scheduler with a deadline, and knowing which workers still answer.

Dask waits for ever when it has no workers, and for five minutes on a frozen one. So nothing here blocks on it:
every call runs on the client's event loop, and this thread watches the clock and the workers' heartbeats.
"""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Coroutine
from typing import Any

from distributed import Client

from distimvh.errors import ClusterError, InputError
from distimvh.locations.retries import checked_deadline
from distimvh.runners.base import T

POLL_SECONDS = 0.5
LOST = "the connection to the Dask scheduler is closed; start it and run the command again"
_SILENT_SECONDS = 3.0, 20.0  # A worker is passed over after a quarter of the deadline, within these bounds.


class WatchedCluster:
    """A client whose calls give up after `deadline` seconds, and the workers that it has heard from."""

    def __init__(self, client: Any, deadline: float) -> None:
        if not isinstance(client, Client) or client.asynchronous:
            raise InputError(f"client= takes a blocking distributed.Client, not {type(client).__name__}")
        self.client: Any = client
        self.deadline: float = checked_deadline(deadline)
        self.patience: float = min(max(self.deadline / 4, _SILENT_SECONDS[0]), _SILENT_SECONDS[1])
        self._threads: dict[str, int] = {}
        self.known: list[str] = []  # Every worker that the scheduler may choose, silent or not.
        self._looked: float = 0.0

    def start(self, call: Callable[[], Coroutine[Any, Any, T]]) -> "concurrent.futures.Future[T]":
        """Begin a coroutine on the client's event loop, without waiting for it."""

        async def on_loop() -> T:
            return await call()

        if self.client.status != "running":
            raise ClusterError(LOST)
        return asyncio.run_coroutine_threadsafe(on_loop(), self.client.loop.asyncio_loop)

    def workers(self) -> dict[str, int]:
        """Each running worker that has been heard from lately, with its threads."""
        if time.monotonic() - self._looked > POLL_SECONDS or not self._threads:
            try:
                info = self.start(lambda: self.client.scheduler.identity(n_workers=-1)).result(self.deadline)
            except TimeoutError:
                raise ClusterError(f"the Dask scheduler gave no answer in {self.deadline:g} s; check it") from None
            except (OSError, AttributeError, concurrent.futures.CancelledError) as error:
                raise ClusterError(LOST) from error
            known = sorted(info["workers"].items())
            # The scheduler's clock may differ from ours, so silence is measured against the latest heartbeat.
            now = max((state["last_seen"] for _, state in known), default=0)
            self._threads = {
                address: state["nthreads"]
                for address, state in known
                if now - state["last_seen"] < self.patience and state["status"] != "closing"
            }
            self.known, self._looked = list(info["workers"]), time.monotonic()
        return self._threads

    def seats(self) -> list[str]:
        """One address per thread. Waits for a first worker."""
        give_up = time.monotonic() + self.deadline
        while not (workers := self.workers()):
            if time.monotonic() > give_up:
                raise ClusterError(
                    f"the cluster has had no workers for {self.deadline:g} s; "
                    "start some, or raise --deadline (deadline=)"
                )
            time.sleep(POLL_SECONDS / 2)
        return [address for address, threads in workers.items() for _ in range(threads)]
