"""Ranking codes on a runner: how the work is split, what each task does, and the merge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np

from distimvh.index.rerank import Reranker
from distimvh.kernels.hamming.scan import TopK
from distimvh.kernels.hamming.topk import NO_HIT, ScanInput
from distimvh.runners import Runner

_TASK_BYTES = 32 << 20  # For the state of the queries that pass over the codes together.
_SMALL_INDEX_BYTES = 64 << 20  # Every worker of a cluster may cache this much of an index.
_MIN_TASK_WORK = 1 << 23  # Bytes compared; less is not worth starting a thread for.
_MIN_TASK_QUERIES = 32


class Part(Protocol):
    """Some codes that a task can load for itself."""

    @property
    def nbytes(self) -> int: ...

    def run(self) -> ScanInput: ...


@dataclass(frozen=True)
class Queries:
    codes: np.ndarray
    vectors: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, codes=self.codes[rows], vectors=None if self.vectors is None else self.vectors[rows])

    def for_scanning(self) -> Self:
        return replace(self, vectors=None)

    def scan(self, parts: Sequence[Any], depth: int) -> np.ndarray:
        """Sorted keys. Parts are visited in row order, carrying each query's bound from one to the next."""
        top = TopK(self.codes, depth)
        for part in parts:
            top.feed(part.run())
        return top.finish()


@dataclass(frozen=True)
class Ranked:
    keys: np.ndarray
    distances: np.ndarray | None = None


def _trimmed(keys: np.ndarray) -> np.ndarray:
    """Every query gets equally many hits, so the first shows how many there were."""
    return keys[:, : int(keys[0].searchsorted(NO_HIT))]


def _stacked(parts: Sequence[Ranked]) -> Ranked:
    if len(parts) == 1:
        return parts[0]
    distances: Any = [part.distances for part in parts]
    return Ranked(np.vstack([part.keys for part in parts]), None if distances[0] is None else np.vstack(distances))


def rank_parts(parts: Sequence[Part], queries: Queries, depth: int, reranker: Reranker | None, k: int) -> Ranked:
    """The task."""
    ranked = []
    step = max(1, _TASK_BYTES // (32 * (depth + queries.codes.shape[1])))
    for start in range(0, len(queries), step):
        batch = queries[start : start + step]
        keys = batch.scan(parts, depth)
        keys = _trimmed(keys) if reranker else keys
        ranked.append(
            Ranked(*reranker.rerank(keys, batch.vectors, k)) if reranker and batch.vectors is not None else Ranked(keys)
        )
    return _stacked(ranked)


def share_out(parts: Sequence[Any], n_groups: int) -> list[Sequence[Any]]:
    """Neighbouring parts in at most `n_groups` groups of about equal size."""
    if n_groups == 1 or len(parts) <= 1:
        return [parts]
    sizes = np.array([part.nbytes for part in parts])
    middles = np.cumsum(sizes) - sizes / 2
    cuts = np.unique(middles.searchsorted(np.linspace(0, sizes.sum(), n_groups + 1)))
    return [parts[low:high] for low, high in pairwise(cuts.tolist())]


def rank(
    runner: Runner, parts: Sequence[Part], queries: Queries, depth: int, reranker: Reranker | None = None, k: int = 0
) -> Ranked:
    """The `depth` nearest codes of each query; with a re-ranker, the best `k` of those.

    Splitting the queries needs no merge, and lets a task re-rank its own. Splitting the codes spreads a large index
    over the workers' caches, and keeps every thread busy when queries are few.
    """
    n_bytes, slots = sum(part.nbytes for part in parts), runner.slots
    if not runner.is_remote:
        slots = max(1, min(slots, len(queries) * (n_bytes + 256 * depth) // _MIN_TASK_WORK))
    by_query = len(queries) >= _MIN_TASK_QUERIES * slots and (not runner.is_remote or n_bytes <= _SMALL_INDEX_BYTES)
    groups = share_out(parts, 1 if by_query else slots)
    step = -(-len(queries) // max(1, slots // len(groups)))
    fused = reranker and len(groups) == 1 and reranker.is_mapped and (reranker.is_stored or not runner.is_remote)
    sent = queries if fused else queries.for_scanning()
    tasks = [
        (group, sent[start : start + step], depth, reranker if fused else None, k)
        for start in range(0, len(queries), step)
        for group in groups
    ]
    results = runner.run(rank_parts, tasks, sticky=True)
    if len(groups) > 1:
        merged = (np.hstack([r.keys for r in results[i : i + len(groups)]]) for i in range(0, len(tasks), len(groups)))
        results = [Ranked(np.sort(keys, axis=1)[:, :depth]) for keys in merged]
    ranked = _stacked(results)
    ranked = ranked if fused else Ranked(_trimmed(ranked.keys))
    if reranker and not fused and queries.vectors is not None:
        return Ranked(*reranker.rerank_on(runner, ranked.keys, queries.vectors, k))
    return ranked
