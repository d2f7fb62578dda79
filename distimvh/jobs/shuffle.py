"""The shuffle between two stages of a job. Each task writes one file, with a slice for each task of the next stage."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from distimvh.index.handle import Handle
from distimvh.jobs.map_reduce import Piece, map_pieces
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.runners import Runner


def write_slices(file: Location, slices: Sequence[Sequence[np.ndarray]]) -> None:
    """Write a file of slices behind a table of their byte offsets. A slice is the bytes of its arrays, joined."""
    offsets = 8 * (len(slices) + 1) + np.cumsum([0, *(sum(array.nbytes for array in arrays) for arrays in slices)])
    file.write(offsets.astype("<i8").tobytes(), *(array.tobytes() for arrays in slices for array in arrays))


def read_slice(file: Location, number: int) -> bytes:
    """Return one slice of a file that `write_slices` wrote."""
    start, stop = np.frombuffer(file.read(8 * number, 8 * number + 16), "<i8").tolist()
    return file.read(start, stop) if start < stop else b""


@dataclass(frozen=True)
class StageFiles:
    """The files that a stage's tasks wrote, by task number. A task that is sent these is sent no list of names."""

    folder: Location
    numbers: range

    def __iter__(self) -> Iterator[Location]:
        return (self.folder / str(number) for number in self.numbers)

    def between(self, start: int, stop: int) -> "StageFiles":
        return StageFiles(self.folder, self.numbers[start:stop])


def run_stage(handle: Handle, runner: Runner, name: str, folder: Location, pieces: Sequence[Piece]) -> StageFiles:
    """Call each piece's `work` with a file to write, unless an earlier run wrote that file. Returns all the files."""
    files, done = StageFiles(folder, range(len(pieces))), set(folder.children())
    pending = [piece.wrapped(_write, file) for piece, file in zip(pieces, files, strict=True) if file.name not in done]
    with phase(name, len(pending), "parts") as advance:
        map_pieces(handle, runner, pending, advance)
    return files


def _write(work: Callable[[Location], None], file: Location) -> None:
    work(file)
