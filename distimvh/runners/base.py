"""The runner interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from distimvh.locations import Location
from distimvh.sources.base import Source

T = TypeVar("T")


class Runner(ABC):
    """Runs module-level functions. A task may run twice, so it must write the same bytes each time."""

    shares_memory = True  # Whether its tasks run in this process, and so cost nothing to send.
    deadline: float | None  # For how long tasks retry a passing fault of the storage. None is as long as the caller.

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

        `done` gets each finished task's number and result. With `sticky`, task i prefers the same worker in every call,
        to find its data cached; a list gives each task's i.
        An argument that is a Dask `Delayed` is computed first. If a task fails, those that
        have started are awaited before its error is raised.
        """

    @property
    def n_caches(self) -> int:
        """Among how many caches an index can be shared out: one for each worker's slot, or this process's own."""
        return 1

    def check_reach(self, files: Sequence[Location] = (), source: Source | None = None) -> None:  # noqa: B027
        """Fail, naming the worker, unless every worker sees these files, and the source's, as this process does."""

    def in_process(self) -> "Runner":
        """The runner for tasks that need what only this process holds: itself, or else this process's threads."""
        return self

    def portion(self, source: Source, start: int, stop: int) -> Any:
        """The argument by which a task gets a source of which it reads only these rows."""
        return source


def is_delayed(value: Any) -> bool:
    """Whether Dask has yet to compute this value."""
    return hasattr(type(value), "__dask_graph__")
