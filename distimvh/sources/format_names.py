"""Which format a file has: the one that the user names, or else the one that its extension gives."""

from pathlib import PurePosixPath

from distimvh.locations import Location

# Format → the module in `formats` and its function that lists a file's arrays. A reader is imported when needed.
READERS = {
    "npy": ("npy", "npy_arrays"),
    "npz": ("npy", "npz_arrays"),
    **dict.fromkeys(("fvecs", "bvecs", "ivecs"), ("vecs", "vecs_arrays")),
    **dict.fromkeys(("fbin", "u8bin", "i8bin", "ibin"), ("vecs", "bin_arrays")),
    **dict.fromkeys(("h5", "hdf5"), ("hdf5", "arrays")),
    "mat": ("matlab", "arrays"),
    **dict.fromkeys(("parquet", "pq", "arrow", "feather"), ("arrow", "arrays")),
    **dict.fromkeys(("csv", "tsv", "txt", "tab", "list"), ("text_vectors", "arrays")),
}
CODE_READINGS = ("bits", "decimal", "hex")  # These say how cells spell codes, and leave the file's format open.
COMPRESSIONS = (".gz", ".bz2", ".zst", ".lz4")


def format_of(location: Location, named: str | None = None) -> str:
    """In lower case, without a dot. It need not be a format that we read."""
    if named and named not in CODE_READINGS:
        return named
    name = PurePosixPath(location.name.lower())
    if name.suffix in COMPRESSIONS:
        name = name.with_suffix("")
    return name.suffix.removeprefix(".")
