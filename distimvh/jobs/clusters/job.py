"""The job of `cluster`: checking its options, and running k-means or communities into a sink."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError, TooManyMatchesError
from distimvh.index.handle import Handle
from distimvh.index.rows.eligible import ShardPart, count_eligible, filtered
from distimvh.index.search.joins import plan_near
from distimvh.index.search.plan import Request
from distimvh.jobs.clusters.communities import form_communities, rows_with_communities, write_neighborhoods
from distimvh.jobs.clusters.kmeans import KMeans
from distimvh.jobs.clusters.member_table import MemberTable, ReadMembers
from distimvh.jobs.clusters.members import ranks_by_size, read_members
from distimvh.jobs.clusters.ranges import RowRange, cut_into_ranges, results_in_order
from distimvh.jobs.clusters.summary import Summary, summarise
from distimvh.jobs.map_reduce import Piece
from distimvh.jobs.searches import pieces_of_rows, runner_of
from distimvh.jobs.shuffle import run_stage
from distimvh.jobs.sink import Sink
from distimvh.jobs.source_vectors import check_has_vectors, source_vectors
from distimvh.limits import whole_number
from distimvh.locations import Location, PathLike, locate

_DEFAULT_MIN_SIZE = 10
_MOST_BATCH_PAIRS = 20_000_000
Stages = Callable[[Location], list[ReadMembers]]  # Clusters the rows in a folder for work, and gives the parts.


def find_clusters(
    handle: Handle,
    *,
    k: int | None,
    max_distance: float | None,
    min_size: int | None,
    centroids: PathLike | None,
    where: Any,
    columns: str | Sequence[str] | None,
    output: PathLike | None,
    overwrite: bool,
) -> tuple[pa.Table | None, Summary]:
    """Return the table, or None if it went to `output`; and a summary. The options are as in `Index.cluster`."""
    if (k is None) == (max_distance is None):
        raise InputError("give one of -k (k=) and --max-distance (max_distance=)")
    if k is None and centroids is not None:
        raise InputError("communities have no centroids; --centroids (centroids=) goes with -k (k=)")
    if k is not None and min_size is not None:
        raise InputError("--min-size (min_size=) goes with --max-distance (max_distance=), and not with -k (k=)")
    check_has_vectors(handle)
    with handle.snapshot.reading():
        parts = filtered(handle.snapshot, handle.parts, where)
        ranges = cut_into_ranges(handle, parts)
        if max_distance is None:
            record, stages = _plan_kmeans(handle, parts, ranges, whole_number("k", k), centroids, overwrite)
        else:
            min_size = whole_number("min_size", _DEFAULT_MIN_SIZE if min_size is None else min_size)
            record, stages = _plan_communities(handle, parts, ranges, max_distance, min_size, where)
    table = MemberTable.named(handle.snapshot, ("cluster", "distance"), columns)
    record = {"command": "cluster", **record, "where": where, "parts": len(ranges)} | table.record
    sink = Sink(handle, len(ranges), output, overwrite)
    with sink.folder(record) as folder:
        if folder.missing(len(ranges)) or centroids is not None:
            table.write(handle, folder, stages(folder.work))
        return sink.deliver(folder), summarise(handle, [folder.part(number) for number in range(len(ranges))])


def _plan_kmeans(
    handle: Handle,
    parts: Sequence[ShardPart],
    ranges: list[RowRange],
    k: int,
    centroids: PathLike | None,
    overwrite: bool,
) -> tuple[dict[str, Any], Stages]:
    if centroids is not None and locate(centroids).suffix != ".npy":
        raise InputError(f"{centroids}: the centroids go to a .npy file")
    if k > (n_rows := count_eligible(parts, handle.runner)):
        raise InputError(f"k={k:,} is more than the {n_rows:,} rows to cluster")
    vectors = source_vectors(handle)

    def stages(work: Location) -> list[ReadMembers]:
        kmeans = KMeans(handle, vectors, ranges, n_rows, work)
        members = kmeans.assign(centres := kmeans.centres(k))
        ranks = ranks_by_size(kmeans.sizes(members, k))
        if centroids is not None:
            _save(centres[np.argsort(ranks)], locate(centroids), overwrite)
        return [partial(renumbered_members, file, ranks) for file in members]

    return {"k": k}, stages


def _save(centres: np.ndarray, file: Location, overwrite: bool) -> None:
    with file.writing(overwrite) as staged, staged.open("wb") as out:
        np.save(out, centres)


def renumbered_members(file: Location, numbers: np.ndarray) -> np.ndarray:
    """Return the members in a file of `KMeans.assign`, where centre c is now cluster `numbers[c]`."""
    members = read_members([file], 0)
    members["cluster"] = numbers[members["cluster"]]
    return members


def _plan_communities(
    handle: Handle, parts: Sequence[ShardPart], ranges: list[RowRange], max_distance: float, min_size: int, where: Any
) -> tuple[dict[str, Any], Stages]:
    if handle.kind.settings.metric == "ip":
        raise InputError(f"{handle.root} uses ip, which is no distance; for communities, build with cosine or l2")
    plan = plan_near(handle, Request(np.empty(0, np.int64), None, where), max_distance, None, _MOST_BATCH_PAIRS)
    groups = handle.kind.row_groups(handle.snapshot, parts, handle.runner)

    def stages(work: Location) -> list[ReadMembers]:
        pieces = [
            piece.wrapped(write_neighborhoods, min_size)._replace(size=1) for piece in pieces_of_rows(plan, groups)
        ]
        try:
            found = run_stage(handle, runner_of(plan), "search", work / "near", pieces)
        except TooManyMatchesError as error:
            raise TooManyMatchesError(
                f"{handle.root}: a batch of rows has over {_MOST_BATCH_PAIRS:,} neighbours within {max_distance:g}; "
                "lower the distance, where 0 means identical, or first delete the duplicates"
            ) from error
        edges = [0, *(span.stop for span in ranges)]
        forming = Piece(partial(form_communities, found, min_size, edges, work / "members"))
        (files,) = results_in_order(handle, handle.runner, "form communities", [forming])
        return [partial(rows_with_communities, files, number, span) for number, span in enumerate(ranges)]

    record = {"max distance": max_distance, "min size": min_size, "groups": [group.size for group in groups]}
    return record | {"estimates": getattr(plan.form, "are_estimates", None)}, stages
