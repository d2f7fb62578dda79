"""Named ways to split rows into queries, training rows and a database."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distimvh.errors import InputError


@dataclass(frozen=True)
class Split:
    """The row numbers of a protocol's queries, training rows and database."""

    queries: np.ndarray
    training: np.ndarray
    database: np.ndarray


def _shuffled(n_rows: int, seed: int, n_queries: int) -> list[np.ndarray]:
    return np.split(np.random.default_rng(seed).permutation(n_rows), [max(1, n_queries)])


def _imh(n_rows: int, seed: int) -> Split:
    queries, rest = _shuffled(n_rows, seed, min(1000, n_rows // 5))
    return Split(queries, rest, rest)


def _imvh_paper(n_rows: int, seed: int, one_in: int = 5) -> Split:
    queries, rest = _shuffled(n_rows, seed, n_rows // one_in)
    return Split(queries, rest[:2000], rest)


def _held_out(n_rows: int, seed: int) -> Split:
    queries, rest = _shuffled(n_rows, seed, n_rows // 5)
    return Split(queries, rest[: len(rest) // 2], rest[len(rest) // 2 :])


def _supervised(n_rows: int, seed: int) -> Split:
    queries, rest = _shuffled(n_rows, seed, 1000)
    if len(rest) <= 30_000:
        raise InputError(
            f"the supervised protocol takes 31,000 rows for queries and training, so {n_rows:,} leave none to search; "
            "use held-out, which splits any number"
        )
    return Split(queries, rest[:30_000], rest[30_000:60_000])


PROTOCOLS: dict[str, Callable[[int, int], Split]] = {
    "imh": _imh,
    "imvh-paper": _imvh_paper,
    "imvh-paper-nuswide": lambda n_rows, seed: _imvh_paper(n_rows, seed, 100),
    "held-out": _held_out,
    "supervised": _supervised,
}
