"""Calling a Dask scheduler with a deadline, and knowing which workers still answer.

Dask waits for ever when it has no workers, and for five minutes on a frozen worker. So nothing here blocks on Dask:
every call runs on the client's event loop, and this thread watches the clock and the workers' heartbeats.

A worker that Dask has paused for memory keeps its seats, so that the other workers' caches stay of use. Dask gives it
no new task, and we have it hand back those that it holds.
"""

import asyncio
import concurrent.futures
import os
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from distributed import Client

from distimvh.errors import ClusterError, InputError
from distimvh.locations.retries import checked_deadline
from distimvh.progress import log
from distimvh.runners import worker
from distimvh.runners.base import T

POLL_SECONDS = 0.5
_LOOK_SECONDS = 2.0  # Between looks at the list of workers, while all of those are well.
LOST = "the connection to the Dask scheduler is closed; start it and run the command again"
_SILENT_SECONDS = 3.0, 20.0  # A worker is passed over after a quarter of the deadline, within these bounds.
_HOLD_SECONDS = 30.0  # For how long an unused adaptive cluster keeps the worker that we asked for.
_LEAVING = "closing", "closing_gracefully"
_MORE_MEMORY = "give each worker more memory (--memory-limit) or fewer threads, or use smaller shards"


class WatchedCluster:
    """A Dask client whose calls give up after `deadline` seconds, and a record of which workers answer."""

    def __init__(self, client: Any, deadline: float) -> None:
        if not isinstance(client, Client) or client.asynchronous:
            raise InputError(f"client= takes a blocking distributed.Client, not {type(client).__name__}")
        self.client: Any = client
        self.deadline: float = checked_deadline(deadline)
        self.max_silence: float = min(max(self.deadline / 4, _SILENT_SECONDS[0]), _SILENT_SECONDS[1])
        self.silent: set[str] = set()  # Workers that do not answer, though the scheduler may still choose them.
        self.paused: set[str] = set()  # Workers that answer, but start no task until they use less memory.
        self.memory_per_seat = 0  # The least that a worker has for each of its threads; 0 if none has a limit.
        self._seats: list[str] = []
        self._reports: dict[str, concurrent.futures.Future[dict[str, Any]]] = {}  # Of each worker's versions.
        self._demand: concurrent.futures.Future[None] | None = None
        self._reliefs: dict[str, concurrent.futures.Future[Any]] = {}  # The last call to each worker that has paused.
        self._looked: float = 0.0

    def start(self, call: Callable[[], Coroutine[Any, Any, T]]) -> "concurrent.futures.Future[T]":
        """Begin a coroutine on the client's event loop, without waiting for it."""

        async def on_loop() -> T:
            return await call()

        if self.client.status != "running":
            raise ClusterError(LOST)
        return asyncio.run_coroutine_threadsafe(on_loop(), self.client.loop.asyncio_loop)

    def seats(self) -> list[str]:
        """Return an address for each thread of the workers that answer. With no such worker, ask for one and wait."""
        give_up = time.monotonic() + self.deadline
        interval = POLL_SECONDS if self.silent or self.paused else min(_LOOK_SECONDS, self.deadline / 4)
        if time.monotonic() - self._looked > interval or not self._seats:
            self._look()
        while not self._seats:
            if time.monotonic() > give_up:
                raise ClusterError(
                    f"the cluster has had no workers for {self.deadline:g} s; "
                    "start some, or raise --deadline (deadline=)"
                )
            if self._demand is None or self._demand.done():
                self._demand = self.start(self._demand_a_worker)
            time.sleep(POLL_SECONDS / 2)
            self._look()
        return self._seats

    def without_a_worker(self, keys: list[str]) -> list[str]:
        """Return the `keys` of the tasks for which the scheduler has found no worker."""
        states = self._ask(lambda: self.client.scheduler.get_task_status(keys=keys))
        return [key for key in keys if states[key] == "no-worker"]

    def remedy_for_stall(self) -> str:
        """Say what the user can do when no task finishes."""
        self._look()
        if self.paused and self.paused >= set(self._seats):
            return f"Dask has paused every worker for lack of memory; {_MORE_MEMORY}"
        return "check the workers and their storage, or raise --deadline (deadline=)"

    async def _demand_a_worker(self) -> None:
        """Submit an empty task, and hold its result until the cluster is no longer being used.

        An adaptive cluster starts a worker only for a task, and keeps a worker that holds a result. So the pauses
        between a job's steps do not send the worker back to a batch queue.
        """
        task = self.client.submit(os.getpid, key=f"distimvh-needs-a-worker-{os.urandom(16).hex()}")
        while time.monotonic() - self._looked < _HOLD_SECONDS:
            await asyncio.sleep(POLL_SECONDS)
        task.release()

    def _look(self) -> None:
        """Update `_seats`, `silent` and `paused` from the scheduler's list. A worker that is leaving is in none."""
        if not self._looked:
            _check_python("the scheduler", self._ask(lambda: self.client.scheduler.versions()))
        workers = self._ask(lambda: self.client.scheduler.identity(n_workers=-1))["workers"]
        # The scheduler's clock may differ from ours, so silence is measured against the latest heartbeat.
        now = max((state["last_seen"] for state in workers.values()), default=0)
        heard = {address for address, state in workers.items() if now - state["last_seen"] < self.max_silence}
        leaving = {address for address in heard if workers[address]["status"] in _LEAVING}
        answering = self._with_our_python(heard - leaving)
        self._seats = [address for address in sorted(answering) for _ in range(workers[address]["nthreads"])]
        shares = [(workers[address]["memory_limit"] or 0) // workers[address]["nthreads"] for address in answering]
        self.memory_per_seat = min(filter(None, shares), default=0)
        self.silent, self._looked = set(workers) - answering - leaving, time.monotonic()
        self.paused = {address for address in answering if workers[address]["status"] == "paused"}
        for address in self.paused:
            self._relieve(address)

    def _relieve(self, address: str) -> None:
        """Have a paused worker give up its tasks and its cache, unless it has yet to answer the last such call."""
        if address not in self._reliefs:
            log.warning("Dask has paused worker %s for lack of memory; if this lasts, %s", address, _MORE_MEMORY)
        elif not self._reliefs[address].done():
            return
        self._reliefs[address] = self.start(
            lambda: self.client.run(worker.relieve, workers=[address], on_error="ignore", asynchronous=True)
        )

    def _ask(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """The scheduler's answer to a call."""
        try:
            return self.start(call).result(self.deadline)
        except TimeoutError:
            raise ClusterError(f"the Dask scheduler gave no answer in {self.deadline:g} s; check it") from None
        except (OSError, AttributeError, concurrent.futures.CancelledError) as error:
            raise ClusterError(LOST) from error

    def _with_our_python(self, addresses: set[str]) -> set[str]:
        """Return the `addresses` whose workers have reported the driver's Python. Any other Python is an error."""
        newcomers = addresses - self._reports.keys()
        for address in newcomers:
            self._reports[address] = self.start(partial(self._report_of, address))
        concurrent.futures.wait([self._reports[address] for address in newcomers], self.max_silence)
        checked = set()
        for address in sorted(addresses):
            if not (reply := self._reports[address]).done():
                continue
            if reply.cancelled() or reply.exception():
                del self._reports[address]  # The worker is asked again at the next look.
                continue
            _check_python(f"worker {address}", reply.result())
            checked.add(address)
        return checked

    async def _report_of(self, address: str) -> dict[str, Any]:
        """A worker's versions, by a message of Dask's own that carries no code."""
        reports = await self.client.scheduler.broadcast(msg={"op": "versions"}, workers=[address])
        return reports[address]


def _check_python(who: str, report: dict[str, Any]) -> None:
    """Refuse a process whose Python differs from the driver's, since our bytecode would crash that process."""
    found = ".".join(report["host"]["python"].split(".")[:2])
    if problem := worker.mismatch({"Python": found}, {"Python": worker.PYTHON}):
        raise ClusterError(f"{who} {problem}")
