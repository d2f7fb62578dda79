"""The rule: rows are taken in order, and a row is dropped if a kept, earlier row lies within the distance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distimvh.index.kinds.pairs import Proposals, joined
from distimvh.index.rows.fetch import chosen_fields, fetch_shown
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


@dataclass(frozen=True)
class PairTable:
    """Makes the table of pairs of a dropped row and a kept row, with the item `columns` of both."""

    snapshot: Snapshot
    columns: tuple[str, ...] = ()
    are_estimates: bool = False

    def of(self, pairs: np.ndarray) -> pa.Table:
        own, kept = self.items(pairs["row"]), self.items(pairs["other"])
        table = {"row": np.ascontiguousarray(pairs["row"]), "id": own["id"]}
        table |= {"kept_row": np.ascontiguousarray(pairs["other"]), "kept_id": kept["id"]}
        table["distance"] = np.ascontiguousarray(pairs["distance"])
        for name in self.columns:
            heading = name
            while heading in table or f"kept_{heading}" in table:
                heading = f"item_{heading}"
            table |= {heading: own[name], f"kept_{heading}": kept[name]}
        return pa.table(table, metadata=ESTIMATED if self.are_estimates else None)

    def items(self, rows: np.ndarray) -> pa.Table:
        """Return the id and the `columns` of some rows. An index without ids has null ids."""
        return fetch_shown(self.snapshot, rows, self.columns, pa.large_string())


def item_columns(snapshot: Snapshot, columns: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return the index's own names of the user's `columns`, without the id. An unknown name is an error."""
    return tuple(field.name for field in chosen_fields(snapshot, columns) if field.name != "id") if columns else ()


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


def apply_rule(file: Location, table: PairTable, rows: RowRange, search: KeptSearch | None) -> None:
    """Write the part of a range of rows. A `search` is needed unless every row has all its pairs."""
    pairs = _dropping_pairs(rows, search, table.snapshot.manifest.next_row)
    write_table_file([table.of(pairs)], file, overwrite=True)
