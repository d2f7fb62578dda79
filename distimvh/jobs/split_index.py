"""A search into a folder that splits the index, and not the queries, so that each part is read once a round.

Tasks cannot wait for each other, so the job goes in stages, through files. A piece of the queries runs its pipeline
up to the first round that has no results yet, and writes that round's scans. Then a task for each seat runs the scans
of all pieces, and writes their results. A pipeline is deterministic, so the next stage runs it again, one round
further. The driver sees no query.
"""

import hmac
import io
import os
import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distimvh.errors import DamagedError
from distimvh.index.kinds.searcher import Searcher
from distimvh.jobs.map_reduce import Job, map_pieces
from distimvh.jobs.shuffle import read_slice, write_slices
from distimvh.locations import Location
from distimvh.progress import Advance
from distimvh.ranges import in_steps
from distimvh.results.folder import PartsFolder
from distimvh.results.writers import write_table_file
from distimvh.runners import ThreadRunner
from distimvh.runners.base import Scan

_PIECES_AT_ONCE = 256  # A seat holds its results for all of them.
_SIGNATURE_BYTES = 32


@dataclass(frozen=True)
class _Exchange:
    """The files between the stages. They hold pickles, so each is signed by a key that travels only with the tasks.

    The searcher's large parts travel with the tasks too, and a pickle refers to them by number.
    """

    folder: Location
    key: bytes
    searcher: Searcher
    n_seats: int

    def scans(self, round_no: int, piece: int) -> Location:
        return self.folder / f"scans-{round_no}/{piece}"

    def results(self, round_no: int, seat: int) -> Location:
        return self.folder / f"results-{round_no}/{seat}"

    def write(self, file: Location, values: Iterable[list[Any]]) -> None:
        write_slices(file, [self._signed(value) if value else [] for value in values])

    def _signed(self, value: list[Any]) -> list[np.ndarray]:
        numbers = {id(part): number for number, part in enumerate(self.searcher.large_parts())}
        pickler = _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.numbers = numbers
        pickler.dump(value)
        data = buffer.getvalue()
        return [np.frombuffer(each, np.uint8) for each in (hmac.digest(self.key, data, "sha256"), data)]

    def read(self, file: Location, number: int) -> list[Any]:
        if not (raw := read_slice(file, number)):
            return []
        signature, data = raw[:_SIGNATURE_BYTES], raw[_SIGNATURE_BYTES:]
        if not hmac.compare_digest(signature, hmac.digest(self.key, data, "sha256")):
            raise DamagedError(f"{file}: is not what this job wrote; run the command again")
        unpickler = _Unpickler(io.BytesIO(data))
        unpickler.parts = self.searcher.large_parts()
        return unpickler.load()


class _Pickler(pickle.Pickler):
    numbers: dict[int, int]

    def persistent_id(self, value: Any) -> int | None:
        return self.numbers.get(id(value))


class _Unpickler(pickle.Unpickler):
    parts: Sequence[Any]

    def persistent_load(self, number: int) -> Any:
        return self.parts[number]


class _UnansweredError(Exception):
    """Stops a pipeline at a round of scans, which is the exception's argument."""


class _Replay(ThreadRunner):
    """The runner of one piece. It answers the first `n_answered` rounds from files, and stops at the next."""

    def __init__(self, exchange: _Exchange, piece: int, n_answered: int) -> None:
        super().__init__(1)
        self._exchange, self._piece, self._rounds = exchange, piece, iter(range(n_answered))

    @property
    def n_caches(self) -> int:
        return self._exchange.n_seats

    def scan(self, scans: Sequence[Scan]) -> list[Any]:
        if not scans:
            return []
        if (round_no := next(self._rounds, None)) is None:
            raise _UnansweredError(scans)
        files = {scan.seat: self._exchange.results(round_no, scan.seat) for scan in scans}
        results = {seat: iter(self._exchange.read(file, self._piece)) for seat, file in files.items()}
        return [next(results[scan.seat]) for scan in scans]


def _advance(
    work: Callable[..., Iterable[Any]], exchange: _Exchange, piece: int, round_no: int, part: Location
) -> bool:
    """Write a piece's part and return True; or else write the scans of its next round."""
    try:
        results = list(work(runner=_Replay(exchange, piece, round_no), searcher=exchange.searcher))
    except _UnansweredError as stop:
        by_seat: list[list[Scan]] = [[] for _ in range(exchange.n_seats)]
        for scan in stop.args[0]:
            by_seat[scan.seat].append(scan)
        exchange.write(exchange.scans(round_no, piece), by_seat)
        return False
    write_table_file((result.to_table() for result in results), part, overwrite=True)
    return True


def _scan_seat(exchange: _Exchange, seat: int, round_no: int, pending: Sequence[int]) -> None:
    """Run one seat's scans for the `pending` pieces, one after another, while its part of the index is in the cache."""

    def results(piece: int) -> list[Any]:
        scans = exchange.read(exchange.scans(round_no, piece), seat) if piece in pending else []
        return [scan.function(*scan.arguments) for scan in scans]

    exchange.write(exchange.results(round_no, seat), map(results, range(pending[-1] + 1)))


def write_by_seats(
    searcher: Searcher, n_seats: int, job: Job, folder: PartsFolder, missing: Sequence[int], advance: Advance
) -> None:
    """Write a folder's `missing` parts. Each piece's work must take the keywords `runner` and `searcher`."""
    folder.make_work_private()
    for start, stop in in_steps(0, len(missing), _PIECES_AT_ONCE):
        exchange = _Exchange(folder.work / os.urandom(8).hex(), os.urandom(32), searcher, n_seats)
        numbers, pending, round_no = missing[start:stop], list(range(stop - start)), 0
        while pending:
            pieces = [
                job.pieces[numbers[piece]].wrapped(_advance, exchange, piece, round_no, folder.part(numbers[piece]))
                for piece in pending
            ]
            are_done = map_pieces(job.handle, job.runner, pieces, lambda size: None)
            advance(sum(piece.size for piece, is_done in zip(pieces, are_done, strict=True) if is_done))
            if pending := [piece for piece, is_done in zip(pending, are_done, strict=True) if not is_done]:
                job.runner.run(
                    _scan_seat, [(exchange, seat, round_no, pending) for seat in range(n_seats)], sticky=True
                )
            round_no += 1
        exchange.folder.delete()
