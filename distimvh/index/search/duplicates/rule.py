"""The rule: rows are taken in order, and a row is dropped if a kept, earlier row lies within the distance."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from distimvh.index.rows.fetch import chosen_fields, fetch_items
from distimvh.index.search.duplicates.pairs import read_pairs
from distimvh.kernels.duplicates import first_kept
from distimvh.locations import Location
from distimvh.results.hits import ESTIMATED
from distimvh.results.writers import write_table_file
from distimvh.storage.row_set import RowSet
from distimvh.storage.snapshot import Snapshot


def _dropping_pairs(pairs: np.ndarray, dropped: RowSet, start: int, stop: int) -> np.ndarray:
    """For each row of a range that is dropped, its pair with its earliest kept row. `dropped` has the rows before."""
    pairs = pairs[~dropped.holds(pairs["other"])]
    pairs = pairs[np.lexsort((pairs["other"], pairs["row"]))]
    return pairs[first_kept(pairs["row"] - start, pairs["other"] - start, stop - start)]


def apply_rule(
    file: Location,
    snapshot: Snapshot,
    found: tuple[Sequence[Location], int],
    rows: tuple[int, int],
    dropped: RowSet,
    are_estimates: bool,
) -> None:
    """Write the part of a range of `rows`, from one slice of some files of pairs."""
    pairs, columns = _dropping_pairs(read_pairs(*found), dropped, *rows), {}
    for side, prefix in (("row", ""), ("other", "kept_")):
        columns[f"{prefix}row"] = np.ascontiguousarray(pairs[side])
        ids = pa.nulls(len(pairs), pa.large_string())
        if snapshot.manifest.schema:
            ids = fetch_items(snapshot, pairs[side], chosen_fields(snapshot, None))["id"]
        columns[f"{prefix}id"] = ids
    columns["distance"] = np.ascontiguousarray(pairs["distance"])
    write_table_file([pa.table(columns, metadata=ESTIMATED if are_estimates else None)], file, overwrite=True)
