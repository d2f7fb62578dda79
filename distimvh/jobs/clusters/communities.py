"""Communities: the largest neighbourhood first, and then what is left of each further one, if that is large enough.

Tasks join their rows with the index, and write the large neighbourhoods in order of size. The driver merges those
files as streams. It holds a byte for each row, and the size of each community.
"""

import heapq
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from distimvh.jobs.clusters.members import MEMBER, NO_CLUSTER, make_members, read_members
from distimvh.jobs.clusters.ranges import RowRange
from distimvh.jobs.shuffle import StageFiles, read_slice, write_slices
from distimvh.locations import Location

_SLICE_MEMBERS = 1 << 12
_HELD_MEMBERS = 1 << 20


def write_neighborhoods(search: Callable[[], Iterable[Any]], min_size: int, file: Location) -> None:
    """Write each neighbourhood of at least `min_size` rows that a join finds, by falling size and then by row.

    A neighbourhood's "cluster" is its central row, which is a member too. The first slice counts the further slices.
    """
    found = [np.empty(0, MEMBER)]
    for matches in search():
        counts = np.diff(matches.offsets)
        if (is_large := counts + 1 >= min_size).any():
            centres = matches.query_rows[is_large]
            hits = make_members(matches.rows, np.repeat(matches.query_rows, counts), matches.distances)
            found += [make_members(centres, centres, 0), hits[np.repeat(is_large, counts)]]
    members = np.concatenate(found)
    _, places, sizes = np.unique(members["cluster"], return_inverse=True, return_counts=True)
    members = members[np.lexsort((places, -sizes[places]))]
    starts = np.flatnonzero(np.diff(members["cluster"])) + 1
    slices = np.split(members, starts[np.diff(starts // _SLICE_MEMBERS, prepend=0) > 0]) if len(members) else []
    write_slices(file, [[np.array([len(slices)], "<i8")], *([each] for each in slices)])


def _neighborhoods(file: Location) -> Iterator[np.ndarray]:
    for number in range(int.from_bytes(read_slice(file, 0), "little")):
        members = read_members([file], 1 + number)
        yield from np.split(members, np.flatnonzero(np.diff(members["cluster"])) + 1)


def form_communities(
    found: StageFiles, min_size: int, ranges: Sequence[RowRange], folder: Location
) -> tuple[StageFiles, np.ndarray]:
    """Write the members of the communities to files in `folder`. Returns the files, and each community's size."""
    is_free, sizes = np.ones(ranges[-1].stop, bool), array("q")
    held, n_held, n_files = [np.empty(0, MEMBER)], 0, 0
    for near in heapq.merge(*map(_neighborhoods, found), key=lambda near: (-len(near), int(near["cluster"][0]))):
        members = near[is_free[near["row"]]]
        if len(members) < min_size:
            continue
        is_free[members["row"]], members["cluster"] = False, len(sizes)
        sizes.append(len(members))
        held.append(members)
        if (n_held := n_held + len(members)) >= _HELD_MEMBERS:
            _write_by_range(np.concatenate(held), ranges, folder / str(n_files))
            held, n_held, n_files = held[:1], 0, n_files + 1
    _write_by_range(np.concatenate(held), ranges, folder / str(n_files))
    return StageFiles(folder, range(n_files + 1)), np.array(sizes, np.int64)


def _write_by_range(members: np.ndarray, ranges: Sequence[RowRange], file: Location) -> None:
    members = members[np.argsort(members["row"])]
    cuts = members["row"].searchsorted([span.start for span in ranges[1:]])
    write_slices(file, [[each] for each in np.split(members, cuts)])


def rows_with_communities(files: StageFiles, number: int, span: RowRange, ranks: np.ndarray) -> np.ndarray:
    """Return every eligible row of range `number` as a member: of its community's rank, or of `NO_CLUSTER`."""
    rows, members = span.rows(), read_members(files, number)
    members["cluster"] = ranks[members["cluster"]]
    everyone = make_members(rows, NO_CLUSTER, np.nan)
    everyone[rows.searchsorted(members["row"])] = members
    return everyone
