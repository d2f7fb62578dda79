"""A fixed random sample of the eligible rows, in which a matrix product finds rows at any distance from a query."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distimvh.index.candidates import Candidates, Queries, offsets_of
from distimvh.index.rounds import share_out
from distimvh.index.rows.eligible import ShardPart
from distimvh.index.search.measuring import Measuring
from distimvh.ranges import in_steps
from distimvh.runners import Runner

_TILE_VALUES, _TILE_PAIRS = 1 << 22, 1 << 21


@dataclass(frozen=True)
class UniformSample:
    """Ascending `rows`, each of which stands for `weight` eligible rows."""

    rows: np.ndarray
    weight: float

    @classmethod
    def draw(cls, parts: Sequence[ShardPart], runner: Runner, next_row: int, size: int) -> "UniformSample":
        """Draw `size` row numbers below `next_row`, and keep the eligible. The sharding makes no difference."""
        drawn = np.sort(np.random.default_rng(0).choice(next_row, size, replace=False))
        kept = runner.run(_eligible_among, [(share, drawn) for share in share_out(parts, runner.slots)], sticky=True)
        return cls(np.sort(np.concatenate([drawn[:0], *kept])), next_row / size)

    def beyond(
        self, queries: Queries, floors: np.ndarray, n: int, measuring: Measuring
    ) -> tuple[Candidates, np.ndarray]:
        """Return candidates that include each query's n nearest sampled rows beyond its floor, up to rounding.

        Also returns an estimate of how many of all the eligible rows lie within each floor.
        """
        assert queries.vectors is not None
        metric = str(measuring.reranker.vectors.kind.settings.metric)
        points = _points(queries.vectors, floors, metric)
        tiles = in_steps(0, len(self.rows), max(1, _TILE_VALUES // queries.vectors.shape[1]))
        picked, n_inside = np.full((len(queries), len(tiles), n), -1), np.zeros(len(queries))
        for tile, span in enumerate(tiles):
            rows = self.rows[slice(*span)]
            factors, width = _factors(measuring.vectors_of(rows), metric), min(n, len(rows))
            for start, stop in queries.spans(_TILE_PAIRS // len(rows)):
                gaps = points[start:stop] @ factors.T
                n_inside[start:stop] += np.count_nonzero(gaps < 0, axis=1)
                # As unsigned integers, the negative gaps sort after all the others.
                places = np.argpartition(gaps.view(np.uint32), width - 1, axis=1)[:, :width]
                picked[start:stop, tile, :width] = rows[places]
        is_real = picked >= 0
        if queries.own_rows is not None:
            is_real &= picked != queries.own_rows[:, None, None]
        found = Candidates(picked[is_real], np.zeros(is_real.sum(), np.int32), offsets_of(is_real.sum(axis=(1, 2))))
        return found, n_inside * self.weight


def _eligible_among(parts: Sequence[ShardPart], drawn: np.ndarray) -> np.ndarray:
    kept = [drawn[:0]]
    for part in parts:
        own = drawn[slice(*drawn.searchsorted([part.shard.start, part.shard.stop]))]
        kept.append(own[np.isin(own, part.rows())] if len(own) else own)
    return np.concatenate(kept)


def _points(queries: np.ndarray, floors: np.ndarray, metric: str) -> np.ndarray:
    """Return a line for each query, whose product with a row's `_factors` is the row's distance less the floor.

    For l2, both of those are squared.
    """
    if metric == "l2":
        columns = -2 * queries, np.ones(len(queries)), np.square(_lengths(queries)) - np.square(floors)
        return np.column_stack(columns).astype(np.float32)
    if metric == "cosine":
        return np.column_stack([-_unit(queries), 1 - floors]).astype(np.float32)
    return np.column_stack([-queries, -floors]).astype(np.float32)


def _factors(rows: np.ndarray, metric: str) -> np.ndarray:
    squares = [np.square(_lengths(rows))] if metric == "l2" else []
    columns = _unit(rows) if metric == "cosine" else rows, *squares, np.ones(len(rows))
    return np.column_stack(columns).astype(np.float32)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(_lengths(vectors), 1e-300)[:, None]
