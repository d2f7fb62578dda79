"""A matrix that can be read a bounded block of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from distimvh.cache import CACHE
from distimvh.digests import digest_json
from distimvh.errors import DistimvhError, InputError
from distimvh.kernels.rows import checksum_of, hash_rows
from distimvh.limits import MAX_MAGNITUDE, MAX_READ_MAGNITUDE
from distimvh.locations import Location, Stat, locate
from distimvh.resources import free_memory
from distimvh.sources.fetching import is_worth_fetching, overlapped

BLOCK_BYTES = 16 << 20
RAW_BYTE = np.dtype("V1")  # Of a binary column, whose bytes may be packed codes but are never numbers.
MAPPED_TYPES = (np.dtype(np.float32), np.dtype(np.uint8))  # The kernels read these where they lie.
_MAX_BLOCK_BYTES = 96 << 20
_FETCHED_TOGETHER = 1024


@dataclass(frozen=True)
class TextLayout:
    """How a text file holds its table: in rows of `width` cells, from `first_line` on."""

    separator: str  # " " stands for any amount of space.
    first_line: int  # From 1; 0 if there are no rows.
    width: int
    headings: tuple[str, ...] = ()  # One for each column, or none.
    has_quotes: bool = True  # Otherwise a quote is a character like any other.
    is_spaced: bool = False  # Whether a space follows each separator.


@dataclass(frozen=True)
class Options:
    """How to read a file, where the file does not say."""

    allow_missing_chunks: bool = False
    by_column: bool = False
    header: bool | None = None
    format: str | None = None  # In place of the one that the file's name gives; or one reading of its cells.
    skip_columns: tuple[str, ...] = ()  # Left out of the vectors: headings, or numbers from 0.
    keep_columns: tuple[str, ...] = ()  # Dimensions, however they look.
    # Of text that is not UTF-8. A file is the same file whichever is named.
    encoding: str | None = field(default=None, compare=False, metadata={"is_optional": True})
    # The rest are set by us. A file is the same file with or without them.
    dimensions: tuple[str, ...] = field(default=(), compare=False)  # The headings to take, in this order.
    by_position: bool = field(default=False, compare=False)  # Take every column of numbers, in the file's order.
    as_stored: bool = field(default=False, compare=False)  # Ignore an array's scale_factor and fill value.
    # The members of a JSON file's one object are never columns.
    rows_by_name: bool = field(default=False, compare=False, metadata={"is_optional": True})
    holds_codes: bool = field(default=False, compare=False)
    layout: TextLayout | None = field(default=None, compare=False)  # Of one text file, in place of finding it.
    layout_rules: int = field(default=0, compare=False)  # For whoever supplies `layout`. No reader looks at it.

    def flags(self) -> list[str]:
        """Return the command line's words for these options."""
        switches = {
            "--allow-missing-chunks": self.allow_missing_chunks,
            "--by-column": self.by_column,
            "--header": self.header,
            "--no-header": self.header is False,
        }
        flags = [flag for flag, is_on in switches.items() if is_on]
        flags += ["--as", self.format] if self.format else []
        flags += ["--encoding", self.encoding] if self.encoding else []
        flags += [word for column in self.skip_columns for word in ("--skip-column", column)]
        return flags + [word for column in self.keep_columns for word in ("--keep-column", column)]


@dataclass(frozen=True)
class Origin:
    """Enough to open a source again."""

    url: str
    key: str
    options: Options

    def __str__(self) -> str:
        return f"{self.url}:{self.key}" if self.key else self.url


class Source(ABC):
    """An array whose rows are read when they are needed.

    A source of a file holds no open handle and no data, so it is cheap to send to a worker. A user who has one from
    `open_vectors` passes it on. What `dir` leaves out is internal.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    origin: Origin | None = None
    chunks: tuple[int, ...] | None = None
    dimensions: tuple[str, ...] = ()  # Their names, if each is a column of a table with a heading of its own.
    packing: Mapping[str, Any] = {}  # The attributes that say how a stored array is packed.
    doubt = ""  # Why these may not be the vectors that are meant. It is an error to take them as such.
    doubt_of_width = ""  # The same about which columns count. The width that a model expects can settle that.
    warning = ""  # About how the source is read, for the user who has chosen it.
    is_secondary = False  # Not meant when a container is named without a key.
    is_folder = False  # Whether it is a folder or a pattern, to which files may come.
    is_mapped = False  # Whether scattered rows can be read without decoding or fetching their neighbours.
    is_lazy = False  # Whether Dask computes the rows, so that `part` gives a `Delayed`.
    is_on_workers = False  # Whether a cluster computes the rows, from which `take` brings only those that it needs.
    fetches_rows = False  # Whether it lies in an object store, from which `fetch_row` takes just that row's bytes.

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 1

    def __repr__(self) -> str:
        return f"<vectors {self.name}: {self.shape} {self.dtype}>"

    def __dir__(self) -> list[str]:
        return ["dim", "dtype", "load", "name", "shape"]

    @property
    def dim(self) -> int:
        return prod(self.shape[1:])

    @property
    def row_bytes(self) -> int:
        return self.dim * self.dtype.itemsize

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """Rows as a two-dimensional array, for a range that lies within one block."""

    def read_scattered(self, start: int, stop: int) -> np.ndarray:
        """Return a range of rows as `read` does, for a caller that will touch few of the rows."""
        return self.read(start, stop)

    def fetch_row(self, row: int) -> np.ndarray:
        """One row's values, (dim,)."""
        return self.read(row, row + 1)[0]

    def transposed(self) -> "Source":
        """Return a source whose rows are this source's columns. This source may be changed on the way."""
        return _Transposed(self)

    def listing(self) -> dict[str, Stat]:
        """The stored objects that hold the rows."""
        return {}

    def advice(self) -> str:
        """How to get at the vectors that this array hides, for an error that finds none in its file."""
        return ""

    def stamp(self) -> str:
        """A digest of those objects' sizes and times. It survives a move, and also a forgery such as `tar` makes."""
        return stamp_of(self.listing())

    def version(self) -> str:
        """Changes when any of those objects is written or replaced, whatever its size and time."""
        return version_of(self.listing())

    def files(self) -> list["Source"]:
        """The parts of a folder that have rows, in order; or else this source alone."""
        return [self] if len(self) else []

    def empty_files(self) -> set[str]:
        """The URLs of the parts of a folder that have no rows."""
        return {self.origin.url} if self.origin and not len(self) else set()

    def only(self, numbers: Sequence[int]) -> "Source":
        """Return this source with only the `files` that have these numbers."""
        return self

    def mapped_file(self, row: int) -> Location | None:
        """The file that a read of this row may map. It must not be cut short while the result is in use."""
        return None

    def some_files(self) -> list[Location]:
        """A stored object by which to tell whether a worker can reach the rows."""
        return [locate(self.origin.url) / name for name in sorted(self.listing())[:1]] if self.origin else []

    def part(self, start: int, stop: int) -> Any:
        """What to send to a task that reads only these rows."""
        return self

    @property
    def block_rows(self) -> int:
        """Whole chunks where they fit, so that none is decoded twice."""
        width = max(self.row_bytes, self.dim, 1)
        band = self.chunks[0] if self.chunks else 1
        if band * width > _MAX_BLOCK_BYTES:
            n_blocks = -(-band * width // _MAX_BLOCK_BYTES)
            return -(-band // n_blocks)
        return band * max(1, BLOCK_BYTES // (band * width))

    def edges(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Where the blocks of a range begin, and its end."""
        stop = len(self) if stop is None else stop
        rows = self.block_rows
        return np.array([start, *range(start - start % rows + rows, stop, rows), stop], np.int64)

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, np.ndarray]]:
        for first, last in pairwise(self.edges(start, stop).tolist()):
            if first < last:
                yield first, self.read(first, last)

    def load(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Any range of rows, copied into memory."""
        stop = len(self) if stop is None else stop
        check_fits(self.name, (stop - start) * self.row_bytes)
        out = np.empty((stop - start, self.dim), self.dtype)
        for first, block in self.blocks(start, stop):
            out[first - start : first - start + len(block)] = block
        return out

    def take(self, rows: np.ndarray, limit: float = MAX_READ_MAGNITUDE) -> np.ndarray:
        """Ascending rows, as checked float32."""
        check_fits(f"{len(rows):,} rows of {self.name}", 4 * len(rows) * self.dim, "take a smaller sample")
        out = np.empty((len(rows), self.dim), np.float32)
        for places, values in self._pick(rows):
            if (bad := hash_rows(values, limit)[0]) >= 0:
                raise self.bad_row(int(rows[places][bad]), values[bad])
            out[places] = values
        return out

    def take_as_stored(self, rows: np.ndarray) -> np.ndarray:
        """Ascending rows, unchecked and in the source's own type."""
        out = np.empty((len(rows), self.dim), self.dtype.newbyteorder("="))
        for places, values in self._pick(rows):
            out[places] = values
        return out

    def _pick(self, rows: np.ndarray) -> Iterator[tuple[slice | np.ndarray, np.ndarray]]:
        """Places in the ascending `rows`, and the values of the rows there, about a block at a time."""
        lone: list[int] = []
        for low, high in pairwise(np.unique(np.searchsorted(rows, self.edges())).tolist()):
            first, last = int(rows[low]), int(rows[high - 1]) + 1
            if self.fetches_rows and (high - low == 1 or is_worth_fetching(high - low, last - first)):
                lone.extend(range(low, high))
                continue
            read = self.read_scattered if (high - low) * 64 < last - first else self.read
            block = read(first, last)
            yield slice(low, high), block if len(block) == high - low else block[rows[low:high] - first]
        for start in range(0, len(lone), _FETCHED_TOGETHER):
            places = np.array(lone[start : start + _FETCHED_TOGETHER])
            yield places, np.stack(overlapped(self.fetch_row, rows[places].tolist()))

    def checksum(self, start: int, stop: int) -> int:
        """Check the values of a range, and return its share of the content checksum."""
        total = 0
        for first, block in self.blocks(start, stop):
            total += checksum_of(self.check_block(first, block), first)
        return total % 2**64

    def check_block(self, first: int, block: np.ndarray) -> np.ndarray:
        """Check the values of the rows from `first` on, and return their hashes."""
        bad, hashes = hash_rows(block)
        if bad >= 0:
            raise self.bad_row(first + bad, block[bad])
        return hashes

    def bad_row(self, row: int, values: np.ndarray) -> InputError:
        with np.errstate(all="ignore"):
            values = values.astype(np.float64)
        column = int(np.argmax(np.abs(values)))
        value = values[column]
        if np.isfinite(value):
            cause = f"{value:g}, too large for float32 arithmetic (the limit is ±{MAX_MAGNITUDE:g})"
            return InputError(f"{self.name}: row {row:,} holds {cause}; scale the vectors down")
        what = "NaN" if np.isnan(value) else "infinity"
        return InputError(f"{self.name}: row {row:,} holds {what} in column {column:,}; remove it or replace the value")


class SameRows(Source):
    """Another source's rows, in the same files and blocks. A subclass gives them another shape or type."""

    def __init__(self, inner: Source, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.inner, self.shape, self.dtype = inner, shape, dtype
        self.name, self.origin, self.chunks = inner.name, inner.origin, inner.chunks

    def listing(self) -> dict[str, Stat]:
        return self.inner.listing()

    def edges(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self.inner.edges(start, stop)


class FileSource(Source):
    """An array in one file."""

    def __init__(self, location: Location, shape: tuple[int, ...], dtype: Any) -> None:
        self.location, self.name = location, str(location)
        self.shape = tuple(int(length) for length in shape)
        self.dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(dtype)

    def listing(self) -> dict[str, Stat]:
        return {"": self.location.stat()}


class WholeSource(FileSource):
    """An array that its format can only give all at once."""

    stored_values: int | None = None  # If it is sparse.

    @abstractmethod
    def decode(self) -> Any:
        """The whole array, dense or sparse."""

    def whole(self) -> Any:
        """`decode`, through the cache."""

        def load() -> Sized:
            if self.stored_values is None:
                size = len(self) * self.row_bytes
            else:
                size = 16 * self.stored_values + 8 * max(self.shape)
            check_fits(self.name, size, "this format is read whole, so save it as .npy, HDF5 or Zarr")
            return Sized(self.decode(), size)

        return CACHE.get((type(self), self.origin or self.name), load, version=self.version()).array

    def read(self, start: int, stop: int) -> np.ndarray:
        return dense_rows(self.whole(), start, stop)


class _Transposed(WholeSource):
    """Another source's columns as rows."""

    def __init__(self, inner: Source) -> None:
        self.inner, self.name, self.shape, self.dtype = inner, inner.name, inner.shape[::-1], inner.dtype
        self.stored_values = getattr(inner, "stored_values", None)

    def listing(self) -> dict[str, Stat]:
        return self.inner.listing()

    def decode(self) -> Any:
        whole = (self.inner.whole() if isinstance(self.inner, WholeSource) else self.inner.load()).T
        return whole.tocsr() if hasattr(whole, "tocsr") else whole


@dataclass(frozen=True)
class Sized:
    """A decoded array, and the bytes that the cache should charge for it."""

    array: Any
    nbytes: int


def checked_rows(matrix: Any) -> Any:
    """A sparse matrix from a file, by rows. SciPy trusts its indices, and would write out of bounds."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix.tocsr()


def dense_rows(array: Any, start: int, stop: int) -> np.ndarray:
    """A range of a dense or sparse array's rows, as a NumPy matrix."""
    block = array[start:stop] if array.ndim else array
    block = block.toarray() if hasattr(block, "toarray") else np.asarray(block)
    return block.reshape(stop - start, prod(block.shape[1:]))


def stamp_of(listing: dict[str, Stat]) -> str:
    """A digest of files' names, sizes and tags."""
    return digest_json(sorted((name, stat.size, stat.tag) for name, stat in listing.items()))


def version_of(listing: dict[str, Stat]) -> str:
    """Return a digest of files' names, sizes and tags, and of what tells a file from another in its place."""
    return digest_json(sorted((name, stat.size, stat.tag, stat.incarnation) for name, stat in listing.items()))


def check_fits(name: str, n_bytes: int, remedy: str = "work on it in parts") -> None:
    """Refuse a large allocation before the operating system kills us for it."""
    if n_bytes > BLOCK_BYTES and n_bytes > 0.8 * (free := free_memory()):
        raise InputError(
            f"{name}: needs {n_bytes / 2**30:,.1f} GiB of memory, but {free / 2**30:,.1f} are free; {remedy}"
        )


@contextmanager
def parsing(name: object, kind: str) -> Iterator[None]:
    """Other libraries' parsers raise nearly anything on a damaged file."""
    try:
        yield
    except (DistimvhError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"{name}: is damaged, cut off or not {kind} ({cause}); copy or write it again") from error
