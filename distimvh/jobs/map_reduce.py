"""The one map and reduce. A job is pieces of work, a task for each piece, and a function that reduces the results.

A job's sink is a folder, whose parts the tasks write and a rerun resumes; or the reduced result, in a file or in
memory. A job that goes in stages ends in `write_parts`, and has the same three sinks by `sink.py`.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from distimvh.digests import digest_bytes
from distimvh.errors import SourceChangedError
from distimvh.index.handle import Handle
from distimvh.index.search.close_calls import HeldByDriverError
from distimvh.locations import Location, PathLike, locate
from distimvh.progress import Advance, collecting_warnings, listening, phase
from distimvh.results.folder import PartsFolder, is_folder
from distimvh.results.writers import results_writer, write_results, write_table_file
from distimvh.runners import Runner
from distimvh.runners.base import when_computed
from distimvh.sources.base import Source


class Piece(NamedTuple):
    """The work of one task, which advances the progress by `size`.

    `work` is pickled to a worker. If `work` raises `HeldByDriverError` there, `work_here` runs on the driver instead. A
    runner that shares the driver's memory runs `work_here` from the start. Either may be a Dask `Delayed` that gives
    the function, which the runner computes first.
    """

    work: Callable[..., Any]
    size: int = 1
    work_here: Callable[..., Any] | None = None

    def wrapped(self, outer: Callable[..., Any], *arguments: Any) -> "Piece":
        """Return a piece that wraps this piece's work, by calling `outer(work, *arguments)`."""
        here = None if self.work_here is None else when_computed(partial, outer, self.work_here, *arguments)
        return Piece(when_computed(partial, outer, self.work, *arguments), self.size, here)


@dataclass(frozen=True)
class Job:
    """A map and reduce over one version of an index.

    Each piece's work yields results that have `to_table()`, and `reduce` makes one result of all those results.
    `record` names all that the results depend on beside the index's version. `source` is any source that the tasks
    read. `write_parts` takes the job, its folder, the numbers of the missing parts and the progress; by default each
    piece is one task.
    """

    handle: Handle
    runner: Runner
    record: dict[str, Any]
    pieces: Sequence[Piece]
    reduce: Callable[[list[Any]], Any]
    source: Source | None = None
    write_parts: Callable[["Job", PartsFolder, Sequence[int], Advance], None] | None = None


def run_job(job: Job, output: PathLike | None, overwrite: bool) -> Any:
    """Return the job's reduced result, or write its results to a file or a folder and return None."""
    if output is not None and is_folder(output):
        return _write_folder(job, claim_folder(job.handle, job.record, output, overwrite))
    if output is not None:
        results_writer(locate(output))  # Refuses an unknown extension before the work.
    with phase("search", sum(piece.size for piece in job.pieces), "queries") as advance:
        results = map_pieces(job.handle, job.runner, [piece.wrapped(_listed) for piece in job.pieces], advance)
    reduced = job.reduce([result for own in results for result in own])
    if output is None:
        return reduced
    write_results([reduced], output, overwrite)
    return None


def claim_folder(handle: Handle, record: dict[str, Any], output: PathLike, overwrite: bool) -> PartsFolder:
    """Take the folder `output` for a job on this version of the index. Another job's folder needs `overwrite`."""
    version = {"index version": handle.manifest.version, "index": handle.manifest.commit}
    record = record | {"where": describe_filter(record.get("where"))}
    return PartsFolder.claim(output, {"command": record["command"]} | version | record, overwrite)


def describe_filter(where: Any) -> Any:
    """Return a user's filter in the form that a job's record holds.

    A pyarrow expression becomes a digest of its bytes, since its text leaves out the middle of a long list of values.
    """
    if isinstance(where, list | tuple):
        return type(where)(map(describe_filter, where))
    return where if where is None or isinstance(where, str) else digest_bytes(pickle.dumps(where))


def _write_folder(job: Job, folder: PartsFolder) -> None:
    job.runner.check_reach([folder.marker], job.source)
    missing = folder.missing(len(job.pieces))
    with phase("search", sum(job.pieces[n].size for n in missing), "queries") as advance, _unchanged(job.source):
        (job.write_parts or _write_results)(job, folder, missing, advance)
    folder.finish()


def _write_results(job: Job, folder: PartsFolder, missing: Sequence[int], advance: Advance) -> None:
    pieces = [job.pieces[number].wrapped(_as_tables).wrapped(_write_part, folder.part(number)) for number in missing]
    map_pieces(job.handle, job.runner, pieces, advance)


def write_parts(
    handle: Handle, runner: Runner, folder: PartsFolder, pieces: Sequence[Piece], unit: str = "rows"
) -> None:
    """Write each missing part of a folder in a task. Part i holds the tables that piece i's work yields."""
    runner.check_reach([folder.marker])
    pending = [pieces[number].wrapped(_write_part, folder.part(number)) for number in folder.missing(len(pieces))]
    with handle.snapshot.reading(), phase("write", sum(piece.size for piece in pending), unit) as advance:
        map_pieces(handle, runner, pending, advance)


@contextmanager
def _unchanged(source: Source | None) -> Iterator[None]:
    """Fail if a source's files change while tasks read them."""
    version = source.version() if source is not None and source.origin else None
    yield
    if source is not None and version and source.version() != version:
        raise SourceChangedError(f"{source.name} changed while it was being read; search again with --overwrite")


def map_pieces(handle: Handle, runner: Runner, pieces: Sequence[Piece], advance: Advance) -> list[Any]:
    """Run each piece in a task, and return the results in order. Each distinct warning is logged once, here."""
    works = [
        piece.work_here if runner.shares_memory and piece.work_here is not None else piece.work for piece in pieces
    ]
    done: list[Any] = runner.run(_do, [(work,) for work in works], done=lambda number, _: advance(pieces[number].size))
    returned = [number for number, outcome in enumerate(done) if outcome is None]
    again = runner.in_process().run(_do, [(pieces[number].work_here,) for number in returned])
    for number, outcome in zip(returned, again, strict=True):
        done[number] = outcome
    for _, warnings in done:
        for message in warnings:
            handle.warn_once(message)
    return [result for result, _ in done]


def _do(work: Callable[[], Any]) -> tuple[Any, list[str]] | None:
    """Run a piece's work, and return its result and warnings; or None if the work must run on the driver."""
    try:
        with listening(None), collecting_warnings() as warnings:
            return work(), warnings
    except HeldByDriverError:
        return None


def _listed(work: Callable[[], Iterable[Any]]) -> list[Any]:
    return list(work())


def _as_tables(work: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    return (result.to_table() for result in work())


def _write_part(work: Callable[[], Iterable[Any]], file: Location) -> None:
    write_table_file(work(), file, overwrite=True)
