"""Class labels in one form: for each row, the set of classes that it belongs to."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.ranges import concatenated

_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


@dataclass(frozen=True, eq=False)
class Labels:
    """Row i has the classes `names[classes[offsets[i]:offsets[i + 1]]]`, perhaps none.

    Rows that share one are similar.
    """

    offsets: np.ndarray
    classes: np.ndarray
    names: tuple[str, ...]
    from_matrix: bool = False  # The names are then only column numbers.

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def counts(self) -> np.ndarray:
        return np.diff(self.offsets)

    def take(self, rows: np.ndarray) -> "Labels":
        counts = self.counts[rows]
        classes = self.classes[concatenated(self.offsets[rows], counts)]
        return Labels(np.r_[0, np.cumsum(counts)], classes, self.names, self.from_matrix)

    def distinct(self) -> tuple[np.ndarray, "Labels"]:
        """Each row's group, and each group's label set."""
        tags = np.random.default_rng(0).integers(0, 2**64, len(self.names), np.uint64)
        running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(tags[self.classes])])
        _, first, groups = np.unique(np.diff(running[self.offsets]), return_index=True, return_inverse=True)
        return groups, self.take(first)

    def matrix(self) -> Any:
        """A sparse 0/1 matrix, rows by classes."""
        from scipy.sparse import csr_array

        ones = np.ones(len(self.classes), np.float32)
        return csr_array((ones, self.classes, self.offsets), shape=(len(self), len(self.names)))


def _name(value: Any) -> str | None:
    """3, 3.0 and "3" are one class. None, NaN and blank text are no class."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if value is None or (isinstance(value, float | np.floating) and np.isnan(value)) or str(value) == "<NA>":
        return None
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return str(value).strip() or None


def _natural(name: str) -> tuple[int, str]:
    """A sort key that puts whole numbers first, by value."""
    n_digits = len(name) if name.isdigit() else 1 << 30
    return n_digits, name


def _as_collection(value: Any) -> Iterable[Any]:
    return value if isinstance(value, _COLLECTIONS) else [value]


def from_sets(rows: Iterable[Iterable[Any]]) -> Labels:
    """Labels from each row's collection of classes."""
    sets = [{name for value in row if (name := _name(value))} for row in rows]
    names = sorted(set().union(*sets), key=_natural)
    number = {name: i for i, name in enumerate(names)}
    classes = np.array([i for row in sets for i in sorted(number[name] for name in row)], np.int64)
    return Labels(np.cumsum([0, *map(len, sets)]), classes, tuple(names))


def _from_column(values: np.ndarray) -> Labels:
    """Labels from one class, or one collection of them, per row."""
    if values.dtype.kind in "OT":
        return from_sets(map(_as_collection, values))
    distinct, inverse = np.unique(values, return_inverse=True)
    return from_sets([value] for value in distinct.tolist()).take(inverse)


def from_matrix(matrix: Any, name: str) -> Labels:
    """Labels from a dense or sparse matrix, (rows, classes), of 1 for a member and 0 or −1 otherwise."""
    rows, columns = (matrix > 0).nonzero()
    values = matrix.data if hasattr(matrix, "tocsr") else matrix
    if not np.isin(values, (-1, 0, 1)).all():
        raise InputError(
            f"{name}: has {matrix.shape[1]:,} columns with values other than 0 and 1; give one label per row, a "
            "list of labels per row, or a 0/1 column for each class"
        )
    offsets = np.searchsorted(rows, np.arange(matrix.shape[0] + 1))
    return Labels(offsets, columns.astype(np.int64), tuple(map(str, range(matrix.shape[1]))), from_matrix=True)


def from_array(values: Any, name: str, n_rows: int | None) -> Labels:
    """Labels from anything in memory. `n_rows` tells whether a matrix is transposed."""
    if hasattr(values, "tocsr"):
        return from_matrix(values.tocsr(), name)
    if isinstance(values, list | tuple) and any(isinstance(row, _COLLECTIONS) for row in values):
        ragged = any(isinstance(row, set | frozenset) for row in values) or len(set(map(np.shape, values))) > 1
        if ragged or not np.isin(np.asarray(values, object), (-1, 0, 1)).all():
            return from_sets(map(_as_collection, values))
    is_flat_list = isinstance(values, list | tuple) and np.ndim(values[:1]) <= 1
    array = np.asarray(values, object if is_flat_list else None)  # NumPy would turn a None or a NaN into text.
    if array.ndim == 2 and len(array) != n_rows and (array.shape[1] == n_rows or len(array) == 1):
        array = array.T  # A row of labels, or one row per class.
    if array.ndim == 1 or (array.ndim == 2 and array.shape[1] == 1):
        return _from_column(array.reshape(-1))
    if array.ndim != 2:
        raise InputError(f"{name}: has shape {array.shape}; labels need one or two dimensions")
    return from_matrix(array, name) if array.dtype.kind in "biuf" else from_sets(array.tolist())


def in_common(first: Labels, second: Labels) -> tuple[Labels, Labels]:
    """Both, with their classes numbered alike."""
    if first.from_matrix != second.from_matrix or (first.from_matrix and first.names != second.names):
        raise InputError(
            "the rows' and the queries' labels differ in form; give both as labels, or as 0/1 matrices of one width"
        )
    names = tuple(dict.fromkeys(first.names + second.names))
    number = {name: i for i, name in enumerate(names)}
    renumbered = np.array([number[name] for name in second.names], np.int64)[second.classes]
    return Labels(first.offsets, first.classes, names), Labels(second.offsets, renumbered, names)
