"""Sending a search's results to a file, or to a folder of parts that tasks write."""

from typing import Any

import numpy as np

from distimvh.digests import digest_bytes
from distimvh.index.handle import Handle
from distimvh.index.originals.content import read_content
from distimvh.index.search import pipeline
from distimvh.index.search.batches import SourceBatches
from distimvh.index.search.plan import Plan
from distimvh.jobs.graph import gather_graph, plan_graph
from distimvh.jobs.searches import Job
from distimvh.locations import PathLike, locate
from distimvh.results.folder import PartsFolder, is_folder
from distimvh.results.hits import Hits
from distimvh.results.writers import results_writer, write_results


def job_record(handle: Handle, command: str, settings: dict[str, Any]) -> dict[str, Any]:
    """All that a folder's parts depend on."""
    return {"command": command, "index version": handle.manifest.version, "index": handle.manifest.commit} | settings


def write_search(handle: Handle, plan: Plan[Any], settings: dict[str, Any], output: PathLike, overwrite: bool) -> int:
    """Run a search into a file or a folder, and return the number of queries."""
    if not is_folder(output):
        return write_results(pipeline.run(plan), output, overwrite)
    if isinstance(plan.batches, SourceBatches):
        queries = read_content(plan.batches.source, handle.runner)
    else:
        queries = digest_bytes(np.ascontiguousarray(plan.batches.rows))
    record = {"queries": queries, "query ids": plan.query_ids and plan.query_ids.digest()}
    record["estimates"] = getattr(plan.form, "are_estimates", None)
    job = Job.of(plan)
    job.write(
        job.pieces_of_queries(), PartsFolder.claim(output, job_record(handle, "search", settings | record), overwrite)
    )
    return len(plan.batches)


def make_graph(
    handle: Handle, k: int, where: Any, effort: dict[str, Any], output: PathLike | None, overwrite: bool
) -> Hits | None:
    """Return the graph, or write it to `output`.

    A single file is in row order, so the graph must first fit in memory. A folder's parts are in any order.
    """
    if output is not None and not is_folder(output):
        results_writer(locate(output))  # Refuses an unknown extension before the work.
    job, pieces = plan_graph(handle, k, where=where, **effort)
    if output is None:
        return gather_graph(job, pieces)
    if is_folder(output):
        record = job_record(handle, "graph", effort | {"k": k, "where": where, "parts": len(pieces)})
        job.write(pieces, PartsFolder.claim(output, record, overwrite))
    else:
        write_results([gather_graph(job, pieces)], output, overwrite)
    return None
