"""The hash function of `nearest`: a row's list is that of its nearest centroid, and its code is its residual."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar

import numpy as np

from distimvh.encoding.centroids import Centroids, Parents, unrounded
from distimvh.encoding.encoder import check_dim
from distimvh.errors import InputError
from distimvh.kernels.encode.program import NO_HASHES
from distimvh.kernels.ivf.codes import (
    CODE_AT,
    FACTOR_AT,
    NORM_AT,
    Grid,
    decode_values,
    encode_residuals,
    field,
    make_grid,
)
from distimvh.kernels.ivf.rotate import Frame, make_frame, n_rounds, restored, rotate, row_lengths
from distimvh.kernels.ivf.steps import fill_distances
from distimvh.kernels.jit import aligned_zeros, frozen
from distimvh.kernels.rerank import METRICS, Measurer
from distimvh.kernels.rows import LANES
from distimvh.limits import MAX_ANCHORS, MAX_NEAREST_DIM, whole_number
from distimvh.sources.base import Source

_CHUNK_BYTES = 1 << 21  # Of rows that go through every stage together, in the cache.
_LENGTH_WEIGHT = 0.35  # In a guide, a doubling of the length counts as this much distance between directions.
_FIRST_REACH = 2.5  # Standard deviations of a random residual's product, by which a query's first lists are chosen.
_DECODED_VALUES = 1 << 16  # At a time, so that the steps between stay in the cache.
_SCORED_VALUES = 1 << 19  # Of centroids that are turned into float32 at a time.


@dataclass(frozen=True, eq=False)
class Quantiser:
    """Rows are scaled (to unit length first, for cosine), centred on `mean`, and rotated by `signs`.

    `anchors` times their `steps` lie in that frame. For the inner product, a row's list is that of the nearest of the
    `guides`, which stand for a direction and a length, and `radii` holds each list's root mean square residual. Rows
    past `longest` go to a last list, which every query probes.

    In two levels, `parent_sizes` counts the consecutive lists of each parent, and a row opens `parents_opened[0]`.
    """

    metric: str
    n_bits: int
    scale: float
    mean: np.ndarray
    signs: np.ndarray
    anchors: np.ndarray
    steps: np.ndarray
    guides: np.ndarray | None = None
    guide_steps: np.ndarray | None = None
    radii: np.ndarray | None = None
    longest: float = 0.0
    parent_sizes: np.ndarray | None = None
    parents_opened: np.ndarray | None = None
    features: str = "offsets"

    ARRAYS: ClassVar[dict[str, type]] = {
        "mean": np.float32,
        "signs": np.int8,
        "anchors": np.int8,
        "steps": np.float32,
        "guides": np.int8,
        "guide_steps": np.float32,
        "radii": np.float32,
        "parent_sizes": np.int32,
        "parents_opened": np.int32,
    }
    codes_compare: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name, dtype in self.ARRAYS.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, name, frozen(getattr(self, name), dtype))
        self._check()

    def _check(self) -> None:
        """The kernels check no bounds, and these arrays may come from a file."""
        dim = whole_number("the dimension", self.dim, 1, MAX_NEAREST_DIM)
        n_cells = whole_number("the number of anchors", self.n_cells, 1, MAX_ANCHORS)
        whole_number("n_bits", self.n_bits, 1, 8 * dim)
        shapes = {"mean": (dim,), "signs": (self.n_rounds, dim), "anchors": (n_cells, dim), "steps": (n_cells,)}
        if self.is_product:
            shapes |= {"guides": (n_cells - 1, _guide_width(dim)), "guide_steps": (n_cells - 1,), "radii": (n_cells,)}
        self._check_shapes(**shapes)
        if self.parent_sizes is not None:
            self._check_shapes(parent_sizes=(self.parent_sizes.size,), parents_opened=(1,))
            sizes, n_opened = self._parents or ((), 0)
            if np.sum(sizes) != n_cells - self.is_product or min(np.min(sizes), n_opened) < 1:
                raise InputError("the model's parents do not suit its centroids")
        if self.metric not in METRICS or not 0 < self.scale < 2.0**127:
            raise InputError("the model's metric or scale is impossible")

    def _check_shapes(self, **shapes: tuple[int, ...]) -> None:
        for name, shape in shapes.items():
            array = getattr(self, name)
            if array is None or array.shape != shape or not array.size or not _is_finite(array):
                raise InputError(f"the model's {name} is not an array of {shape} finite values")

    def __getstate__(self) -> dict[str, object]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def dim(self) -> int:
        return self.mean.size

    @property
    def n_cells(self) -> int:
        return len(self.anchors)

    @property
    def list_type(self) -> np.dtype:
        """The type of a list's number: two bytes where they suffice."""
        return np.dtype(np.uint16 if self.n_cells <= 1 << 16 else np.uint32)

    @property
    def oldest_format(self) -> int:
        is_plain = self.parent_sizes is None and self.features == "offsets" and self.list_type == np.uint16
        return 2 if is_plain else 3

    @property
    def _parents(self) -> Parents | None:
        if self.parent_sizes is None or self.parents_opened is None:
            return None
        return Parents(self.parent_sizes, int(self.parents_opened[0]))

    @property
    def n_rounds(self) -> int:
        """Of the rotation."""
        return n_rounds(self.dim)

    @property
    def record_bytes(self) -> int:
        return CODE_AT + -(-self.n_bits // 8)

    @property
    def unit(self) -> bool:
        return self.metric == "cosine"

    @cached_property
    def is_product(self) -> bool:
        return self.metric == "ip"

    @cached_property
    def frame(self) -> Frame:
        return make_frame(self.unit, self.scale, self.mean, self.signs)

    @cached_property
    def grid(self) -> Grid:
        return make_grid(self.dim, self.n_bits)

    @cached_property
    def centres(self) -> np.ndarray:
        """The centroids as padded float32, for the kernels that encode and scan. A cluster's driver needs none."""
        return frozen(unrounded(self.anchors, self.steps), np.float32)

    def _centres_of(self, lists: np.ndarray) -> np.ndarray:
        return unrounded(self.anchors[lists], self.steps[lists])

    @cached_property
    def spreads(self) -> np.ndarray:
        """For the inner product: the standard deviation, in each list, of a residual's product with a unit query."""
        assert self.radii is not None
        return self.radii / np.float32(self.dim**0.5)

    @cached_property
    def ranking(self) -> Centroids:
        """The coarse quantiser that orders the lists for a query."""
        if not self.is_product:
            return self._assigning.for_queries()
        parents = self._parents and Parents(np.append(self._parents.sizes, 1), self._parents.n_opened + 1)
        return Centroids(self.anchors, self.steps, parents).by_product(bonuses(self.spreads)).for_queries()

    @cached_property
    def _query_frame(self) -> Frame:
        """The length of a query changes no order of inner products, so it is set to 1."""
        return self.frame._replace(unit=True, scale=np.float32(1)) if self.is_product else self.frame

    def rotate_queries(self, queries: np.ndarray) -> tuple[int, np.ndarray]:
        """The first unusable query or -1, and the queries' points."""
        return rotate(self._query_frame, queries)[:2]

    def points(self, rotated: np.ndarray) -> np.ndarray:
        """Rotated rows in the form in which they are assigned to lists and encoded."""
        return rotated

    def rotated(self, points: np.ndarray) -> np.ndarray:
        """The rotated rows of these points."""
        return points

    def centroid_scores(self, points: np.ndarray, lists: np.ndarray) -> np.ndarray:
        """Each point's scores of a line of lists, as `ranking` gives them but for its rounding and any bonus."""
        return self._scores(points, self.anchors, self.steps, lists)

    def _scores(self, rows: np.ndarray, values: np.ndarray, steps: np.ndarray, lists: np.ndarray) -> np.ndarray:
        """A row that names a list several times is measured against it once."""
        keys = lists.astype(np.int64) * len(rows) + np.arange(len(rows))[:, None]
        distinct, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        pairs = np.column_stack([*np.divmod(firsts, lists.shape[1]), distinct // len(rows)])
        scores = np.empty(lists.shape)
        measurer = Measurer(np.ascontiguousarray(rows), "ip" if self.is_product else "l2", scores)
        step = max(1, _SCORED_VALUES // values.shape[1])
        for start in range(0, len(pairs), step):
            some = pairs[start : start + step]
            used, some[:, 2] = np.unique(some[:, 2], return_inverse=True)
            measurer.measure(unrounded(values[used], steps[used]), 0, some)
        scores = scores.ravel()[firsts][inverse].reshape(lists.shape)
        return scores if self.is_product else np.square(scores)

    def squared_residuals(self, points: np.ndarray, lists: np.ndarray) -> np.ndarray:
        """Each point's squared distance from the centroid of one list."""
        return np.square(row_lengths(self.rotated(points) - self._centres_of(lists)))

    def distances(self, estimates: np.ndarray, queries: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """In the metric and the rows' own units, from the scan's estimates: `counts[i]` of them for query i."""
        if self.is_product:
            return estimates.astype(np.float64) * (row_lengths(queries) / self.scale).repeat(counts)
        distances, is_cosine = np.empty(len(estimates)), bool(self.unit)
        fill_distances(estimates.astype(np.float32), float(self.scale**2), is_cosine, distances)
        if is_cosine and np.count_nonzero(queries[:, 0]) < len(queries):  # A zero query is at 1 from every row.
            distances[~queries.any(axis=1).repeat(counts)] = 1
        return distances

    @cached_property
    def _assigning(self) -> Centroids:
        """The coarse quantiser that chooses a row's list."""
        if self.guides is None or self.guide_steps is None:
            return Centroids(self.anchors, self.steps, self._parents)
        return Centroids(self.guides, self.guide_steps, self._parents)

    def check_dim(self, source: Source) -> None:
        check_dim(source, self.dim)

    def points_and_anchors(self, rotated: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, Centroids]:
        """A row belongs with the one of these centroids that is nearest to its point."""
        if self.is_product:
            return guide_rows(rotated, lengths * self.scale), self._assigning
        return self.points(rotated), self._assigning

    def records(
        self, source: Source, start: int, stop: int, hashes: np.ndarray = NO_HASHES
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lists of a range of rows, and their records without their numbers. Fills any `hashes`."""
        self.check_dim(source)
        cells = np.empty(stop - start, self.list_type)
        records = np.empty((stop - start, self.record_bytes), np.uint8)
        size = 24 * max(10, _CHUNK_BYTES // (4 * self.dim) // 24)
        for first, block in source.blocks(start, stop):
            for low in range(0, len(block), size):
                chunk, at = block[low : low + size], first + low - start
                span = slice(at, at + len(chunk))
                bad, rotated, lengths = rotate(self.frame, chunk, hashes[span])
                if bad >= 0:
                    raise source.bad_row(first + low + bad, chunk[bad])
                points, centroids = self.points_and_anchors(rotated, lengths)
                cells[span] = centroids.nearest(points)
                if self.is_product:
                    cells[span][lengths * self.scale > self.longest] = self.n_cells - 1
                self._encode(rotated, points, cells[span], records[span])
                if self.unit:  # A zero row is as far from any direction as a perpendicular one.
                    field(records[span], NORM_AT)[lengths == 0] += np.float32(self.scale**2)
        return cells, records

    def _encode(self, rotated: np.ndarray, points: np.ndarray, lists: np.ndarray, records: np.ndarray) -> None:
        encode_residuals(self.grid, rotated, self.centres, lists, records)

    def _values(self, records: np.ndarray) -> np.ndarray:
        """The rounded residuals in these records, as padded float32."""
        return decode_values(self.grid, records)

    def codes_in(self, records: np.ndarray) -> np.ndarray:
        """A copy of the records' codes."""
        return records[:, CODE_AT : CODE_AT + -(-self.n_bits // 8)].copy()

    def decode(self, cells: np.ndarray, records: np.ndarray) -> np.ndarray:
        """About the rows that have these records; for cosine, their directions."""
        step = max(1, _DECODED_VALUES // self.dim)
        spans = [slice(start, start + step) for start in range(0, max(len(cells), 1), step)]
        return np.concatenate([self._decode_block(cells[span], records[span]) for span in spans])

    def _decode_block(self, cells: np.ndarray, records: np.ndarray) -> np.ndarray:
        values, factors = self._values(records), field(records, FACTOR_AT).astype(np.float64)
        squared = np.square(values, dtype=np.float64).sum(axis=1)  # Whole numbers, so their order cannot matter.
        lengths = np.minimum(factors, np.sqrt(field(records, NORM_AT) / np.maximum(squared, 1)))
        return restored(self.frame, self._centres_of(cells) + values * lengths.astype(np.float32)[:, None])

    def encode(self, source: Source, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self.codes_in(self.records(source, start, len(source) if stop is None else stop)[1])

    def embed(self, source: Source, start: int = 0, stop: int | None = None) -> np.ndarray:
        raise InputError("a model of `nearest` has no real value behind each bit; use encode, or another method")


def _is_finite(array: np.ndarray) -> bool:
    return array.dtype.kind == "i" or bool(np.isfinite(array).all())


def bonuses(spreads: np.ndarray) -> np.ndarray:
    """For the inner product: how far beyond its centroid each list's best row is expected to reach."""
    return np.r_[_FIRST_REACH * spreads[:-1], 1e30]


def _guide_width(dim: int) -> int:
    return -(-dim // LANES) * LANES + LANES


def guide_rows(rotated: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each row's direction, then the logarithm of its length spread over LANES values."""
    fraction, exponent = np.frexp(np.maximum(lengths, 2.0**-6))
    logarithm = exponent + 2 * fraction - 2  # Exact at powers of two and linear between, and the same on every CPU.
    guides = aligned_zeros((len(rotated), rotated.shape[1] + LANES), np.float32)
    guides[:, :-LANES] = rotated * (1 / np.maximum(lengths, 1e-30)).astype(np.float32)[:, None]
    guides[:, -LANES:] = (logarithm * (_LENGTH_WEIGHT / LANES**0.5))[:, None]
    return guides
