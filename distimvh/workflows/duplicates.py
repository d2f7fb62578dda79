"""What the command `duplicates` says of the rows that it found."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.search.items import ItemReader
from distimvh.jobs.duplicates.job import find_duplicates
from distimvh.jobs.duplicates.rule import PairTable, item_columns
from distimvh.locations import PathLike, locate
from distimvh.storage.commits import read_manifest
from distimvh.workflows.nearness import examples, histogram, nearest_pairs, plot_histogram
from distimvh.workflows.plots import require_matplotlib


def report_nearness(
    handle: Handle, *, where: Any, since: int | None, same: Any, columns: Any, plots: PathLike | None
) -> dict[str, Any]:
    """Return the facts by which to choose a threshold: a histogram, and some pairs from each of its bins."""
    if plots:
        require_matplotlib()
    if (has_distances := _has_distances(handle)) and handle.kind.settings.metric == "ip":
        raise InputError(f"{handle.root} uses ip, which is no distance; for duplicates, build with cosine or l2")
    table = PairTable(handle.snapshot, item_columns(handle.snapshot, columns))
    pairs, n_rows = nearest_pairs(handle, where, read_manifest(handle.root, since).next_row if since else 0, same)
    bins = histogram(pairs["distance"])
    if plots and bins:
        plot_histogram(bins, locate(plots))
    shown = examples(pairs, bins)

    def described(rows: np.ndarray) -> list[dict[str, Any]]:
        items = json.loads(json.dumps(table.items(rows).to_pylist(), default=str))
        return [{"row": row} | own for row, own in zip(rows.tolist(), items, strict=True)]

    lines = zip(shown["distance"].tolist(), described(shown["row"]), described(shown["other"]), strict=True)
    return {
        "version": handle.manifest.version,
        "rows": n_rows,
        "option": "--max-distance" if has_distances else "--radius",
        "histogram": bins,
        "pairs": [{"distance": distance, "row": row, "nearest": nearest} for distance, row, nearest in lines],
    }


def _has_distances(handle: Handle) -> bool:
    try:
        handle.kind.allow_distances()
    except InputError:
        return False
    return True


def report_duplicates(handle: Handle, *, plots: PathLike | None, **options: Any) -> dict[str, Any]:
    """`find_duplicates`, and the facts that the command prints."""
    if plots:
        require_matplotlib()
    searched = replace(handle)  # It stays at this version if the duplicates are deleted.
    found = find_duplicates(handle, **options)
    since = read_manifest(handle.root, options["since"]).next_row if options["since"] else 0
    pairs, n_rows = nearest_pairs(searched, options["where"], since, options["same"])
    bins, rows = histogram(pairs["distance"]), np.array([row for row, _ in found.groups], np.int64)
    if plots and bins:
        plot_histogram(bins, locate(plots))
    ids = ItemReader(searched.snapshot, None).ids_of(rows)
    return {
        "version": handle.manifest.version,
        "rows": n_rows,
        "dropped": found.n_dropped,
        "share_dropped": found.n_dropped / max(n_rows, 1),
        "deleted": found.outcome.rows,
        "distances_are_estimates": found.are_estimates,
        "largest_groups": [
            {"kept_row": row, "kept_id": None if ids is None else ids[number], "duplicates": count}
            for number, (row, count) in enumerate(found.groups)
        ],
        "histogram": bins,
    }
