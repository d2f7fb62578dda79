"""Tasks on a Dask cluster."""

import asyncio
import concurrent.futures
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from distimvh.errors import ClusterError
from distimvh.locations import Location
from distimvh.runners import worker
from distimvh.runners.base import Runner, T
from distimvh.runners.task_set import TaskSet
from distimvh.runners.threads import ThreadRunner
from distimvh.runners.watch import WatchedCluster
from distimvh.sources.base import Source


class DaskRunner(Runner):
    """Runs tasks on a Dask cluster, and gives up when no task has finished for `deadline` seconds."""

    shares_memory = False

    def __init__(self, client: Any, deadline: float) -> None:
        self._cluster = WatchedCluster(client, deadline)
        self.deadline = self._cluster.deadline
        self._checked: set[tuple[Location, ...]] = set()

    @property
    def slots(self) -> int:
        return len(self._cluster.seats())

    @property
    def n_caches(self) -> int:
        return self.slots

    @property
    def cache_bytes(self) -> int:
        self._cluster.seats()
        return self._cluster.memory_per_seat // 4 or super().cache_bytes

    def in_process(self) -> Runner:
        return ThreadRunner()

    def portion(self, source: Source, start: int, stop: int) -> Any:
        return source.part(start, stop)

    def check_reach(self, files: Sequence[Location] = (), source: Source | None = None) -> None:
        files = [*files, *(source.some_files() if source is not None else ())]
        if tuple(files) in self._checked:
            return
        sized, versions = [(file, file.stat().size) for file in files], worker.versions()

        async def off_loop() -> str | None:  # Sent by value, so that it can report a missing package.
            def check() -> str | None:
                function, args = pickle.loads(payload)
                return function(*args)

            try:
                return await asyncio.to_thread(check)
            except Exception as error:
                return f"cannot run this version of distimvh ({error}); install it there"

        payload = pickle.dumps((worker.find_problem, (versions, self.deadline, sized)))

        def ask(address: str) -> Any:
            return self._cluster.start(
                lambda: self._cluster.client.run(off_loop, workers=[address], on_error="ignore", asynchronous=True)
            )

        replies = [ask(address) for address in dict.fromkeys(self._cluster.seats())]
        answered, silent = concurrent.futures.wait(replies, self._cluster.max_silence)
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
        sticky: bool | Sequence[int] = False,
    ) -> list[T]:
        job = TaskSet(self._cluster, function, tasks, sticky=sticky)
        try:
            return job.finish(done or (lambda number, result: None))
        finally:
            job.abandon()
