"""The rule: rows are taken in order, and a row is dropped if a kept, earlier row lies within the distance."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distimvh.index.kinds.pairs import Proposals, joined
from distimvh.index.rows.fetch import chosen_fields, fetch_items
from distimvh.jobs.duplicates.undecided import KeptSearch
from distimvh.kernels.duplicates import DROPPED, KEPT, UNDECIDED, decide
from distimvh.locations import Location
from distimvh.results.hits import ESTIMATED
from distimvh.results.writers import write_table_file
from distimvh.storage.row_set import RowSet
from distimvh.storage.snapshot import Snapshot


@dataclass(frozen=True)
class RowRange:
    """The rows from `start` to `stop`, their pairs, and the rows dropped before `start`."""

    start: int
    stop: int
    proposals: Proposals
    dropped: RowSet


def _dropping_pairs(rows: RowRange, search: KeptSearch | None, next_row: int) -> np.ndarray:
    """Return a pair for each dropped row of a range: the row, and the earliest kept row near it."""
    (pairs, incomplete), start = rows.proposals, rows.start
    pairs = pairs[~rows.dropped.holds(pairs["other"])]
    pairs = pairs[np.lexsort((pairs["other"], pairs["row"]))]
    is_incomplete = np.zeros(rows.stop - start, bool)
    is_incomplete[incomplete - start] = True
    states, settled = decide(pairs["row"] - start, pairs["other"] - start, is_incomplete), pairs[:0]
    is_decided = states[pairs["row"] - start] == DROPPED
    if len(undecided := np.flatnonzero(states == UNDECIDED)):
        assert search is not None
        not_kept = (rows.dropped | RowSet.of(start + np.flatnonzero(states != KEPT))).bitmap(next_row)
        settled = search.settle(start + undecided, pairs[~is_decided], not_kept)
        states[undecided] = KEPT
        states[settled["row"] - start] = DROPPED
    has_kept_other = (pairs["other"] < start) | (states[np.maximum(pairs["other"] - start, 0)] == KEPT)
    pairs = joined([pairs[is_decided & has_kept_other], settled])
    return pairs[np.unique(pairs["row"], return_index=True)[1]]


def apply_rule(
    file: Location, snapshot: Snapshot, rows: RowRange, search: KeptSearch | None, are_estimates: bool
) -> None:
    """Write the part of a range of rows. A `search` is needed unless every row has all its pairs."""
    pairs, columns = _dropping_pairs(rows, search, snapshot.manifest.next_row), {}
    for side, prefix in (("row", ""), ("other", "kept_")):
        columns[f"{prefix}row"] = np.ascontiguousarray(pairs[side])
        ids = pa.nulls(len(pairs), pa.large_string())
        if snapshot.manifest.schema:
            ids = fetch_items(snapshot, pairs[side], chosen_fields(snapshot, None))["id"]
        columns[f"{prefix}id"] = ids
    columns["distance"] = np.ascontiguousarray(pairs["distance"])
    write_table_file([pa.table(columns, metadata=ESTIMATED if are_estimates else None)], file, overwrite=True)
