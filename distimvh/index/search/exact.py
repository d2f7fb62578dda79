"""True nearest neighbours, by a full scan of the source vectors.

A float32 product rules out most rows, with a margin for its rounding. The re-ranking kernel measures the rest, so the
answer is the one that re-ranking every row would give.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from distimvh.index.handle import Handle
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.eligible import ShardPart
from distimvh.index.search.plan import Request, stored_vectors
from distimvh.kernels.hamming.topk import ROW_MASK
from distimvh.kernels.rerank import Measurer, nearest_first
from distimvh.limits import max_magnitude
from distimvh.progress import phase
from distimvh.runners import Runner, ThreadRunner
from distimvh.sources.base import Source

_TILE_ROWS, _TILE_QUERIES = 4096, 512
_TASK_BLOCKS = 4

Found = tuple[np.ndarray, np.ndarray]  # Rows and distances. Places not yet filled hold ROW_MASK and infinity.


def _unit_rows(rows: np.ndarray, norms: np.ndarray) -> np.ndarray:
    return (rows / np.maximum(norms, 1e-300)[:, None]).astype(np.float32)


def _estimates(X: np.ndarray, Q: np.ndarray, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 distances [query, row], squared for l2, and each query's bound on their rounding error."""
    x_norms, q_norms = (np.sqrt(np.einsum("ij,ij->i", A, A, dtype=np.float64)) for A in (X, Q))
    rounding = (X.shape[1] + 8) * 2.0**-23
    if metric == "cosine":
        return 1 - _unit_rows(Q, q_norms) @ _unit_rows(X, x_norms).T, np.full(len(Q), rounding)
    if metric == "ip":
        return -Q @ X.T, rounding * q_norms * x_norms.max() + 1e-37
    estimates = (-2 * Q) @ X.T
    estimates += np.square(x_norms).astype(np.float32)
    estimates += np.square(q_norms).astype(np.float32)[:, None]
    return estimates, rounding * np.square(q_norms + x_norms.max()) + 1e-37


def _nearest(rows: np.ndarray, distances: np.ndarray, k: int) -> Found:
    ranks = nearest_first(rows, distances, k)
    return np.take_along_axis(rows, ranks, axis=1), np.take_along_axis(distances, ranks, axis=1)


def _improve(best: Found, X: np.ndarray, rows: np.ndarray, Q: np.ndarray, metric: str) -> Found:
    """Return `best`, updated with any nearer rows of the tile `X`, whose row numbers are `rows`."""
    k = best[0].shape[1]
    estimates, error = _estimates(X, Q, metric)
    bounds = best[1][:, -1] ** (2 if metric == "l2" else 1)
    if np.isinf(bounds).any() and k < len(X):
        bounds = np.minimum(bounds, np.partition(estimates, k - 1, axis=1)[:, k - 1] + error)
    queries, positions = np.divmod(np.flatnonzero(estimates <= (bounds + error).astype(np.float32)[:, None]), len(X))
    ranks = np.arange(len(queries)) - queries.searchsorted(queries)
    shape = len(Q), ranks.max(initial=0) + 1
    new_rows, distances = np.full(shape, ROW_MASK), np.full(shape, np.inf)
    new_rows[queries, ranks] = rows[positions]
    Measurer(Q, metric, distances).measure(X, 0, np.column_stack([queries, ranks, positions]))
    return _nearest(np.hstack([best[0], new_rows]), np.hstack([best[1], distances]), k)


def _scan(blocks: Iterable[tuple[np.ndarray, np.ndarray]], queries: np.ndarray, k: int, metric: str) -> Found:
    """The k nearest among blocks of ascending rows and their vectors."""
    found = np.full((len(queries), k), ROW_MASK), np.full((len(queries), k), np.inf)
    for rows, block in blocks:
        for start in range(0, len(block), _TILE_ROWS):
            tile = slice(start, start + _TILE_ROWS)
            for first in range(0, len(queries), _TILE_QUERIES):
                batch = slice(first, first + _TILE_QUERIES)
                best = found[0][batch], found[1][batch]
                found[0][batch], found[1][batch] = _improve(best, block[tile], rows[tile], queries[batch], metric)
    return found


def _scan_vectors(source: Source, first_row: int, rows: np.ndarray, queries: np.ndarray, k: int, metric: str) -> Found:
    """The k nearest among `rows`, where the source starts at `first_row`."""
    groups = np.split(rows, (rows - first_row).searchsorted(source.edges()))
    limit = max_magnitude(unit=metric == "cosine")
    return _scan(((group, source.take(group - first_row, limit)) for group in groups if len(group)), queries, k, metric)


def _scan_shard(vectors: StoredVectors, part: ShardPart, queries: np.ndarray, k: int, metric: str) -> Found:
    """The k nearest among a shard's live rows."""
    return _scan(vectors.in_blocks(part.rows()), queries, k, metric)


def _best_of(
    runner: Runner, scan: Callable[..., Found], tasks: list[tuple[Any, ...]], sizes: list[int], k: int
) -> Found:
    """Run the scans and merge their k nearest rows, a few tasks at a time so that the driver holds few results."""
    best: list[Found] = []
    with phase("true neighbours", sum(sizes)) as advance:
        wave = 4 * runner.slots
        for start in range(0, len(tasks), wave):
            best += runner.run(scan, tasks[start : start + wave])
            best = [_nearest(np.hstack([rows for rows, _ in best]), np.hstack([distances for _, distances in best]), k)]
            advance(sum(sizes[start : start + wave]))
    return best[0]


def exact_neighbors(
    runner: Runner, spans: list[tuple[Source, int, np.ndarray]], queries: np.ndarray, k: int, metric: str
) -> Found:
    """Return each query's k nearest rows. A span is a source, its first row, and the ascending rows that count."""
    if not runner.shares_memory and not all(source.origin for source, _, _ in spans):
        runner = ThreadRunner()
    tasks = [
        (source, first, part, queries, k, metric)
        for source, first, rows in spans
        for part in np.split(rows, (rows - first).searchsorted(source.edges()[::_TASK_BLOCKS]))
        if len(part)
    ]
    return _best_of(runner, _scan_vectors, tasks, [len(task[2]) for task in tasks], k)


def true_neighbors(handle: Handle, queries: Source, k: int) -> np.ndarray:
    """Each query's k nearest among the live rows of an index."""
    vectors, k = stored_vectors(handle, Request(queries)), min(k, handle.manifest.n_rows)
    runner = vectors.runner_for(handle.runner)
    metric = str(handle.manifest.settings.metric)
    asked = queries.take(np.arange(len(queries)), max_magnitude(unit=metric == "cosine"))
    tasks = [(vectors, part, asked, k, metric) for part in handle.parts]
    return _best_of(runner, _scan_shard, tasks, [part.n_live for part in handle.parts], k)[0]
