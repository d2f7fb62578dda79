"""Applying the user's deadline to the driver's own reads and writes. A runner applies it to the tasks."""

from collections.abc import Callable, Iterator
from functools import wraps
from types import GeneratorType
from typing import Any, ParamSpec, TypeVar

from distimvh.locations.retries import retrying_for

P = ParamSpec("P")
T = TypeVar("T")
_END: Any = object()


def obeys_deadline(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function retry storage faults for as long as its keyword argument `deadline` says."""

    @wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        deadline: Any = options.get("deadline")
        with retrying_for(deadline):
            return function(*args, **options)

    return call


def obeys_own_deadline(method: Callable[P, T]) -> Callable[P, T]:
    """Make a method, and any generator that it returns, retry storage faults for `self._deadline` seconds."""

    @wraps(method)
    def call(*args: P.args, **options: P.kwargs) -> Any:
        owner: Any = args[0]
        with retrying_for(owner._deadline):
            result = method(*args, **options)
        return _steps(result, owner._deadline) if isinstance(result, GeneratorType) else result

    return call


def _steps(iterator: Iterator[T], deadline: float | None) -> Iterator[T]:
    """Yield from `iterator`, applying `deadline` to each step but not to the caller's code between the steps."""
    while True:
        with retrying_for(deadline):
            item = next(iterator, _END)
        if item is _END:
            return
        yield item
