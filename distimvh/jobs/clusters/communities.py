"""Communities: the largest neighbourhood first, and then what is left of each further one, if that is large enough.

Tasks join their rows with the index, and write the large neighbourhoods in order of size. One task then merges
those files as streams. That task holds a bit for each row, and the size of each community.
"""

import heapq
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from distimvh.jobs.clusters.members import MEMBER, NO_CLUSTER, make_members, ranks_by_size, read_members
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


class _Neighborhood(NamedTuple):
    """A neighbourhood's place in the order, its members, and each member's byte and bit in a bitmap of rows."""

    order: tuple[int, int]
    members: np.ndarray
    places: np.ndarray
    bits: np.ndarray


def _neighborhoods(file: Location) -> Iterator[_Neighborhood]:
    for number in range(int.from_bytes(read_slice(file, 0), "little")):
        members = read_members([file], 1 + number)
        places, bits = members["row"] >> 3, (1 << (members["row"] & 7)).astype(np.uint8)
        starts = np.flatnonzero(np.diff(members["cluster"], prepend=-1)).tolist()
        spans = pairwise([*starts, len(members)])
        for (low, high), centre in zip(spans, members["cluster"][starts].tolist(), strict=True):
            yield _Neighborhood((low - high, centre), members[low:high], places[low:high], bits[low:high])


def _communities(found: StageFiles, min_size: int, next_row: int) -> Iterator[np.ndarray]:
    """Yield the members of each community, in the order in which the communities form."""
    taken = np.zeros(-(-next_row // 8), np.uint8)
    for near in heapq.merge(*map(_neighborhoods, found), key=lambda near: near.order):
        is_taken = taken[near.places] & near.bits
        if len(is_taken) - np.count_nonzero(is_taken) >= min_size:
            np.bitwise_or.at(taken, near.places, near.bits)
            yield near.members[is_taken == 0]


def form_communities(found: StageFiles, min_size: int, edges: Sequence[int], folder: Location) -> StageFiles:
    """Write the communities' members to files in `folder`, with a slice for each range of rows between the `edges`.

    The largest community is number 0.
    """
    sizes, held, n_held, n_files = array("q"), [np.empty(0, MEMBER)], 0, 0
    for members in _communities(found, min_size, edges[-1]):
        members["cluster"] = len(sizes)
        sizes.append(len(members))
        held.append(members)
        if (n_held := n_held + len(members)) >= _HELD_MEMBERS:
            write_slices(folder / f"unranked/{n_files}", [held])
            held, n_held, n_files = held[:1], 0, n_files + 1
    write_slices(folder / f"unranked/{n_files}", [held])
    files, ranks = StageFiles(folder / "ranked", range(n_files + 1)), ranks_by_size(np.array(sizes, np.int64))
    for file in files:
        members = read_members([folder / f"unranked/{file.name}"], 0)
        members = members[np.argsort(members["row"])]
        members["cluster"] = ranks[members["cluster"]]
        write_slices(file, [[each] for each in np.split(members, members["row"].searchsorted(edges[1:-1]))])
    return files


def rows_with_communities(files: StageFiles, number: int, span: RowRange) -> np.ndarray:
    """Return every eligible row of range `number` as a member: of its community, or of `NO_CLUSTER`."""
    rows, members = span.rows(), read_members(files, number)
    everyone = make_members(rows, NO_CLUSTER, np.nan)
    everyone[rows.searchsorted(members["row"])] = members
    return everyone
