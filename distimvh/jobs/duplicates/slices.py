"""Files by which one stage's tasks hand data to the next's: a slice for each of those, after their offsets."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.runners import Runner


def write_slices(file: Location, slices: Sequence[Sequence[np.ndarray]]) -> None:
    """Each slice is some arrays, one after another."""
    offsets = 8 * (len(slices) + 1) + np.cumsum([0, *(sum(array.nbytes for array in arrays) for arrays in slices)])
    file.write(offsets.astype("<i8").tobytes(), *(array.tobytes() for arrays in slices for array in arrays))


def read_slice(file: Location, number: int) -> bytes:
    start, stop = np.frombuffer(file.read(8 * number, 8 * number + 16), "<i8").tolist()
    return file.read(start, stop) if start < stop else b""


def run_stage(
    runner: Runner, name: str, folder: Location, task: Callable[..., None], arguments: Sequence[tuple[Any, ...]]
) -> list[Location]:
    """Have `task(file, *arguments[i])` write file i, unless an earlier run did. Returns all the files."""
    files, done = [folder / str(number) for number in range(len(arguments))], set(folder.children())
    tasks = [(file, *own) for file, own in zip(files, arguments, strict=True) if file.name not in done]
    with phase(name, len(tasks), "parts") as advance:
        runner.run(task, tasks, done=lambda number, _: advance(1))
    return files
