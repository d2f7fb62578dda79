"""Outlier scores: each row's mean distance to its k nearest other rows."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.search.items import ItemReader
from distimvh.index.search.plan import Request
from distimvh.index.search.requests import EVERY_ROW
from distimvh.jobs.neighbor_tables import job_over_rows, plan_neighbors, run_over_rows, table_of_rows
from distimvh.locations import PathLike
from distimvh.results.hits import Matches


def score_outliers(
    handle: Handle, k: int, where: Any, columns: Any, options: dict[str, Any], output: PathLike | None, overwrite: bool
) -> pa.Table | None:
    """Return the table of scores, or write it to `output`. A filter limits both the rows and their neighbours."""
    if options["rerank"] is None:
        try:
            handle.kind.allow_distances()
        except InputError:
            raise InputError(
                "this index's codes give no distances between vectors; pass --rerank (rerank=) to measure them"
            ) from None
    plan = plan_neighbors(handle, Request(EVERY_ROW, None, where), k, options)
    job = job_over_rows(handle, plan, {"command": "outliers", **options, "k": k, "where": where, "columns": columns})
    return run_over_rows(job, partial(_scores, ItemReader(handle.snapshot, columns)), output, overwrite)


def _scores(items: ItemReader, neighbors: Matches) -> pa.Table:
    """Return each row's mean distance. A row with no neighbour has a null score."""
    counts = np.diff(neighbors.offsets)
    sums = np.bincount(np.repeat(np.arange(len(counts)), counts), neighbors.distances, minlength=len(counts))
    return table_of_rows(neighbors, items, {"score": pa.array(sums / np.maximum(counts, 1), mask=counts == 0)})
