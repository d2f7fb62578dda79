"""Tasks on a Dask cluster.

Dask waits for ever when it has no workers, and for five minutes on a frozen one. So nothing here blocks on it:
every call runs on the client's event loop, and this thread watches the clock and the workers' heartbeats.
"""

import asyncio
import concurrent.futures
import pickle
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from distributed import Client

from distimvh.errors import ClusterError, InputError
from distimvh.locations import Location
from distimvh.runners import worker
from distimvh.runners.base import Runner, T
from distimvh.runners.job import LOST, POLL_SECONDS, Job

_SILENT_SECONDS = 3.0, 20.0  # A worker is passed over after a quarter of the deadline, within these bounds.


class DaskRunner(Runner):
    is_remote = True

    def __init__(self, client: Any, deadline: float) -> None:
        if not isinstance(client, Client) or client.asynchronous:
            raise InputError(f"client= takes a blocking distributed.Client, not {type(client).__name__}")
        if not isinstance(deadline, int | float) or not deadline > 0:
            raise InputError(f"the deadline must be a positive number of seconds, not {deadline!r}")
        self.client: Any = client
        self.deadline: float = float(deadline)
        self.patience: float = min(max(self.deadline / 4, _SILENT_SECONDS[0]), _SILENT_SECONDS[1])
        self._threads: dict[str, int] = {}
        self.known: list[str] = []  # Every worker that the scheduler may choose, silent or not.
        self._looked: float = 0.0
        self._checked: set[tuple[Location, ...]] = set()

    def start(self, call: Callable[[], Coroutine[Any, Any, T]]) -> "concurrent.futures.Future[T]":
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

    @property
    def slots(self) -> int:
        return len(self.seats())

    def check_reach(self, files: Sequence[Location]) -> None:
        if tuple(files) in self._checked:
            return
        sized, versions = [(file, file.stat().size) for file in files], worker.versions()

        async def off_loop() -> str | None:  # Sent by value, so that it can report a missing package.
            def probe() -> str | None:
                function, args = pickle.loads(payload)
                return function(*args)

            try:
                return await asyncio.to_thread(probe)
            except Exception as error:
                return f"cannot run this version of distimvh ({error}); install it there"

        payload = pickle.dumps((worker.probe, (versions, sized)))

        def ask(address: str) -> Any:
            return self.start(
                lambda: self.client.run(off_loop, workers=[address], on_error="ignore", asynchronous=True)
            )

        replies = [ask(address) for address in dict.fromkeys(self.seats())]
        answered, silent = concurrent.futures.wait(replies, self.patience)
        for reply in silent:
            reply.cancel()
        for reply in answered:
            for address, problem in ({} if reply.exception() else reply.result()).items():
                if problem:
                    raise ClusterError(f"worker {address} {problem}")
        self._checked.add(tuple(files))

    def run(
        self,
        function: Callable[..., T],
        tasks: Sequence[tuple[Any, ...]],
        *,
        done: Callable[[int, T], None] | None = None,
        sticky: bool = False,
    ) -> list[T]:
        job = Job(self, function, tasks, sticky)
        try:
            return job.finish(done or (lambda number, result: None))
        finally:
            job.abandon()
