"""Taking a few rows from an object store by a request each, where their whole blocks would be mostly waste."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from distimvh.locations import Location

T = TypeVar("T")
R = TypeVar("R")
_MOST_FETCHED = 256  # Of one block. More requests than this take longer than the block does.
_LEAST_WASTE = 8
_REQUESTS_AT_ONCE = 32


def is_worth_fetching(n_wanted: int, n_rows: int) -> bool:
    """Whether to ask for `n_wanted` rows one by one, and not for the range of `n_rows` that holds them."""
    return n_wanted <= _MOST_FETCHED and _LEAST_WASTE * n_wanted <= n_rows


def overlapped(request: Callable[[T], R], arguments: Sequence[T]) -> list[R]:
    """The results, in order, of calls that mostly wait. Each call keeps the caller's deadline."""
    if len(arguments) < 2:
        return [request(argument) for argument in arguments]
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
    try:
        futures = [pool.submit(copy_context().run, request, argument) for argument in arguments]
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)


def for_each(request: Callable[[Location], R], locations: Sequence[Location]) -> list[R]:
    """The results for each location, in order: overlapped on an object store, and in turn on a disk."""
    if all(location.is_local for location in locations):
        return [request(location) for location in locations]
    return overlapped(request, locations)
