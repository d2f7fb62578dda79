"""What the command `duplicates` says of the rows that it found."""

from dataclasses import replace
from typing import Any

import numpy as np

from distimvh.index.handle import Handle
from distimvh.index.search.items import ItemReader
from distimvh.jobs.duplicates.job import find_duplicates
from distimvh.locations import PathLike, locate
from distimvh.storage.commits import read_manifest
from distimvh.workflows.nearness import histogram, nearest_distances, plot_histogram
from distimvh.workflows.plots import require_matplotlib


def report_duplicates(handle: Handle, *, plots: PathLike | None, **options: Any) -> dict[str, Any]:
    """`find_duplicates`, and the facts that the command prints."""
    if plots:
        require_matplotlib()
    searched = replace(handle)  # It stays at this version if the duplicates are deleted.
    found = find_duplicates(handle, **options)
    since = read_manifest(handle.root, options["since"]).next_row if options["since"] else 0
    distances, n_rows = nearest_distances(searched, options["where"], since)
    bins, rows = histogram(distances), np.array([row for row, _ in found.groups], np.int64)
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
