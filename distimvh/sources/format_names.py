"""Which format a file has: the one that the user names, or else the one that its name or its bytes give."""

from pathlib import PurePosixPath

from distimvh.errors import NotFoundError
from distimvh.locations import Location
from distimvh.sources.signatures import format_by_content

VECS_TYPES = {"fvecs": "<f4", "bvecs": "u1", "ivecs": "<i4"}
BIN_TYPES = {"fbin": "<f4", "f16bin": "<f2", "u8bin": "u1", "i8bin": "i1", "ibin": "<i4"}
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
# The types of numbers in cells of bytes or base64, as they are stored. These leave the format open too.
NUMBER_TYPES = {
    "float32": "<f4",
    "float32be": ">f4",
    "float64": "<f8",
    "float16": "<f2",
    "bfloat16": "<u2",
    "int8": "i1",
    "uint8": "u1",
}
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}  # By the last extension.


def is_text(kind: str) -> bool:
    """Whether a format is one of text, which may be compressed."""
    return kind in (*TEXT, *JSON, *WORDS)


def is_compressed(location: Location) -> bool:
    return location.suffix in CODECS


def extension_of(location: Location) -> str:
    """Return a file's extension in lower case, without a dot. For x.csv.gz it is csv."""
    name = PurePosixPath(location.name.lower())
    if is_compressed(location):
        name = name.with_suffix("")
    return name.suffix.removeprefix(".")


def _inner_extension(location: Location) -> str | None:
    """Return the format in a name such as big-ann's base.fbin.crop_nb_300. Its reader checks the file's size."""
    return next((part for part in location.name.lower().split(".")[:0:-1] if part in VECS_TYPES | BIN_TYPES), None)


def format_of(location: Location, named: str | None = None) -> str:
    """Return a file's format in lower case, without a dot. The format need not be one that we read.

    The file is looked into only if its extension is not one of ours. If that settles nothing, the extension is given.
    """
    if named and named not in CODE_READINGS and named not in NUMBER_TYPES:
        return named
    extension = extension_of(location)
    if extension in READERS or is_compressed(location):
        return extension
    try:
        return format_by_content(location) or _inner_extension(location) or extension
    except NotFoundError:
        return extension
