"""The runner interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from distimvh.locations import Location

T = TypeVar("T")


class Runner(ABC):
    """Runs module-level functions. A task may run twice, so it must write the same bytes each time."""

    is_remote: bool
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
        sticky: bool = False,
    ) -> list[T]:
        """Call `function(*task)` for each task, and return the results in order.

        `done` gets each finished task's number and result. With `sticky`, task i prefers the same worker in every call,
        to find its data cached. An argument that is a Dask `Delayed` is computed first. If a task fails, those that
        have started are awaited before its error is raised.
        """

    def check_reach(self, files: Sequence[Location]) -> None:  # noqa: B027
        """Fail, naming the worker, unless all of them see these files as this process does."""


def is_delayed(value: Any) -> bool:
    """Whether Dask has yet to compute this value."""
    return hasattr(type(value), "__dask_graph__")
