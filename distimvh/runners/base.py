"""The runner interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from distimvh.cache import CACHE
from distimvh.locations import Location
from distimvh.sources.base import Source

T = TypeVar("T")


class Scan(NamedTuple):
    """One task of a search's round: `function(*arguments)`, on the slot numbered `seat`."""

    seat: int
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Runner(ABC):
    """Runs module-level functions as tasks. A task may run twice, so it must write the same bytes each time."""

    shares_memory = True  # Whether tasks run in this process, and so cost nothing to send.
    chosen_threads: int | None = None  # The user's own `n_threads`.
    deadline: float | None  # Seconds for which tasks retry a transient storage fault. None inherits the caller's.

    @property
    @abstractmethod
    def slots(self) -> int:
        """How many tasks can run at once."""

    @abstractmethod
    def run(
        self,
        function: Callable[..., T],
        tasks: Sequence[tuple[Any, ...]],
        *,
        done: Callable[[int, T], None] | None = None,
        sticky: bool | Sequence[int] = False,
    ) -> list[T]:
        """Call `function(*task)` for each task, and return the results in order.

        `done` gets each finished task's number and result. An argument that is a Dask `Delayed` is computed first. If a
        task fails, the tasks that have started are awaited before the error is raised.

        With `sticky=True`, task i prefers slot i in every call, so that it finds its data in that worker's cache.
        `sticky` may also list a slot for each task.
        """

    def scan(self, scans: Sequence[Scan]) -> list[Any]:
        """Run one round of a search, and return the results in order."""
        tasks = [(scan.function, *scan.arguments) for scan in scans]
        return self.run(_call, tasks, sticky=[scan.seat for scan in scans])

    def run_one(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run a single sticky task, none of whose arguments is delayed."""
        return self.run(function, [arguments], sticky=True)[0]

    @property
    def cache_bytes(self) -> int:
        """How much of an index each slot can count on holding. Threads share all of their cache."""
        return CACHE.max_bytes

    @property
    def cache_bytes_per_slot(self) -> int:
        """Each slot's equal share of all the caches."""
        return self.cache_bytes * self.n_caches // self.slots

    @property
    def n_caches(self) -> int:
        """How many caches can each hold a share of an index: one per slot on a cluster, and one on threads."""
        return 1

    def check_reach(self, files: Sequence[Location] = (), source: Source | None = None) -> None:  # noqa: B027
        """Fail, naming the worker, unless every worker sees `files` and the source's files as this process does."""

    def in_process(self) -> "Runner":
        """Return a runner whose tasks can use this process's memory: this runner, or else one on threads."""
        return self

    def portion(self, source: Source, start: int, stop: int) -> Any:
        """Return the task argument that stands for `source` in a task that reads only rows `start` to `stop`."""
        return source


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def is_delayed(value: Any) -> bool:
    """Whether Dask has yet to compute this value."""
    return hasattr(type(value), "__dask_graph__")


def when_computed(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`; or if an argument is a Dask `Delayed`, a `Delayed` of that call."""
    if not any(map(is_delayed, arguments)):
        return function(*arguments)
    import dask

    known = [None if is_delayed(value) else value for value in arguments]  # Dask would search them, and rebuild some.
    places = [place for place, value in enumerate(arguments) if is_delayed(value)]
    return dask.delayed(partial(_call_filled, function, known, places))(*(arguments[place] for place in places))


def _call_filled(function: Callable[..., T], known: list[Any], places: list[int], *computed: Any) -> T:
    filled = dict(zip(places, computed, strict=True))
    return function(*(filled.get(place, value) for place, value in enumerate(known)))
