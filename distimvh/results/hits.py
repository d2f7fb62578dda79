"""The results of a search and of a radius lookup."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from distimvh.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

ESTIMATED = {"distances": "estimates"}  # The metadata of a table whose distances should have been measured.


def ids_in(items: "pa.Table | None") -> np.ndarray | None:
    """Return the ids of a table of items, or None if it has none."""
    return items["id"].to_numpy() if items is not None and "id" in items.column_names else None


def other_columns(items: "pa.Table | None") -> list[str]:
    """Return the names of a table's items besides any id."""
    return [] if items is None else [name for name in items.column_names if name != "id"]


class WithItems:
    """The base of results that have row numbers and, if the index has items, a table of items for those rows."""

    rows: np.ndarray
    items: "pa.Table | None"

    @cached_property
    def ids(self) -> np.ndarray | None:
        """The ids as strings, in the shape of `rows`; None if the index has none."""
        return None if (ids := ids_in(self.items)) is None else ids.reshape(self.rows.shape)

    def _described(self, size: str, *arrays: str) -> str:
        """Return a repr that gives the `size`, those `arrays` that this result has, and any columns of items."""
        names = ["rows", *(["ids"] if self.items is not None and "id" in self.items.column_names else [])]
        names += [name for name in arrays if getattr(self, name) is not None]
        columns = other_columns(self.items)
        facts = [size, ", ".join(names), *([f"items {', '.join(columns)}"] if columns else [])]
        return f"<{type(self).__name__}: {'; '.join(facts)}>"

    def _table(self, before: dict[str, Any], after: dict[str, Any]) -> "pa.Table":
        """Return a table of the columns `before`, the row, the id, the columns `after`, and then the other items.

        An item column whose name is taken gets the prefix "item_".
        """
        import pyarrow as pa

        from distimvh.sources.tables.values import as_arrow

        items = {} if self.items is None else dict(zip(self.items.column_names, self.items.columns, strict=True))
        columns = before | {"row": self.rows.ravel()} | ({"id": items.pop("id")} if "id" in items else {}) | after
        for name, values in items.items():
            while name in columns:
                name = f"item_{name}"
            columns[name] = values
        return pa.table({name: as_arrow(values) for name, values in columns.items()})


@dataclass(frozen=True, eq=False)
class Hits(WithItems):
    """Each query's nearest rows, best first.

    Attributes
    ----------
    rows : int64, (n_queries, min(k, eligible rows))
    hamming : int32, the same shape, or None
        Hamming distances. None for an index of `nearest`.
    distances : float64, the same shape, or None
        Distances between the source vectors, after re-ranking. Otherwise `nearest` gives estimated distances.
        Across views, re-ranking gives the negated inner product of the two views' real values.
    ids : strings, the same shape, or None
    items : pyarrow.Table or None
        Any id, and the chosen columns, of each hit, query by query.
    query_rows : int64, (n_queries,), or None
        The stored rows that served as the queries.
    query_ids : strings, (n_queries,), or None
        The ids from `query_items` or, in a graph, the ids of `query_rows`.
    query_items : pyarrow.Table or None
        Any id, and the `query_columns`, of each query, if any were chosen. A graph has its `columns` here too.
    """

    rows: np.ndarray
    hamming: np.ndarray | None
    distances: np.ndarray | None = None
    items: "pa.Table | None" = field(default=None, repr=False)
    _first_query: int = field(default=0, repr=False)
    query_rows: np.ndarray | None = field(default=None, kw_only=True)
    query_ids: np.ndarray | None = field(default=None, kw_only=True, repr=False)
    query_items: "pa.Table | None" = field(default=None, kw_only=True, repr=False)
    _is_graph: bool = field(default=False, kw_only=True, repr=False)
    _next_row: int = field(default=0, kw_only=True, repr=False)  # Above every row number, live or deleted.

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return self._described(f"{len(self):,} queries × {self.rows.shape[1]:,}", "distances", "hamming")

    @property
    def _counts(self) -> np.ndarray:
        return np.full(len(self), self.rows.shape[1])

    def to_table(self) -> "pa.Table":
        """One row per hit: query, rank, row, id, hamming, distance and chosen columns, as far as they apply."""
        return _hit_table(self)

    def to_sparse(self) -> Any:
        """Return the distances as a CSR matrix, in the layout of scikit-learn's `KNeighborsTransformer`.

        A search's matrix has a line for each query, nearest hit first, and column i stands for row i. A deleted row
        keeps its column, which is empty. A distance of 0 is an explicit entry.

        A graph's matrix is square over `query_rows`: line i and column i stand for row `query_rows[i]`. Each line holds
        its own row first, as an explicit zero, and then its k neighbours.

        Hits without `distances` give their Hamming distances. Under `ip` the distances are negated products, which
        scikit-learn refuses as long as any is negative.
        """
        return _sparse_matrix(self)


@dataclass(frozen=True, eq=False)
class Matches(WithItems):
    """Any number of rows for each query. Query i has `rows[offsets[i]:offsets[i + 1]]`, ordered by (distance, row).

    These are the rows within a radius or a distance, or the nearest rows under `same` or `different`.
    The other attributes are as in `Hits`, but flat. A lookup by distance has `distances` in place of `hamming`, and
    `are_estimates` is true if the source was not there to give exact distances.
    """

    rows: np.ndarray
    hamming: np.ndarray | None
    offsets: np.ndarray
    items: "pa.Table | None" = field(default=None, repr=False)
    _first_query: int = field(default=0, repr=False)
    query_rows: np.ndarray | None = field(default=None, kw_only=True)
    query_ids: np.ndarray | None = field(default=None, kw_only=True, repr=False)
    query_items: "pa.Table | None" = field(default=None, kw_only=True, repr=False)
    _is_graph: bool = field(default=False, kw_only=True, repr=False)
    _next_row: int = field(default=0, kw_only=True, repr=False)  # Above every row number, live or deleted.
    distances: np.ndarray | None = field(default=None, kw_only=True)
    are_estimates: bool = field(default=False, kw_only=True)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return self._described(f"{len(self.rows):,} for {len(self):,} queries", "distances", "hamming", "offsets")

    @property
    def _counts(self) -> np.ndarray:
        return np.diff(self.offsets)

    def to_table(self) -> "pa.Table":
        """One row per match: query, rank, row, id, hamming, distance and chosen columns, as far as they apply."""
        return _hit_table(self)

    def to_sparse(self) -> Any:
        """Return the distances as a CSR matrix, as `Hits.to_sparse` does. Its lines may differ in length."""
        return _sparse_matrix(self)


Result = TypeVar("Result", Hits, Matches)


def _sparse_matrix(result: Hits | Matches) -> Any:
    from scipy.sparse import csr_matrix

    values = result.hamming if result.distances is None else result.distances
    assert values is not None
    n_lines, values, offsets = len(result), values.flatten(), np.r_[0, np.cumsum(result._counts)]
    if not np.isin(np.flatnonzero(values[1:] < values[:-1]) + 1, offsets).all():
        raise InputError("the codes of imh-cells give no distances between rows; search again with rerank=")
    distances, rows = values.astype(np.float64, copy=False), result.rows.flatten()  # Copies: SciPy sorts in place.
    if not result._is_graph:
        return csr_matrix((distances, rows, offsets), shape=(n_lines, result._next_row))
    assert result.query_rows is not None
    columns = np.insert(result.query_rows.searchsorted(rows), offsets[:-1], np.arange(n_lines))
    distances = np.insert(distances, offsets[:-1], 0)
    return csr_matrix((distances, columns, offsets + np.arange(n_lines + 1)), shape=(n_lines, n_lines))


def _hit_table(result: Hits | Matches) -> "pa.Table":
    counts = result._counts
    numbers = result.query_rows if result._is_graph else np.arange(len(counts)) + result._first_query
    assert numbers is not None
    queries = np.repeat(numbers, counts)
    ranks = np.arange(len(queries)) - np.repeat(np.cumsum(counts) - counts, counts)
    hamming = {} if result.hamming is None else {"hamming": result.hamming.ravel()}
    distances = {} if result.distances is None else {"distance": result.distances.ravel()}
    before: dict[str, Any] = {"query": queries}
    if result.query_ids is not None:
        import pyarrow as pa

        before["query_id"] = pa.array(result.query_ids, pa.large_string()).take(
            np.repeat(np.arange(len(counts)), counts)
        )
    if result.query_items is not None:
        beside = result.query_items.select(other_columns(result.query_items)).take(
            np.repeat(np.arange(len(counts)), counts)
        )
        before |= {f"query_{name}": beside[name] for name in beside.column_names}
    table = result._table(before | {"rank": ranks}, hamming | distances)
    return table.replace_schema_metadata(ESTIMATED) if getattr(result, "are_estimates", False) else table


def join(parts: Sequence[Result]) -> Result:
    """Join the results of consecutive batches of queries into one result."""
    first = parts[0]
    if len(parts) == 1:
        return first
    names = [
        name for name in ("rows", "hamming", "distances", "query_rows", "query_ids") if getattr(first, name) is not None
    ]
    joined: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    if isinstance(first, Matches):
        joined["offsets"] = np.r_[0, np.cumsum(np.concatenate([part._counts for part in parts]))]
    for name in ("items", "query_items"):
        if getattr(first, name) is not None:
            import pyarrow as pa

            joined[name] = pa.concat_tables(getattr(part, name) for part in parts)
    return replace(first, **joined)
