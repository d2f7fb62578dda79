"""Writing an index's live rows as Parquet parts, with their items and the vectors of their source."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.eligible import ShardPart, filtered
from distimvh.index.rows.fetch import fetch_items, item_schema
from distimvh.jobs.duplicates.pairs import row_ranges
from distimvh.jobs.map_reduce import Piece, claim_folder, write_parts
from distimvh.jobs.source_vectors import source_vectors
from distimvh.locations import Location, PathLike, locate
from distimvh.results.folder import is_folder
from distimvh.sources.format_names import COLUMNAR, JSON, format_of


@dataclass(frozen=True)
class EligibleRange:
    """The eligible rows from `start` to `stop`, which a task lists for itself."""

    parts: Sequence[ShardPart]
    start: int
    stop: int

    def rows(self) -> np.ndarray:
        rows = np.concatenate([np.empty(0, np.int64), *(part.rows() for part in self.parts)])
        return rows[(self.start <= rows) & (rows < self.stop)]


def eligible_ranges(handle: Handle, where: Any, edges: Sequence[int]) -> list[EligibleRange]:
    """Cut the live rows that pass `where` at the row numbers `edges`."""
    parts = filtered(handle.snapshot, handle.parts, where)
    starts, stops = np.array([part.shard.start for part in parts]), np.array([part.shard.stop for part in parts])
    return [
        EligibleRange(parts[int(stops.searchsorted(start, "right")) : int(starts.searchsorted(stop))], start, stop)
        for start, stop in pairwise(edges)
    ]


def is_inside(inner: Location, outer: Location) -> bool:
    """Whether `inner` is `outer` or lies below it, after following links."""
    own, other = (os.path.realpath(each.url) if each.is_local else each.url for each in (inner, outer))
    return f"{own.rstrip('/')}/".startswith(f"{other.rstrip('/')}/")


def check_apart(output: Location, inputs: Iterable[Location]) -> None:
    """Refuse an output folder that holds an input, which `overwrite` would remove, or that lies inside an input."""
    for each in inputs:
        if is_inside(each, output) or is_inside(output, each):
            raise InputError(f"the output {output} overlaps {each}, which is to be read; choose another folder")


def export_vectors(handle: Handle, output: PathLike, where: Any, overwrite: bool) -> list[Location]:
    """Write the live rows that pass `where` into the folder `output`, in row order. Returns the parts."""
    if not is_folder(output):
        raise InputError(f"{output}: --vectors (vectors=True) writes a folder of Parquet parts; end its name in /")
    vectors = source_vectors(handle)
    files = [locate(original.origin.url) for original in vectors.originals if original.origin]
    check_apart(locate(output), [handle.root, *files])
    pieces = vector_parts(handle, where)
    record = {"command": "export", "where": where, "rows": [piece.size for piece in pieces]}
    record["vectors"] = str(_vector_field(vectors))
    folder = claim_folder(handle, record, output, overwrite)
    write_parts(handle, vectors.runner_for(handle.runner), folder, pieces)
    folder.finish()
    return [folder.part(number) for number in range(len(pieces))]


def vector_parts(handle: Handle, where: Any) -> list[Piece]:
    """Return a piece for each range of rows. Its work yields the rows' items and vectors as a table."""
    vectors = source_vectors(handle)
    field, edges = _vector_field(vectors), row_ranges(handle.manifest.next_row, vectors).tolist()
    ranges = eligible_ranges(handle, where, edges)
    return [Piece(partial(_with_vectors, vectors, field, each), each.stop - each.start) for each in ranges]


def _vector_field(vectors: StoredVectors) -> pa.Field:
    """Return the column of the vectors. It has the name that it has in the main source, if that is a table."""
    main, snapshot = vectors.main_source(), vectors.snapshot
    origin = main.source.origin if main else None
    is_table = origin and format_of(locate(origin.url), origin.options.format) in (*COLUMNAR, *JSON)
    name = origin.key if origin and is_table and origin.key else "vector"
    taken = {each.casefold() for each in item_schema(snapshot).names} if snapshot.manifest.schema else set()
    while name.casefold() in taken:
        name += "_"
    return pa.field(name, pa.list_(pa.from_numpy_dtype(vectors.dtype()), vectors.kind.encoder().dim))


def _with_vectors(vectors: StoredVectors, field: pa.Field, eligible: EligibleRange) -> Iterator[pa.Table]:
    rows, snapshot = eligible.rows(), vectors.snapshot
    values = vectors.as_stored(rows, np.dtype(field.type.value_type.to_pandas_dtype()))
    column = pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), type=field.type)
    if snapshot.manifest.schema:
        yield fetch_items(snapshot, rows, list(item_schema(snapshot))).append_column(field, column)
    else:
        yield pa.table([column], schema=pa.schema([field]))
