"""The tasks of one call to a Dask runner, from submission to the last result."""

import concurrent.futures
import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import KilledWorker

from distimvh.errors import ClusterError, DistimvhError
from distimvh.progress import log
from distimvh.runners import worker
from distimvh.runners.base import is_delayed
from distimvh.runners.watch import LOST, POLL_SECONDS, WatchedCluster


@dataclass(frozen=True)
class _Packed:
    """A task's arguments. Dask would search bare tuples and lists for keys and nested tasks."""

    values: tuple[Any, ...]
    delayed: tuple[int, ...]

    def arguments(self, computed: Sequence[Any]) -> list[Any]:
        filled = dict(zip(self.delayed, computed, strict=True))
        return [filled.get(position, value) for position, value in enumerate(self.values)]


@dataclass(frozen=True)
class _Attempt:
    """One submission of a task. A task is submitted again if its worker falls silent."""

    number: int
    future: Any
    workers: frozenset[str] | None  # The only workers that may take the task. None allows any.

    def may_be_stuck(self, answering: set[str], silent: set[str]) -> bool:
        """Whether a silent worker may hold this attempt, or no worker that may take the attempt still answers."""
        if self.workers is None:
            return bool(silent)
        return bool(self.workers & silent) or not self.workers & answering


def _submit(client: Any, *args: Any, **options: Any) -> Any:
    """`client.submit`, with a lost scheduler as a `ClusterError`."""
    with warnings.catch_warnings():  # Rows that have no file can only travel with their task.
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            return client.submit(*args, **options)
        except Exception as error:
            if client.status == "running":
                raise
            raise ClusterError(LOST) from error


class TaskSet:
    """Tasks in progress. Few are submitted at a time, which keeps the scheduler's load and a failure's cost flat."""

    def __init__(
        self,
        cluster: WatchedCluster,
        function: Callable[..., Any],
        tasks: Sequence[Any],
        *,
        sticky: bool | Sequence[int],
    ) -> None:
        self.cluster, self.function, self.tasks = cluster, function, tasks
        self.sticky = range(len(tasks)) if sticky is True else sticky
        self.waiting = deque(range(len(tasks)))
        self.attempts: dict[concurrent.futures.Future[Any], _Attempt] = {}
        self.results: dict[int, Any] = {}
        self.failures: dict[int, BaseException] = {}

    def submit(self, number: int, seats: list[str], *, again: bool = False) -> None:
        """Send one task to the scheduler. With `again`, only the workers in `seats` may take the task."""
        client, task = self.cluster.client, self.tasks[number]
        delayed = tuple(position for position, value in enumerate(task) if is_delayed(value))
        values = list(task)
        for position in delayed:
            values[position] = None  # Dask computes it, and the worker puts it back.
        packed = _Packed(tuple(values), delayed)
        placement: dict[str, Any] = {}
        if again:
            placement = {"workers": sorted(set(seats))}
        elif self.sticky:
            placement = {"workers": [seats[self.sticky[number] % len(seats)]], "allow_other_workers": True}
        future = _submit(
            client,
            worker.execute,
            worker.versions(),
            self.cluster.deadline,
            self.function,
            packed,
            *(client.compute(task[position]) for position in delayed),
            key=f"{self.function.__name__}-{os.urandom(16).hex()}",
            **placement,
        )
        reply = self.cluster.start(future.result)
        self.attempts[reply] = _Attempt(number, future, frozenset(seats) if again else None)

    def collect(self, reply: "concurrent.futures.Future[Any]") -> int | None:
        """Record a reply. Return the task's number if the task succeeded, and else None."""
        number = self.attempts.pop(reply).number
        try:
            result = reply.result()
        except KilledWorker as error:
            result = ClusterError(
                f"a task was running on {error.allowed_failures + 1} workers as they died, last on "
                f"{error.last_worker.address}; give them more memory, or use smaller shards"
            )
        except (concurrent.futures.CancelledError, OSError):
            raise ClusterError(LOST) from None
        except (ImportError, RuntimeError) as error:
            if not isinstance(error, ImportError) and "deserializ" not in str(error):
                raise
            result = ClusterError(
                "the scheduler or a worker cannot load the task; install this version of distimvh on all"
            )
        for other in [other for other, attempt in self.attempts.items() if attempt.number == number]:
            other.cancel()
            del self.attempts[other]
        if isinstance(result, DistimvhError):
            self.failures[number] = result
            self.waiting.clear()
            return None
        self.results[number] = result
        return number

    def move_from_silent(self, seats: list[str]) -> None:
        """Submit again, to workers that answer, every task that a silent worker may be holding."""
        answering, silent = set(seats), self.cluster.silent
        safe = {attempt.number for attempt in self.attempts.values() if not attempt.may_be_stuck(answering, silent)}
        if stuck := {attempt.number for attempt in self.attempts.values()} - safe:
            log.warning("a worker has stopped answering; running %d tasks on the others", len(stuck))
        for number in sorted(stuck):
            self.submit(number, seats, again=True)

    def finish(self, done: Callable[[int, Any], None]) -> list[Any]:
        """Run every task and return the results in order, or raise the earliest failure."""
        cluster, progressed = self.cluster, time.monotonic()
        while self.waiting or self.attempts:
            seats = cluster.seats()
            self.move_from_silent(seats)
            while self.waiting and len(self.attempts) < 3 * len(seats):
                self.submit(self.waiting.popleft(), seats, again=bool(cluster.silent))
            ready, _ = concurrent.futures.wait(self.attempts, POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
            for reply in ready:
                progressed = time.monotonic()
                if reply in self.attempts and (number := self.collect(reply)) is not None:
                    done(number, self.results[number])
            if time.monotonic() - progressed > cluster.deadline:
                if self.failures:
                    break
                raise ClusterError(
                    f"no task has finished in {cluster.deadline:g} s; "
                    "check the workers and their storage, or raise --deadline (deadline=)"
                )
        if self.failures:
            raise self.failures[min(self.failures)]
        return [self.results[number] for number in range(len(self.tasks))]

    def abandon(self) -> None:
        """Let go of the tasks that have not finished."""
        for reply, attempt in self.attempts.items():
            reply.cancel()
            attempt.future.release()
