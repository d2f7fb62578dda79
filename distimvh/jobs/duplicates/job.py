"""The job of `duplicates`: checking its options, sending its parts to a sink, and deleting what it found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from distimvh.errors import ConflictError, InputError
from distimvh.index.handle import Handle
from distimvh.index.rows.eligible import filtered
from distimvh.index.rows.pair_keys import KeyColumns
from distimvh.index.search.joins import vectors_if_at_hand
from distimvh.index.write.rebase import rows_lost
from distimvh.index.write.transaction import Outcome, Update, update
from distimvh.jobs.duplicates.best_copy import BestCopySearch
from distimvh.jobs.duplicates.ranked import Preference
from distimvh.jobs.duplicates.rule import item_columns
from distimvh.jobs.duplicates.stages import Criterion, DuplicateSearch
from distimvh.jobs.duplicates.tally import tally
from distimvh.jobs.map_reduce import describe_filter
from distimvh.jobs.sink import Sink
from distimvh.jobs.source_vectors import source_vectors
from distimvh.limits import distance_limit, share, whole_number
from distimvh.locations import PathLike
from distimvh.storage.commits import read_manifest
from distimvh.storage.manifest import Manifest
from distimvh.storage.row_set import RowSet
from distimvh.storage.snapshot import Snapshot


@dataclass(frozen=True)
class Duplicates:
    """The result of `find_duplicates`.

    `table` is None if the table went to an output. `groups` has (kept row, number of duplicates) for the kept rows with
    the most duplicates.
    """

    table: pa.Table | None
    n_dropped: int
    groups: list[tuple[int, int]]
    are_estimates: bool
    outcome: Outcome


def _criterion(handle: Handle, max_distance: Any, radius: Any, where: Any, since: Any) -> Criterion:
    if (max_distance is None) == (radius is None):
        raise InputError("give one of --max-distance (max_distance=) and --radius (radius=)")
    if radius is not None:
        handle.kind.allow_bare_codes("--radius")
        radius = whole_number("radius", radius, 0)
    else:
        handle.kind.allow_distances()
        if handle.kind.settings.metric == "ip":
            raise InputError(f"{handle.root} uses ip, which is no distance; for duplicates, build with cosine or l2")
        max_distance = distance_limit(max_distance, handle.kind.settings.metric)
    filtered(handle.snapshot, [], where)  # A wrong filter fails before any output is made.
    if since is None:
        return Criterion(max_distance, radius, where, 0)
    earlier = read_manifest(handle.root, whole_number("since, which is a version,", since, 1, handle.manifest.version))
    if earlier.lineage != handle.manifest.lineage:
        raise InputError(f"{handle.root} has been rebuilt since version {since}; leave out --since (since=)")
    return Criterion(max_distance, radius, where, earlier.next_row)


def delete_rows(handle: Handle, dropped: RowSet, kept: RowSet) -> Outcome:
    """Delete the dropped rows in one commit. Fails if another writer has deleted a row that stands for duplicates."""
    searched, n_deleted = handle.snapshot, 0

    def attempt(transaction: Update) -> bool:
        def change(now: Snapshot) -> Manifest | None:
            nonlocal n_deleted
            lost = rows_lost(searched, now)
            rows = dropped - lost
            if (n_deleted := len(rows)) and len(kept - lost) < len(kept):
                raise ConflictError(f"{now.root}: another writer has deleted rows that were to be kept; run this again")
            return transaction.with_tombstones(now.manifest, added=rows) if n_deleted else None

        return transaction.apply("delete", change)

    return Outcome(update(handle, attempt), n_deleted)


def find_duplicates(
    handle: Handle,
    *,
    max_distance: float | None,
    radius: int | None,
    where: Any,
    since: int | None,
    keep_highest: str | None,
    keep_lowest: str | None,
    same: str | Sequence[str] | None,
    columns: str | Sequence[str] | None,
    delete: bool,
    max_drop: float,
    output: PathLike | None,
    overwrite: bool,
) -> Duplicates:
    """Find an index's duplicates, and write or delete them if asked. The options are as in `Index.duplicates`."""
    criterion = _criterion(handle, max_distance, radius, where, since)
    keys = tuple(field.name for field in KeyColumns.named(handle.snapshot, same, "same").fields)
    criterion = replace(criterion, same=keys, columns=item_columns(handle.snapshot, columns))
    preference = Preference.named(handle.snapshot, keep_highest, keep_lowest)
    share("max_drop", max_drop)
    handle.check_workers()
    search: DuplicateSearch | BestCopySearch
    if preference:
        search = BestCopySearch(handle, criterion, None if radius is not None else source_vectors(handle), preference)
    else:
        search = DuplicateSearch(handle, criterion, None if radius is not None else vectors_if_at_hand(handle))
    if delete and search.are_estimates:
        raise InputError(f"--delete needs exact distances, and so the source of {handle.root}; restore or relink it")
    settings = vars(replace(criterion, where=str(describe_filter(where)))) | {"ranges": search.edges.tolist()}
    record = {"command": "duplicates", **settings, "estimates": search.are_estimates, "algorithm": 3}
    record["preference"] = preference and vars(preference)
    sink = Sink(handle, len(search.edges) - 1, output, overwrite)
    with sink.folder(record) as folder:
        dropped = search.run(folder)
        groups, table = tally(handle, folder, search.edges), sink.deliver(folder)
    if delete and len(dropped) > max_drop * handle.manifest.n_rows:
        raise InputError(
            f"{handle.root}: this would drop {len(dropped):,} of {handle.manifest.n_rows:,} rows, so nothing "
            "was deleted. The limit is a distance, where 0 means identical, and not a similarity; check it, or raise "
            f"--max-drop (max_drop=) from {max_drop:g}"
        )
    outcome = delete_rows(handle, dropped, groups.kept) if delete else Outcome(False)
    return Duplicates(table, len(dropped), groups.largest, search.are_estimates, outcome)
