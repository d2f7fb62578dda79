"""What the command `cluster` says of the clusters that it found."""

from typing import Any

import numpy as np

from distimvh.index.handle import Handle
from distimvh.index.rows.fetch import chosen_fields, fetch_items
from distimvh.jobs.clusters.job import find_clusters
from distimvh.jobs.clusters.summary import N_SHOWN
from distimvh.locations import PathLike, locate
from distimvh.results.writers import json_rows
from distimvh.workflows.plots import Line, draw, require_matplotlib


def report_clusters(handle: Handle, *, plots: PathLike | None, **options: Any) -> dict[str, Any]:
    """Run `find_clusters`, draw the sizes if asked, and return the facts that the command prints."""
    if plots:
        require_matplotlib()
    summary, snapshot = find_clusters(handle, **options)[1], handle.snapshot
    sizes, rows = summary.sizes.tolist(), summary.central["row"].copy()
    items: list[dict[str, Any]] = [{}] * len(rows)
    if snapshot.has_ids or options["columns"]:
        with snapshot.reading():
            items = list(json_rows(fetch_items(snapshot, rows, chosen_fields(snapshot, options["columns"]))))
    largest = [{"cluster": number, "size": size, "central": []} for number, size in enumerate(sizes[:N_SHOWN])]
    for (row, cluster, distance), item in zip(summary.central.tolist(), items, strict=True):
        largest[cluster]["central"].append({"row": row, "distance": distance} | item)
    if plots and sizes:
        panels = {"": [Line("size", list(range(1, len(sizes) + 1)), sizes)]}
        draw(locate(plots) / "sizes.png", "The clusters, largest first", "rank", "rows", panels, log_x=10)
    spread = {"largest": sizes[0], "median": int(np.median(sizes)), "smallest": sizes[-1]} if sizes else {}
    counts = {"rows": summary.n_rows, "clusters": len(sizes), "rows_in_clusters": sum(sizes)}
    return {"version": handle.manifest.version, **counts, "sizes": spread, "largest_clusters": largest}
