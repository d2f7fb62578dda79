"""TEXMEX files, in which each row follows its own length, and DiskANN files, which begin with their shape."""

import numpy as np

from distimvh.errors import InputError
from distimvh.limits import MAX_DIM
from distimvh.locations import Location
from distimvh.sources.base import Options, Source
from distimvh.sources.format_names import BIN_TYPES, VECS_TYPES, format_of
from distimvh.sources.formats.raw import RawSource


class _VecsSource(RawSource):
    """Rows that each follow their own length, which is checked as they are read."""

    def read(self, start: int, stop: int) -> np.ndarray:
        records = self.records(start, stop, scattered=False)
        lengths = records[:, :4].view("<i4")[:, 0]
        if (lengths != self.dim).any():
            row = int(np.argmax(lengths != self.dim))
            raise InputError(
                f"{self.name}: row {start + row:,} gives its length as {lengths[row]:,}, but row 0 has {self.dim:,} "
                "values; all rows must be equally long"
            )
        return records[:, 4:].view(self.dtype)


def vecs_arrays(location: Location, options: Options) -> dict[str, Source]:
    """The one matrix of a TEXMEX file."""
    kind = format_of(location, options.format)
    size, dtype = location.size(), np.dtype(VECS_TYPES[kind])
    if size < 4:
        raise location.cut_short(size, 4)
    dim = int.from_bytes(location.read(0, 4), "little", signed=True)
    if not 0 < dim <= MAX_DIM:
        raise InputError(f"{location}: row 0 gives its length as {dim:,}; check that this is a .{kind} file")
    n, rest = divmod(size, 4 + dim * dtype.itemsize)
    if rest:
        raise InputError(
            f"{location}: ends {rest:,} bytes into row {n:,} of {dim:,} values, so it is cut off or its rows differ in "
            "length; copy or write it again"
        )
    return {"": _VecsSource(location, (n, dim), dtype, 0, prefix=4)}


def bin_arrays(location: Location, options: Options) -> dict[str, Source]:
    """The one matrix of a DiskANN file."""
    kind, size = format_of(location, options.format), location.size()
    if size < 8:
        raise location.cut_short(size, 8)
    n, dim = np.frombuffer(location.read(0, 8), "<u4").tolist()
    source = RawSource(location, (n, dim), BIN_TYPES[kind], 8)
    with_distances = kind == "ibin" and size == 2 * source.end - 8  # As ground truth files have.
    if size != source.end and not with_distances:
        named_by = "format" if options.format else "extension"
        raise InputError(
            f"{location}: its header gives {n:,} rows of {dim:,} {source.dtype} values, or {source.end:,} bytes, but "
            f"it has {size:,}; copy it again, or correct the header or the {named_by}"
        )
    return {"": source}
