"""The tasks of one call to a Dask runner, from submission to the last result."""

import concurrent.futures
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from distributed import KilledWorker
from distributed.protocol import pickle

from distimvh.errors import ClusterError, DistimvhError
from distimvh.progress import log
from distimvh.runners import worker
from distimvh.runners.backlog import Backlog, task_key
from distimvh.runners.base import is_delayed
from distimvh.runners.watch import LOST, POLL_SECONDS, WatchedCluster

_BRIEF_SECONDS = 1.0  # Tasks that all finish within this time ask for no more workers.


@dataclass(frozen=True)
class _Packed:
    """A task's pickled arguments. The scheduler would otherwise unpickle them, search them and pickle them again."""

    pickled: bytes
    delayed: tuple[int, ...]

    def arguments(self, computed: Sequence[Any]) -> list[Any]:
        filled = dict(zip(self.delayed, computed, strict=True))
        return [filled.get(position, value) for position, value in enumerate(pickle.loads(self.pickled))]


@dataclass(frozen=True)
class _Attempt:
    """One submission of a task. A task is submitted again if its worker falls silent."""

    number: int
    future: Any
    workers: frozenset[str] | None  # The only workers that may take the task. None allows any.
    preferred: str | None  # The worker whose cache the task would like to use.

    def may_be_stuck(self, answering: set[str], silent: set[str]) -> bool:
        """Whether a silent worker may hold this attempt, or no worker that may take the attempt still answers."""
        if self.workers is None:
            return bool(silent)
        return bool(self.workers & silent) or not self.workers & answering


@contextmanager
def _submitting(client: Any) -> Iterator[None]:
    """Turn the loss of the scheduler, while tasks are sent to it, into a `ClusterError`."""
    with warnings.catch_warnings():  # Rows that have no file can only travel with their task.
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            yield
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
        self.backlog: Backlog | None = None
        self.began = time.monotonic()

    def submit(self, number: int, seats: list[str], *, again: bool = False) -> None:
        """Send one task to the scheduler. With `again`, only the workers in `seats` may take the task."""
        client, task = self.cluster.client, self.tasks[number]
        delayed = tuple(position for position, value in enumerate(task) if is_delayed(value))
        values = list(task)
        for position in delayed:
            values[position] = None  # Dask computes it, and the worker puts it back.
        packed = _Packed(pickle.dumps(values), delayed)
        placement: dict[str, Any] = {}
        preferred = None
        if again:
            placement = {"workers": sorted(set(seats))}
        elif self.sticky:
            preferred = seats[self.sticky[number] % len(seats)]
            placement = {"workers": [preferred], "allow_other_workers": True}
        with _submitting(client):
            future = client.submit(
                worker.execute,
                worker.versions(),
                self.cluster.deadline,
                self.function,
                packed,
                *(client.compute(task[position]) for position in delayed),
                key=task_key(self.function.__name__),
                **placement,
            )
        reply = self.cluster.start(future.result)
        self.attempts[reply] = _Attempt(number, future, frozenset(seats) if again else None, preferred)

    def collect(self, reply: "concurrent.futures.Future[Any]") -> int | None:
        """Record a reply. Return the task's number if the task succeeded, and else None."""
        number = self.attempts.pop(reply).number
        if stream := self.cluster.client.scheduler_comm:
            stream.recent_message_log.clear()  # Dask keeps 1,000 messages for debugging, with the tasks' arguments.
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
        answering, silent = set(seats) - self.cluster.paused or set(seats), self.cluster.silent
        safe = {attempt.number for attempt in self.attempts.values() if not attempt.may_be_stuck(answering, silent)}
        if stuck := {attempt.number for attempt in self.attempts.values()} - safe:
            log.warning("a worker has stopped answering; running %d tasks on the others", len(stuck))
        for number in sorted(stuck):
            self.submit(number, seats, again=True)

    def move_stranded(self, seats: list[str]) -> None:
        """Submit again every task that the scheduler is holding for a worker that is paused or gone.

        Dask passes over such a worker, but a task that once found no worker at all then waits for its preferred one.
        """
        running = set(seats) - self.cluster.paused
        suspects = {
            attempt.future.key: reply
            for reply, attempt in self.attempts.items()
            if attempt.preferred and attempt.preferred not in running
        }
        if not running or not suspects:
            return
        for key in self.cluster.without_a_worker(list(suspects)):
            suspects[key].cancel()
            attempt = self.attempts.pop(suspects[key])
            attempt.future.release()
            self.submit(attempt.number, seats, again=True)

    def show_backlog(self) -> None:
        """Let the scheduler know how many tasks are still held back, so that an adaptive cluster grows."""
        if self.backlog:
            self.backlog.shrink_to(len(self.waiting))
        elif self.waiting and time.monotonic() - self.began > _BRIEF_SECONDS:
            with _submitting(self.cluster.client):
                self.backlog = Backlog(self.cluster.client, self.function.__name__, len(self.waiting))

    def finish(self, done: Callable[[int, Any], None]) -> list[Any]:
        """Run every task and return the results in order, or raise the earliest failure."""
        cluster, progressed = self.cluster, time.monotonic()
        while self.waiting or self.attempts:
            seats = cluster.seats()
            self.move_from_silent(seats)
            while self.waiting and len(self.attempts) < 3 * len(seats):
                self.submit(self.waiting.popleft(), seats, again=bool(cluster.silent))
            self.show_backlog()
            ready, _ = concurrent.futures.wait(self.attempts, POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
            if not ready:
                self.move_stranded(seats)
            for reply in ready:
                progressed = time.monotonic()
                if reply in self.attempts and (number := self.collect(reply)) is not None:
                    done(number, self.results[number])
            if time.monotonic() - progressed > cluster.deadline:
                if self.failures:
                    break
                raise ClusterError(f"no task has finished in {cluster.deadline:g} s; {cluster.remedy_for_stall()}")
        if self.failures:
            raise self.failures[min(self.failures)]
        return [self.results[number] for number in range(len(self.tasks))]

    def abandon(self) -> None:
        """Let go of the tasks that have not finished."""
        if self.backlog:
            self.backlog.shrink_to(0)
        for reply, attempt in self.attempts.items():
            reply.cancel()
            attempt.future.release()
