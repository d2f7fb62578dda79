"""The one place that tries a request again, whether to a disk or to an object store.

A caller sets the deadline once, with `retrying_for`, for every request inside that block. Threads do not inherit the
deadline, so a runner hands its `RetryBudget` to each task.
"""

import random
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec, TypeVar

from distimvh.errors import InputError, StorageTimeoutError, TransientStorageError, UnreachableStoreError
from distimvh.progress import log

P = ParamSpec("P")
T = TypeVar("T")
DEFAULT_DEADLINE = 600.0
FIRST_CONTACT_SECONDS = 10.0  # A store that has never answered is more likely a wrong address than an outage.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0
_QUIET_SECONDS = 1.0  # Shorter faults are routine.
_jitter = random.SystemRandom()  # Keeps workers from returning in step, and leaves the caller's seed alone.


@dataclass
class RetryBudget:
    """For how long a request may be retried, and whether anyone still waits for its answer."""

    seconds: float
    outer: "RetryBudget | None" = None
    has_ended: bool = False

    @property
    def is_abandoned(self) -> bool:
        return self.has_ended or (self.outer is not None and self.outer.is_abandoned)

    def call(self, function: Callable[..., T], *args: object) -> T:
        """Call `function` under this retry budget, on any thread."""
        token = _budget.set(self)
        try:
            return function(*args)
        finally:
            _budget.reset(token)


_budget: ContextVar[RetryBudget | None] = ContextVar("budget", default=None)


def checked_deadline(deadline: object) -> float:
    if not isinstance(deadline, int | float) or not deadline > 0:
        raise InputError(f"the deadline must be a positive number of seconds, not {deadline!r}")
    return float(deadline)


def _current() -> RetryBudget:
    return _budget.get() or RetryBudget(DEFAULT_DEADLINE)


class _Block:
    """Puts a budget in force. Every search enters two, and a generator would take several times as long."""

    def __init__(self, budget: RetryBudget) -> None:
        self._own = budget

    def __enter__(self) -> RetryBudget:
        self._token = _budget.set(self._own)
        return self._own

    def __exit__(self, *raised: object) -> None:
        self._own.has_ended = True
        _budget.reset(self._token)


def retrying_for(deadline: float | None = None) -> AbstractContextManager[RetryBudget]:
    """Retry each request in the block for up to `deadline` seconds. None keeps the enclosing block's deadline.

    Threads that the block leaves behind, as after Ctrl-C, stop retrying when the block ends.
    """
    if deadline is not None:
        return _Block(RetryBudget(checked_deadline(deadline)))
    outer = _budget.get()
    return _Block(RetryBudget(outer.seconds if outer else DEFAULT_DEADLINE, outer))


def retried(request: Callable[P, T]) -> Callable[P, T]:
    """Repeat a request that raises `TransientStorageError`, with growing pauses, until the deadline."""

    @wraps(request)
    def persist(*args: P.args, **options: P.kwargs) -> T:
        began, pause, has_warned = time.monotonic(), _FIRST_PAUSE, False
        while True:
            try:
                return request(*args, **options)
            except TransientStorageError as error:
                waited = time.monotonic() - began
                left = _time_left(error, waited)
                if waited > _QUIET_SECONDS and not has_warned:
                    log.warning("%s; trying again for up to %.0f s", error, left)
                    has_warned = True
            time.sleep(min(pause * _jitter.uniform(0.5, 1), left))
            pause = min(2 * pause, _LONGEST_PAUSE)

    return persist


def _time_left(error: TransientStorageError, waited: float) -> float:
    """Return the seconds left for retries. With none left, raise `StorageTimeoutError`, which nothing retries."""
    budget = _current()
    limit, remedy = budget.seconds, "run the command again when the storage is back, or raise --deadline (deadline=)"
    if isinstance(error, UnreachableStoreError):
        limit, remedy = min(limit, FIRST_CONTACT_SECONDS), "check the endpoint, the credentials and the network"
    if waited >= limit or budget.is_abandoned:
        raise StorageTimeoutError(f"{error} (tried for {waited:.1f} s); {remedy}") from error
    return limit - waited
