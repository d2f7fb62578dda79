"""Tasks on threads of this process. The kernels release the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from distimvh.limits import whole_number
from distimvh.locations.retries import RetryBudget, checked_deadline, retrying_for
from distimvh.resources import allowed_cores
from distimvh.runners.base import Runner, T, is_delayed


def _computed(argument: Any) -> Any:
    return argument.compute() if is_delayed(argument) else argument


def _call(function: Callable[..., T], task: tuple[Any, ...]) -> T:
    return function(*map(_computed, task))


class ThreadRunner(Runner):
    """Runs tasks on `n_threads` threads, by default one per allowed core."""

    def __init__(self, n_threads: int | None = None, deadline: float | None = None) -> None:
        self._n_threads = allowed_cores() if n_threads is None else whole_number("n_threads", n_threads, 1, 4096)
        self.chosen_threads = None if n_threads is None else self._n_threads
        self.deadline = None if deadline is None else checked_deadline(deadline)

    @property
    def slots(self) -> int:
        return self._n_threads

    def run(
        self,
        function: Callable[..., T],
        tasks: Sequence[tuple[Any, ...]],
        *,
        done: Callable[[int, T], None] | None = None,
        sticky: bool | Sequence[int] = False,
    ) -> list[T]:
        done = done or (lambda number, result: None)
        with retrying_for(self.deadline) as budget:
            if self.slots > 1 and len(tasks) > 1:
                return self._run_in_pool(function, tasks, done, budget)
            results = []
            for number, task in enumerate(tasks):
                results.append(_call(function, task))
                done(number, results[-1])
            return results

    def run_one(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments) if self.deadline is None else super().run_one(function, *arguments)

    def _run_in_pool(
        self,
        function: Callable[..., T],
        tasks: Sequence[tuple[Any, ...]],
        done: Callable[[int, T], None],
        budget: RetryBudget,
    ) -> list[T]:
        pool, interrupted = ThreadPoolExecutor(self.slots, "distimvh"), False
        try:
            futures = {pool.submit(budget.call, _call, function, task): number for number, task in enumerate(tasks)}
            for future in as_completed(futures):
                if future.exception():
                    break
                done(futures[future], future.result())
        except KeyboardInterrupt:
            interrupted = True
            raise
        finally:
            pool.shutdown(wait=not interrupted, cancel_futures=True)
        return [future.result() for future in futures]  # Tasks start in order, so this raises the earliest failure.
