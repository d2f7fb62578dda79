"""A search from start to end: check it, encode the queries a batch at a time, rank, and describe the hits."""

from collections.abc import Iterator

import numpy as np

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.parts import shard_parts
from distimvh.index.ranking import Queries, Ranked, rank
from distimvh.index.rerank import Reranker
from distimvh.limits import check_result_size, whole_number
from distimvh.progress import phase
from distimvh.results.hits import Hits, split_keys
from distimvh.sources.base import Source
from distimvh.sources.memory import ArraySource

_BATCH_QUERIES = 8192
_BATCH_VALUES = 1 << 22


def open_reranker(handle: Handle, view: str | None) -> Reranker:
    settings = handle.manifest.settings
    if view is not None and view != settings.view:
        raise InputError(
            f"queries from view {view!r} cannot be re-ranked against the index's {settings.view!r} vectors; "
            "leave out --rerank (rerank=)"
        )
    live = [batch for batch in handle.manifest.batches if batch.n_deleted < batch.n_rows]
    reranker = Reranker(tuple(handle.links.resolve(batch, handle.runner) for batch in live), str(settings.metric))
    if handle.runner.is_remote and reranker.is_stored:
        handle.runner.check_reach([file for link in reranker.links for file in link.source.some_files()])
    return reranker


def search(handle: Handle, queries: Source, k: int, view: str | None, rerank: int | None) -> Iterator[Hits]:
    """At least one batch of hits, even for no queries."""
    snapshot, k = handle.snapshot, whole_number("k", k)
    depth = k if rerank is None else whole_number("rerank", rerank)
    k, depth = min(k, snapshot.manifest.n_rows), min(depth, snapshot.manifest.n_rows)
    if depth < k:
        raise InputError(f"rerank={rerank:,} gives fewer candidates than k={k:,}; raise it to at least k")
    check_result_size(1, depth)
    with snapshot.reading(), phase("search", len(queries), "queries") as advance:
        encoder = snapshot.model._encoder(snapshot.manifest.settings.view if view is None else view)
        encoder.check_dim(queries)
        handle.check_workers()
        reranker = None if rerank is None else open_reranker(handle, view)
        parts = shard_parts(snapshot)
        if not len(queries):
            yield Hits(*split_keys(np.empty((0, k), np.int64)), np.empty((0, k)) if reranker else None)
        step = max(1, min(_BATCH_QUERIES, _BATCH_VALUES // max(depth, queries.dim, 1)))
        for first, block in queries.blocks():
            for start in range(0, len(block), step):
                vectors = block[start : start + step]
                codes = encoder.encode(ArraySource(vectors, queries.name, first + start), first + start)
                ranked: Ranked = rank(handle.runner, parts, Queries(codes, vectors), depth, reranker, k)
                yield Hits(*split_keys(ranked.keys), ranked.distances, first + start)
                advance(len(vectors))
