"""A model of what `nearest` costs at any size. `docs/sizing.md` gives the measurements behind its constants."""

from dataclasses import dataclass

from distimvh.limits import MAX_ANCHORS

_RECORD_BYTES, _COLUMN_BYTES, _ENTRY_BYTES, _LAID_OUT_BYTES = 14, 6, 12, 34  # Of a row, beside its values.
_MOST_USUAL_AXES = 128
_CHILDREN = 48  # Of a parent.
_PROBES = 35  # Of a query at the default recall, on real data.
_CACHED_SHARE = 0.2  # Of a worker's memory, for lists that are laid out.
_CALIBRATION_READS = 2.5  # Times the index.
# Nanoseconds on one core with AVX-512 VNNI.
_BUILD_ROW, _BUILD_VALUE, _QUERY, _QUERY_VALUE, _SCANNED_ROW, _PRODUCT = 5000, 16, 5000, 5, 0.3, 1 / 300


def default_lists(n_rows: int) -> int:
    """The number of inverted lists for a corpus of this size."""
    return max(1, min(round(max(2 * n_rows**0.5, n_rows**0.75 / 16)), n_rows // 32, MAX_ANCHORS - 1))


@dataclass(frozen=True)
class Corpus:
    """`n_rows` vectors of `dim` values, with codes of `code_bytes` and `n_axes` leading axes."""

    n_rows: int
    dim: int
    source_row_bytes: int
    code_bytes: int
    n_axes: int

    @classmethod
    def usual(cls, n_rows: int, dim: int, source_row_bytes: int) -> "Corpus":
        """With the default codes, and as many leading axes as real data tends to get."""
        return cls(n_rows, dim, source_row_bytes, dim, min(dim // 32 * 16, _MOST_USUAL_AXES))

    @property
    def n_lists(self) -> int:
        return default_lists(self.n_rows)

    @property
    def entry_bytes(self) -> int:
        """What the leading axes add to a row."""
        return self.n_axes and self.n_axes + _ENTRY_BYTES

    @property
    def index_bytes(self) -> int:
        return self.n_rows * (self.code_bytes + _RECORD_BYTES + _COLUMN_BYTES + self.entry_bytes)

    @property
    def build_bytes(self) -> int:
        """Read or written by a build: the source; the index three times, for the shuffle; and its calibration."""
        return int(self.n_rows * self.source_row_bytes + (3 + _CALIBRATION_READS) * self.index_bytes)

    @property
    def resident_memory(self) -> int:
        """The memory of all workers together with which no list is read twice."""
        return int(self.n_rows * (self.dim + self.entry_bytes + _LAID_OUT_BYTES) / _CACHED_SHARE)

    @property
    def build_seconds(self) -> float:
        """Of CPU time, summed over the workers."""
        return self.n_rows * (_BUILD_ROW + _BUILD_VALUE * self.dim + self._ranking_parents) / 1e9

    @property
    def query_seconds(self) -> float:
        """Of CPU time, for one query of a large batch at k=10."""
        scanned = _PROBES * self.n_rows / self.n_lists * (_SCANNED_ROW + _PRODUCT * (self.n_axes or self.dim))
        return (_QUERY + _QUERY_VALUE * self.dim + 2 * self._ranking_parents + scanned) / 1e9

    def facts(self) -> dict[str, float]:
        """The estimates that a dry run shows."""
        return {
            "build_cpu_seconds": self.build_seconds,
            "build_bytes_moved": self.build_bytes,
            "queries_per_cpu_second": round(1 / self.query_seconds),
            "worker_memory_to_cache_all_bytes": self.resident_memory,
        }

    @property
    def _ranking_parents(self) -> float:
        return self.n_lists / _CHILDREN * (_SCANNED_ROW + _PRODUCT * (self.n_axes or self.dim))
