"""Work in rounds. A search says which scans it needs next, and `run_rounds` alone sends scans to the workers.

A search is a generator. It yields a round of scans, is sent their results, and at last returns what it has found:

    def count(parts):
        counts = yield [Scan(seat, count_part, (part,)) for seat, part in enumerate(parts)]
        return sum(counts)

A seat is a slot of the runner. Scans of one seat go to one worker, which has their part of the index in its cache.
With no seats, a search scans in the process that it runs in, and yields nothing.
"""

from collections.abc import Generator, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from distimvh.runners import Runner
from distimvh.runners.base import Scan

T = TypeVar("T")


Rounds = Generator[list[Scan], list[Any], T]


def run_rounds(rounds: Rounds[T], runner: Runner | None = None) -> T:
    """Run each round's scans on `runner`, and return the search's result. A search with no seats needs no runner."""
    results: Any = None
    while True:
        try:
            scans = rounds.send(results)
        except StopIteration as finished:
            return finished.value
        assert runner is not None
        results = runner.scan(scans)


def no_rounds(result: T) -> Rounds[T]:
    """The rounds of a search whose result is known without a scan."""
    yield from ()
    return result


def share_out(parts: Sequence[Any], n_shares: int) -> list[Sequence[Any]]:
    """Split `parts`, in order, into at most `n_shares` shares of about equal `nbytes`."""
    if n_shares <= 1 or len(parts) <= 1:
        return [parts]
    sizes = np.array([part.nbytes for part in parts])
    middles = np.cumsum(sizes) - sizes / 2
    cuts = np.unique(middles.searchsorted(np.linspace(0, sizes.sum(), n_shares + 1)))
    return [parts[low:high] for low, high in pairwise(cuts.tolist())]
