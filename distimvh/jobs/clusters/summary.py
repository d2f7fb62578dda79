"""The sizes of a finished clustering, and the most central rows of its largest clusters."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distimvh.index.handle import Handle
from distimvh.jobs.clusters.members import MEMBER, make_members
from distimvh.jobs.clusters.ranges import results_in_order
from distimvh.jobs.map_reduce import Piece
from distimvh.jobs.parts import read_part
from distimvh.locations import Location

N_SHOWN, _N_CENTRAL = 10, 3


@dataclass(frozen=True)
class Summary:
    """`sizes` has each cluster's rows. `central` has the largest clusters' central members, by (cluster, distance)."""

    n_rows: int
    sizes: np.ndarray
    central: np.ndarray


def summarise(handle: Handle, parts: list[Location]) -> Summary:
    """Tally the parts of a clustering's table, in tasks."""
    n_rows, sizes, central = 0, np.zeros(0, np.int64), np.empty(0, MEMBER)
    pieces = [Piece(partial(_of_part, part)) for part in parts]
    for clusters, own in results_in_order(handle, handle.runner, "tally", pieces):
        if (n_more := clusters.max(initial=-1) + 1 - len(sizes)) > 0:
            sizes = np.pad(sizes, (0, n_more))
        sizes[clusters] += own.sizes
        n_rows, central = n_rows + own.n_rows, _most_central(np.concatenate([central, own.central]))
    return Summary(n_rows, sizes, central)


def _of_part(part: Location) -> tuple[np.ndarray, Summary]:
    """Return the clusters that have rows in a part, and a summary with the sizes of those alone."""
    table = read_part(part, ["row", "cluster", "distance"])
    members = make_members(*(column.to_numpy() for column in table.drop_null().columns))
    clusters, sizes = np.unique(members["cluster"], return_counts=True)
    return clusters, Summary(len(table), sizes, _most_central(members[members["cluster"] < N_SHOWN]))


def _most_central(members: np.ndarray) -> np.ndarray:
    members = members[np.lexsort((members["row"], members["distance"], members["cluster"]))]
    return members[np.arange(len(members)) - members["cluster"].searchsorted(members["cluster"]) < _N_CENTRAL]
