"""Which format a file has: the one that the user names, or else the one that its name or its bytes give."""

from pathlib import PurePosixPath

from distimvh.errors import NotFoundError
from distimvh.locations import Location
from distimvh.sources.signatures import format_by_content

# Format → the module in `formats` and its function that lists a file's arrays. A reader is imported when needed.
READERS = {
    "npy": ("npy", "npy_arrays"),
    "npz": ("npy", "npz_arrays"),
    **dict.fromkeys(("fvecs", "bvecs", "ivecs"), ("vecs", "vecs_arrays")),
    **dict.fromkeys(("fbin", "f16bin", "u8bin", "i8bin", "ibin"), ("vecs", "bin_arrays")),
    **dict.fromkeys(("h5", "hdf5"), ("hdf5", "arrays")),
    "safetensors": ("safetensors", "arrays"),
    "mat": ("matlab", "arrays"),
    **dict.fromkeys(("parquet", "pq", "arrow", "feather"), ("arrow", "arrays")),
    **dict.fromkeys(("jsonl", "ndjson", "json"), ("json_vectors", "arrays")),
    **dict.fromkeys(("csv", "tsv", "txt", "tab", "list"), ("text_vectors", "arrays")),
    **dict.fromkeys(("glove", "vec"), ("word_vectors", "arrays")),
}
CODE_READINGS = ("bits", "decimal", "hex")  # These say how cells spell codes, and leave the file's format open.
COMPRESSIONS = (".gz", ".bz2", ".zst", ".lz4")
_BINARY_READERS = ("npy", "vecs", "hdf5", "safetensors", "matlab", "arrow")


def is_text(kind: str) -> bool:
    """Whether a format is one of text, which may be compressed."""
    return kind in READERS and READERS[kind][0] not in _BINARY_READERS


def is_compressed(location: Location) -> bool:
    return location.suffix in COMPRESSIONS


def extension_of(location: Location) -> str:
    """In lower case, without a dot, and under any extension of compression."""
    name = PurePosixPath(location.name.lower())
    if is_compressed(location):
        name = name.with_suffix("")
    return name.suffix.removeprefix(".")


def format_of(location: Location, named: str | None = None) -> str:
    """In lower case, without a dot. It need not be a format that we read.

    The file is looked into only if its extension is not one of ours. If that settles nothing, the extension is given.
    """
    if named and named not in CODE_READINGS:
        return named
    extension = extension_of(location)
    if extension in READERS or is_compressed(location):
        return extension
    try:
        return format_by_content(location) or extension
    except NotFoundError:
        return extension
