"""Which format a file has: the one that the user names, or else the one that its name or its bytes give."""

from pathlib import PurePosixPath

from distimvh.errors import NotFoundError
from distimvh.locations import Location
from distimvh.sources.signatures import BIN_TYPES, VECS_TYPES, format_by_content

TEXT = ("csv", "tsv", "txt", "tab", "list")
PARQUET = ("parquet", "pq")
COLUMNAR = (*PARQUET, "arrow", "feather")
JSON = ("jsonl", "ndjson", "json")
WORDS = ("glove", "vec")
TABLE_FORMATS = (*TEXT, *COLUMNAR, *JSON, *WORDS)  # Those that may hold items.

# Format → the module in `formats` and its function that lists a file's arrays. A reader is imported when needed.
READERS = {
    "npy": ("npy", "npy_arrays"),
    "npz": ("npy", "npz_arrays"),
    **dict.fromkeys(VECS_TYPES, ("vecs", "vecs_arrays")),
    **dict.fromkeys(BIN_TYPES, ("vecs", "bin_arrays")),
    **dict.fromkeys(("h5", "hdf5"), ("hdf5", "arrays")),
    "safetensors": ("safetensors", "arrays"),
    "mat": ("matlab", "arrays"),
    **dict.fromkeys(COLUMNAR, ("arrow", "arrays")),
    **dict.fromkeys(JSON, ("json_vectors", "arrays")),
    **dict.fromkeys(TEXT, ("text_vectors", "arrays")),
    **dict.fromkeys(WORDS, ("word_vectors", "arrays")),
}
CODE_READINGS = ("bits", "decimal", "hex")  # These say how cells spell codes, and leave the file's format open.
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}  # By the last extension.


def is_text(kind: str) -> bool:
    """Whether a format is one of text, which may be compressed."""
    return kind in (*TEXT, *JSON, *WORDS)


def is_compressed(location: Location) -> bool:
    return location.suffix in CODECS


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
