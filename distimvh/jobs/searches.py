"""A search in pieces, each of which one task runs through the whole pipeline. Queries never pass through the driver."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from distimvh.errors import SourceChangedError
from distimvh.index.search import pipeline
from distimvh.index.search.batches import RowBatches, SourceBatches
from distimvh.index.search.close_calls import HeldByDriverError
from distimvh.index.search.plan import Plan
from distimvh.locations import Location
from distimvh.progress import listening, log, phase
from distimvh.ranges import in_steps
from distimvh.results.folder import PartsFolder
from distimvh.results.hits import Hits, Matches, join
from distimvh.results.writers import write_table_file
from distimvh.runners import Runner, ThreadRunner

_PIECE_QUERIES = 1 << 16


class Piece(NamedTuple):
    """A range of a source of queries; or what gives some stored rows."""

    queries: tuple[int, int] | Callable[[], np.ndarray]
    size: int


@dataclass(frozen=True)
class Job:
    plan: Plan[Any]  # With a runner for within a task.
    runner: Runner

    @classmethod
    def of(cls, plan: Plan[Any]) -> "Job":
        """The job of a plan. Arrays that only this process holds keep the work on its threads."""
        can_travel = plan.batches.can_travel and all(refiner.can_travel for refiner in plan.refiners)
        stays_here = not plan.runner.shares_memory and not can_travel
        return cls(replace(plan, runner=ThreadRunner(1), where=None), ThreadRunner() if stays_here else plan.runner)

    def pieces_of_queries(self) -> list[Piece]:
        spans = in_steps(0, len(self.plan.batches), _PIECE_QUERIES) or [(0, 0)]
        return [Piece(span, span[1] - span[0]) for span in spans]

    def gather(self, pieces: Sequence[Piece]) -> list[Hits | Matches]:
        return self._run(pieces, [None] * len(pieces))

    def write(self, pieces: Sequence[Piece], folder: PartsFolder) -> None:
        """A part for each piece that lacks one."""
        numbers = folder.missing(len(pieces))
        source = self.plan.batches.source if isinstance(self.plan.batches, SourceBatches) else None
        version = source.version() if source and source.origin else None
        if not self.runner.shares_memory:
            self.runner.check_reach([folder.marker, *(source.some_files() if source else [])])
        self._run([pieces[number] for number in numbers], [folder.part(number) for number in numbers])
        if source and version and source.version() != version:
            raise SourceChangedError(f"{source.name} changed while it was being read; search again with --overwrite")
        folder.finish()

    def _run(self, pieces: Sequence[Piece], files: Sequence[Location | None]) -> list[Any]:
        """Each piece's result, unless it has a file. A piece that turns out to need the driver's arrays runs here."""
        with phase("search", sum(piece.size for piece in pieces), "queries") as advance:
            tasks = [(self._for(piece, self.runner), piece, file) for piece, file in zip(pieces, files, strict=True)]
            answers: list[Any] = self.runner.run(_answer_piece, tasks, done=lambda i, _: advance(pieces[i].size))
            if returned := [number for number, answer in enumerate(answers) if answer is None]:
                here = ThreadRunner()
                tasks = [(self._for(pieces[number], here), pieces[number], files[number]) for number in returned]
                for number, answer in zip(returned, here.run(_answer_piece, tasks), strict=True):
                    answers[number] = answer
        for message in (message for _, warnings in answers for message in warnings):
            self.plan.warn(message)
        return [result for result, _ in answers]

    def _for(self, piece: Piece, runner: Runner) -> Plan[Any]:
        """The plan of one task."""
        plan, close_calls = replace(self.plan, warn=log.warning), self.plan.close_calls
        if not runner.shares_memory and close_calls and close_calls.vectors and not close_calls.vectors.is_stored:
            plan = replace(plan, close_calls=replace(close_calls, vectors=None))
        if not isinstance(piece.queries, tuple):
            return plan
        query_ids = plan.query_ids and plan.query_ids.between(*piece.queries)
        return replace(plan, batches=plan.batches.between(*piece.queries), query_ids=query_ids)


def _results(plan: Plan[Any], piece: Piece) -> Iterator[Hits | Matches]:
    if not isinstance(piece.queries, tuple):
        assert isinstance(plan.batches, RowBatches)
        plan = replace(plan, batches=replace(plan.batches, rows=piece.queries()))
    with listening(None):
        yield from pipeline.run(plan)


def _answer_piece(plan: Plan[Any], piece: Piece, file: Location | None) -> tuple[Any, list[str]] | None:
    """A piece's result, or None once it is in its file; and its warnings. None in all if it needs the driver."""
    warnings: list[str] = []
    results = _results(replace(plan, warn=warnings.append), piece)
    try:
        if file is None:
            return join(list(results)), warnings  # type: ignore[type-var]
        write_table_file((result.to_table() for result in results), file, overwrite=True)
    except HeldByDriverError:
        return None
    return None, warnings
