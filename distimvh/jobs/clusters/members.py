"""The files in which a clustering leaves its members: a slice for each range of rows."""

from collections.abc import Iterable

import numpy as np

from distimvh.jobs.shuffle import read_slice
from distimvh.locations import Location

MEMBER = np.dtype([("row", "<i8"), ("cluster", "<i8"), ("distance", "<f8")])
NO_CLUSTER = -1


def make_members(rows: np.ndarray, clusters: np.ndarray | int, distances: np.ndarray | float) -> np.ndarray:
    members = np.empty(len(rows), MEMBER)
    members["row"], members["cluster"], members["distance"] = rows, clusters, distances
    return members


def read_members(files: Iterable[Location], number: int) -> np.ndarray:
    """Return the members in slice `number` of all `files`."""
    return np.frombuffer(b"".join(read_slice(file, number) for file in files), MEMBER).copy()


def ranks_by_size(sizes: np.ndarray) -> np.ndarray:
    """Return each cluster's number when the largest comes first. Equal clusters keep their order."""
    return np.argsort(np.argsort(-sizes, kind="stable"))
