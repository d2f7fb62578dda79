"""A search from start to end: check it, rank a batch of queries at a time, and attach the hits' items."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.parts import ShardPart, shard_parts
from distimvh.index.queries import StoredRows, query_batches
from distimvh.index.ranking import Queries, Ranked, rank
from distimvh.index.rerank import Reranker
from distimvh.kernels.hamming.topk import ROW_MASK
from distimvh.limits import check_result_size, whole_number
from distimvh.progress import phase
from distimvh.results.hits import Hits, split_keys
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.sources.codes import CodeSource
from distimvh.storage.snapshot import Snapshot


@dataclass(frozen=True)
class Request:
    """What a search and a radius lookup have in common."""

    queries: Source | StoredRows
    view: str | None = None
    where: Any = None
    columns: str | Sequence[str] | None = None


def item_reader(snapshot: Snapshot, columns: str | Sequence[str] | None) -> Callable[[np.ndarray], Any]:
    """From rows to their ids and chosen columns. An index without items never imports pyarrow."""
    if snapshot.manifest.schema is None and not columns:
        return lambda rows: None
    from distimvh.index.records import chosen_fields, fetch_items

    fields = chosen_fields(snapshot, columns)
    return lambda rows: fetch_items(snapshot, rows.ravel(), fields)


def open_reranker(handle: Handle, request: Request) -> Reranker:
    settings = handle.manifest.settings
    if isinstance(request.queries, CodeSource) or settings.model is None:
        raise InputError("codes have no vectors to measure, so they cannot be re-ranked; leave out --rerank (rerank=)")
    if request.view not in (None, settings.view):
        raise InputError(
            f"queries from view {request.view!r} cannot be re-ranked against the index's {settings.view!r} vectors; "
            "leave out --rerank (rerank=)"
        )
    live = [batch for batch in handle.manifest.batches if batch.n_deleted < batch.n_rows]
    reranker = Reranker(tuple(handle.links.resolve(batch, handle.runner) for batch in live), str(settings.metric))
    if handle.runner.is_remote and reranker.is_stored:
        handle.runner.check_reach([file for link in reranker.links for file in link.source.some_files()])
    return reranker


def _rank_others(
    runner: Runner,
    parts: list[ShardPart],
    batch: Queries,
    own: np.ndarray,
    depth: int,
    reranker: Reranker | None,
    k: int,
) -> Ranked:
    keys = rank(runner, parts, batch, depth + 1).keys
    is_own = keys & ROW_MASK == own[:, None]
    width = min(depth, keys.shape[1] - is_own.any())
    keys = np.take_along_axis(keys, np.argsort(is_own, axis=1, kind="stable")[:, :width], axis=1)
    return (
        Ranked(*reranker.rerank_on(runner, keys, batch.vectors, k))
        if reranker and batch.vectors is not None
        else Ranked(keys)
    )


def search(
    handle: Handle, request: Request, k: int, rerank: int | None = None, probes: int | None = None
) -> Iterator[Hits]:
    snapshot, queries, k = handle.snapshot, request.queries, whole_number("k", k)
    depth = k if rerank is None else whole_number("rerank", rerank)
    k, depth = min(k, snapshot.manifest.n_rows), min(depth, snapshot.manifest.n_rows)
    if depth < k:
        raise InputError(f"rerank={rerank:,} gives fewer candidates than k={k:,}; raise it to at least k")
    check_result_size(len(queries) if isinstance(queries, StoredRows) else 1, depth)
    with snapshot.reading(), phase("search", len(queries), "queries") as advance:
        parts, items_of = shard_parts(snapshot, request.where), item_reader(snapshot, request.columns)
        handle.check_workers()
        reranker = None if rerank is None else open_reranker(handle, request)
        cells, vectors_from = None, reranker
        if snapshot.n_cells:
            from distimvh.index.cells import CellSearch

            cells = CellSearch.prepare(handle, parts, probes)
            vectors_from = reranker or (open_reranker(handle, request) if isinstance(queries, StoredRows) else None)
        elif probes is not None:
            raise InputError(
                f"{handle.root} has no cells to probe; leave out --probes (probes=), or build with imh-cells"
            )
        for first, batch in query_batches(snapshot, queries, request.view, depth, vectors_from):
            batch = cells.queries(batch) if cells else batch
            if not len(batch) or not k:
                ranked = Ranked(np.empty((len(batch), k), np.int64), np.empty((len(batch), k)) if reranker else None)
            elif isinstance(queries, StoredRows):
                ranked = _rank_others(handle.runner, parts, batch, queries.rows, depth, reranker, k)
            else:
                ranked = rank(handle.runner, parts, batch, depth, reranker, k)
            rows, hamming = split_keys(ranked.keys)
            hamming = cells.hamming(handle.runner, parts, batch, rows) if cells else hamming
            yield Hits(rows, hamming, ranked.distances, items_of(rows), first)
            advance(len(batch))
