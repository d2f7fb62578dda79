"""Turning a user's arguments into a `Request`: the queries, their items, and the conditions on a query and a row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.originals.reading import codes_for, vectors_for
from distimvh.index.search.plan import Request
from distimvh.index.search.query_items import QueryItems
from distimvh.sources.base import Source
from distimvh.sources.memory import ArraySource, comes_from, is_dask_frame
from distimvh.sources.vectors import as_queries, plain_queries

Names = str | Sequence[str] | None
EVERY_ROW = np.empty(0, np.int64)  # The queries of a job that puts in the eligible rows itself, piece by piece.


def open_queries(
    handle: Handle, view: str | None, vectors: Any, ids: Any = None, rows: Any = None, codes: Any = None
) -> Source | np.ndarray:
    """Return the queries as a source or as live row numbers. Exactly one of their four forms must be given."""
    if [vectors is None, ids is None, rows is None, codes is None].count(False) != 1:
        raise InputError("give one of queries, ids, rows, codes")
    if vectors is not None:
        if (plain := plain_queries(vectors)) is not None:
            return plain
        source = vectors_for(handle.snapshot, vectors, view, "the query array")
        may_be_partition = comes_from(vectors, "pandas") or is_dask_frame(vectors)
        if may_be_partition and not len(source) and handle.manifest.settings.model:
            dim = handle.snapshot.model._encoder(view or handle.manifest.settings.view).dim
            source = ArraySource(np.empty((0, dim), np.float32), source.name)  # An empty partition shows no width.
        return as_queries(source)
    if codes is not None:
        return codes_for(handle.snapshot, codes)
    return handle.live_rows(ids=ids, rows=rows)


def open_lookup_queries(
    handle: Handle, view: str | None, queries: Any, ids: Any, rows: Any, codes: Any
) -> Source | np.ndarray:
    """Return the queries of a lookup, as `open_queries` does. An index without a model takes `queries` as codes."""
    if codes is None and handle.manifest.settings.model is None:
        queries, codes = None, queries
    return open_queries(handle, view, queries, ids, rows, codes)


def _own_table(queries: Source) -> Any:
    """Return the table that the queries' vectors lie in, or None if they lie in none."""
    from distimvh.sources.tables.own_ids import own_columns, own_items

    with_ids = own_items(queries)
    return own_columns(queries) if with_ids is None else with_ids


def make_request(
    handle: Handle,
    queries: Source | np.ndarray,
    view: str | None = None,
    where: Any = None,
    columns: Names = None,
    query_items: Any = None,
    query_columns: Names = None,
    same: Names = None,
    different: Names = None,
    positive: str | None = None,
) -> Request:
    """Return the request of a search. The queries' items come from `query_items`, or else are their own."""
    shown = [query_columns] if isinstance(query_columns, str) else list(query_columns or [])
    used: dict[str, Any] = {}
    if positive is not None:
        import pyarrow as pa

        used[positive] = pa.large_string()  # Ids stay text.
    pair = None
    if same is not None or different is not None:
        from distimvh.index.search.pair_plan import PairConditions

        pair = PairConditions.named(handle.snapshot, same, different)
        used |= pair.types if pair else {}
    items, needed = None, shown if positive is None else [*shown, positive]
    if query_items is None and (needed or pair) and isinstance(queries, Source):
        query_items = _own_table(queries)
    if is_dask_frame(query_items):
        from distimvh.index.search.dask_query_items import DaskQueryItems

        items = DaskQueryItems.survey(query_items, shown, used).one_for_each(queries)
    elif query_items is not None:
        items = QueryItems.read(query_items, queries, shown, used)
    elif needed and isinstance(queries, np.ndarray):
        with handle.snapshot.reading():
            items = QueryItems.of_rows(handle.snapshot, queries, shown, list(used))
    elif needed:
        raise InputError(f"the queries have no column {needed[0]!r}; give them --query-items (query_items=)")
    return Request(queries, view, where, columns, items, pair)
