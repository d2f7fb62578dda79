"""Holding the driver's own reads and writes to the deadline that the user gave. A runner does so for its tasks."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from distimvh.locations.retries import retrying_for

P = ParamSpec("P")
T = TypeVar("T")
_END: Any = object()


def obeys_deadline(function: Callable[P, T]) -> Callable[P, T]:
    """For a public function with a keyword argument `deadline`."""

    @wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        deadline: Any = options.get("deadline")
        with retrying_for(deadline):
            return function(*args, **options)

    return call


def obeys_own_deadline(method: Callable[P, T]) -> Callable[P, T]:
    """For a public method of an object with a `_deadline`. If it returns an iterator, each step obeys it too."""

    @wraps(method)
    def call(*args: P.args, **options: P.kwargs) -> Any:
        owner: Any = args[0]
        with retrying_for(owner._deadline):
            result = method(*args, **options)
        return _steps(result, owner._deadline) if isinstance(result, Iterator) else result

    return call


def _steps(iterator: Iterator[T], deadline: float | None) -> Iterator[T]:
    """The caller's code runs between the steps, and keeps its own deadline."""
    while True:
        with retrying_for(deadline):
            item = next(iterator, _END)
        if item is _END:
            return
        yield item
