"""Files that we do not read, or that are not what their names say: what each is, and what to do with it."""

import re

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.format_names import READERS, extension_of, is_text
from distimvh.sources.signatures import BIN_TYPES, Head, format_by_magic

_LFS_START = b"version https://git-lfs.github.com/spec/"
_LFS_SIZES = range(120, 400)
_OLD_TORCH_START = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_PICKLE_START = re.compile(rb"\x80[\x02-\x05][^\0]")  # A row of 640 or 896 values in .fvecs begins much the same.
_FAISS_START = re.compile(rb"I[xwvBHNLR]\w\w..[\0\1]\0", re.DOTALL)  # Four letters for the class, then the dimension.
_COMPRESSED_STARTS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bzip2", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
NEVER_UNPICKLED = "distimvh unpickles nothing, since that can run any code"


def refuse_lfs_pointer(file: Location) -> None:
    """A pointer is text, so a reader of text might take it for a table."""
    if file.size() in _LFS_SIZES and file.read(0, len(_LFS_START)) == _LFS_START:
        raise InputError(f"{file}: is a Git LFS pointer, not the data; run `git lfs pull` in its repository")


def _pickle(file: Location, head: Head) -> str | None:
    extension = extension_of(file)
    is_torch = head.first_zip_member().endswith(b"/data.pkl") or head.data.startswith(_OLD_TORCH_START)
    if is_torch or extension in ("pt", "pth"):
        return (
            f"is a PyTorch file, which is a pickle, and {NEVER_UNPICKLED}; convert its tensor with "
            "numpy.save(OUT, torch.load(PATH, 'cpu', weights_only=True).detach().float().numpy()), or save it as "
            "safetensors"
        )
    has_opcodes = _PICKLE_START.match(head.data) and file.read(head.size - 1) == b"."
    if has_opcodes or extension in ("pkl", "pickle", "joblib"):
        return (
            f"is a pickle, and {NEVER_UNPICKLED}; if you trust it, load it in Python, and write its vectors with "
            "numpy.save or a data frame's to_parquet"
        )
    return None


def _faiss(head: Head) -> str | None:
    if not _FAISS_START.match(head.data):
        return None
    load = "read_index_binary" if head.data.startswith(b"IB") else "read_index"
    holder = "index.index" if head.data[2:4] in (b"Mp", b"M2") else "index"  # A map of ids wraps the rows' index.
    return (
        f"is a FAISS index; get its rows out with index = faiss.{load}(PATH) and "
        f"numpy.save(OUT, {holder}.reconstruct_n(0, index.ntotal)), or use the original vectors if it is quantised"
    )


def _compressed(head: Head, kind: str) -> str | None:
    codec = next((name for start, name in _COMPRESSED_STARTS.items() if head.data.startswith(start)), None)
    if codec is None or is_text(kind):
        return None
    if kind in READERS:
        return f"is compressed with {codec}, but .{kind} files are read in place; decompress it first"
    return f"is compressed with {codec}, and its name gives no format of text; decompress it, or name one with --as"


def _misnamed(found: str, kind: str) -> str | None:
    if READERS[found] == READERS.get(kind) or {found, kind} <= {"mat", "h5", "hdf5"}:
        return None
    return f"holds the format {found}, not {kind}; read it with --as {found} (format='{found}')"


def _raw_rows(head: Head, kind: str) -> str | None:
    if kind != "npy" or b"\x93NUMPY".startswith(head.data[:6]):
        return None
    return (
        "has no .npy header; if it holds raw rows, as numpy.memmap and tofile write them, add one with "
        "numpy.save(OUT, numpy.memmap(PATH, DTYPE, 'r').reshape(-1, DIM))"
    )


def true_cause(file: Location, kind: str) -> InputError | None:
    """Why a file could not be read in the format `kind`, if it is something else that its bytes give away."""
    head = Head.of(file)
    if found := format_by_magic(head):
        cause = _misnamed(found, kind)
    else:
        cause = _pickle(file, head) or _faiss(head) or _compressed(head, kind) or _raw_rows(head, kind)
    return InputError(f"{file}: {cause}") if cause else None


def unknown_format(file: Location) -> InputError:
    """The error for a file whose format neither its name nor its bytes settle."""
    head = Head.of(file)
    width = head.bin_value_bytes()
    if fitting := [kind for kind, dtype in BIN_TYPES.items() if int(dtype[-1]) == width]:
        n, dim = head.bin_shape()
        return InputError(
            f"{file}: unknown extension, but it has a big-ann header for {n:,} rows of {dim:,} values; give their "
            f"type with --as {' or --as '.join(fitting)} (format=)"
        )
    return InputError(
        f"{file}: unknown extension; use a Zarr array, or name the format with --as (format=): {', '.join(READERS)}"
    )
