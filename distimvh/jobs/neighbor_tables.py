"""Jobs that sum up each query's neighbours in one line of a table. The tasks do that, so no neighbour travels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.index.handle import Handle
from distimvh.index.rows.eligible import filtered
from distimvh.index.search.forms import MatchesForm
from distimvh.index.search.items import ItemReader
from distimvh.index.search.plan import Plan, Request, plan_nearest
from distimvh.jobs.map_reduce import Job, Piece, run_job, write_parts
from distimvh.jobs.searches import pieces_of_rows, runner_of
from distimvh.jobs.shuffle import StageFiles, run_stage, write_slices
from distimvh.jobs.sink import Sink
from distimvh.jobs.table_slices import as_slice, as_slices, read_tables
from distimvh.locations import Location, PathLike, locate
from distimvh.results.folder import is_folder
from distimvh.results.hits import Matches, WithItems, join
from distimvh.results.writers import table_writer

_RANGE_ROWS = 1 << 18
Summary = Callable[[Matches], pa.Table]  # Gives a line for each query. It is pickled into tasks.


@dataclass(frozen=True)
class _Lines:
    """Some lines of a job's table."""

    table: pa.Table

    def __len__(self) -> int:
        return len(self.table)

    def to_table(self) -> pa.Table:
        return self.table


@dataclass(frozen=True, eq=False)
class _Rows(WithItems):
    rows: np.ndarray
    items: pa.Table | None


def table_of_rows(neighbors: Matches, items: ItemReader, values: dict[str, Any]) -> pa.Table:
    """Return a line for each stored query: its row and id, the `values`, and its chosen columns."""
    assert neighbors.query_rows is not None
    return _Rows(neighbors.query_rows, items.of_rows(neighbors.query_rows))._table({}, values)


def plan_neighbors(handle: Handle, request: Request, k: int, options: dict[str, Any]) -> Plan[Matches]:
    """Plan a search in which each query keeps its k nearest rows, or as many as it has."""
    plan: Plan[Any] = plan_nearest(handle, request, k, **options)
    return replace(plan, form=MatchesForm(most=k))


def job_over_rows(handle: Handle, plan: Plan[Matches], record: dict[str, Any]) -> Job:
    """Return the job that runs `plan` with every row that passes the record's filter as a query."""
    snapshot = handle.snapshot
    with snapshot.reading():
        groups = handle.kind.row_groups(snapshot, filtered(snapshot, handle.parts, record["where"]), handle.runner)
    pieces = pieces_of_rows(plan, groups)
    return Job(handle, runner_of(plan), record | {"parts": len(pieces)}, pieces, join)


def run_summarised(job: Job, summary: Summary, output: PathLike | None, overwrite: bool) -> pa.Table | None:
    """Return the summaries of a job's searches, ordered by their first column; or write them to `output`."""
    if output is not None and not is_folder(output):
        table_writer(locate(output))  # Refuses an unknown extension before the work.
    pieces = [piece.wrapped(_summarise, summary) for piece in job.pieces]
    lines = run_job(replace(job, pieces=pieces, reduce=_in_order), output, overwrite)
    return None if lines is None else lines.table


def run_over_rows(job: Job, summary: Summary, output: PathLike | None, overwrite: bool) -> pa.Table | None:
    """Do as `run_summarised` for stored rows. Tasks sort a file's lines by row, so that the driver never holds them."""
    if output is None or is_folder(output):
        return run_summarised(job, summary, output, overwrite)
    handle, starts = job.handle, np.arange(0, max(1, job.handle.manifest.next_row), _RANGE_ROWS)
    sink = Sink(handle, len(starts), output, overwrite)
    with sink.folder(job.record) as folder:
        searches = [piece.wrapped(_send, summary, starts)._replace(size=1) for piece in job.pieces]
        sent = run_stage(handle, job.runner, "search", folder.work / "lines", searches)
        sorts = [Piece(partial(_receive, sent, number, len(starts))) for number in range(len(starts))]
        write_parts(handle, handle.runner, folder, sorts, "parts")
        return sink.deliver(folder)


def _send(search: Callable[[], Iterable[Matches]], summary: Summary, starts: np.ndarray, file: Location) -> None:
    """Write a search's lines, with a slice for each range of rows. A last slice holds the columns alone."""
    table = pa.concat_tables(map(summary, search())).sort_by("row")
    by_range = np.split(np.arange(len(table)), table["row"].to_numpy().searchsorted(starts[1:]))
    write_slices(file, [*as_slices(table, by_range), as_slice(table.schema.empty_table())])


def _receive(sent: StageFiles, number: int, n_ranges: int) -> list[pa.Table]:
    tables = read_tables(sent, number) or read_tables(sent.between(0, 1), n_ranges)
    return [pa.concat_tables(tables).sort_by("row")]


def _summarise(search: Callable[..., Iterable[Matches]], summary: Summary, **changes: Any) -> Iterator[_Lines]:
    return (_Lines(summary(neighbors)) for neighbors in search(**changes))


def _in_order(parts: Sequence[_Lines]) -> _Lines:
    table = pa.concat_tables(part.table for part in parts)
    return _Lines(table.sort_by(table.column_names[0]))
