"""Whether all of an HDF5 dataset's values are stored somewhere.

The library gives a fill value, and no error, for a chunk that was never written, for a virtual dataset's gaps and lost
sources, and for what lies past the end of an external file.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any

import h5py
from h5py import h5s

from distimvh.errors import InputError

_RESTORE = "restore it, or write the dataset again"
_SPARE_DESCRIPTORS = 32  # More than other threads free while we look.


def check_stored(dataset: h5py.Dataset, name: str, allow_missing_chunks: bool) -> list[str]:
    """Refuse a dataset that lacks values, and return the paths of the other files that hold some."""
    return sorted(set(_check(dataset, name, allow_missing_chunks, ())))


def check_descriptors(name: str, n_to_open: int = 0) -> None:
    """The library keeps a virtual dataset's sources open, and takes one for lost if descriptors have run out."""
    try:
        with ExitStack() as opened:
            for _ in range(n_to_open + _SPARE_DESCRIPTORS):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    except OSError:
        raise InputError(
            f"{name}: needs more files open at once than this process may have; raise the limit with `ulimit -n`"
        ) from None


def _check(dataset: h5py.Dataset, name: str, allow_missing_chunks: bool, users: tuple[h5py.Dataset, ...]) -> list[str]:
    """`users` are the virtual datasets that led here."""
    if dataset in users:
        raise InputError(f"{name}: is a source of itself; write the virtual dataset again")
    if dataset.is_virtual:
        return _check_virtual(dataset, name, allow_missing_chunks, (*users, dataset))
    if dataset.external:
        return _check_external(dataset, name)
    if not allow_missing_chunks and not _is_written(dataset):
        raise InputError(
            f"{name}: parts of it were never written, and would read as the fill value; write it whole, or pass "
            "--allow-missing-chunks (open_vectors(..., allow_missing_chunks=True))"
        )
    return []


def _is_written(dataset: h5py.Dataset) -> bool:
    if dataset.chunks:
        n_chunks = prod(-(-length // chunk) for length, chunk in zip(dataset.shape, dataset.chunks, strict=True))
        return dataset.id.get_num_chunks() >= n_chunks
    return not dataset.size or dataset.id.get_storage_size() > 0


def _check_opened_by_path(dataset: h5py.Dataset, name: str) -> None:
    """Given a Python file object, the library takes that same object for every other file that it is told of."""
    if dataset.file.driver == "fileobj":
        raise InputError(
            f"{name}: its values lie in other files, which HDF5 finds only from a path on a disk; copy them all to "
            "one, or name the files that hold the values"
        )


def _check_external(dataset: h5py.Dataset, name: str) -> list[str]:
    """External files hold the raw values, one stretch after another."""
    _check_opened_by_path(dataset, name)
    prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    paths, remaining = [], dataset.size * dataset.id.get_type().get_size()
    for file_name, offset, size in dataset.external:
        if not (used := min(size, remaining)):
            continue
        path = os.path.abspath(os.path.join(prefix, file_name))
        if not os.path.isfile(path):
            raise InputError(
                f"{name}: its external file {path} is missing; restore it, or set HDF5_EXTFILE_PREFIX to its folder"
            )
        if (found := os.path.getsize(path)) < offset + used:
            raise InputError(
                f"{name}: its external file {path} is cut off at {found:,} bytes, where {offset + used:,} are "
                f"needed; {_RESTORE}"
            )
        paths.append(path)
        remaining -= used
    return paths


def mappings(dataset: h5py.Dataset) -> Iterator[tuple[h5s.SpaceID, str, str, h5s.SpaceID]]:
    """For each piece of a virtual dataset: where it goes, its file, its dataset, and what is taken from that."""
    plist = dataset.id.get_create_plist()
    for number in range(plist.get_virtual_count()):
        if (target := plist.get_virtual_vspace(number)).get_select_type() != h5s.SEL_NONE:
            names = plist.get_virtual_filename(number), plist.get_virtual_dsetname(number)
            yield target, *names, plist.get_virtual_srcspace(number)


def _check_virtual(
    dataset: h5py.Dataset, name: str, allow_missing_chunks: bool, users: tuple[h5py.Dataset, ...]
) -> list[str]:
    """Every source is found before the shape is asked for, since that makes the library open them."""
    paths, pieces = [], []
    for target, file_name, key, taken in mappings(dataset):
        path = _find_source_file(dataset, _literal(file_name, name), name)
        source_name = f"{name}: its source {path or '.'}:{key}"
        with _opened_source(dataset, path, _literal(key, name), source_name) as source:
            paths += _check(source, source_name, allow_missing_chunks, users)
            pieces.append((target, _count_within(taken, source.shape or ()), source_name))
        paths += [path] if path else []
    shape = dataset.shape
    check_descriptors(name)
    for target, n_available, source_name in pieces:
        if n_available < _count_within(target, shape):
            raise InputError(f"{source_name}: is smaller than the part that it should fill; {_RESTORE}")
    if (n_mapped := _count_covered([target for target, _, _ in pieces], shape)) < prod(shape):
        raise InputError(
            f"{name}: {prod(shape) - n_mapped:,} values of this virtual dataset have no source; map them all, or make "
            "it smaller"
        )
    return paths


def _literal(pattern: str, name: str) -> str:
    """A source's name, in which %% is a percent sign and %b stands for any block number."""
    if "%b" in pattern.replace("%%", ""):
        raise InputError(
            f"{name}: finds its sources by the pattern {pattern}, so a lost one cannot be noticed; name the files "
            "that hold the values, as a folder or a glob"
        )
    return pattern.replace("%%", "%")


def _find_source_file(dataset: h5py.Dataset, file_name: str, name: str) -> str | None:
    """The file that the library will open, by its own order of search. None is the dataset's own file."""
    if file_name == ".":
        return None
    _check_opened_by_path(dataset, name)
    prefix = os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix())
    prefixes = [folder for folder in (*os.environ.get("HDF5_VDS_PREFIX", "").split(":"), prefix) if folder]
    own = dataset.file.filename
    folders = [*prefixes, os.path.dirname(own), os.curdir, os.path.dirname(os.path.realpath(own))]
    if os.path.isabs(file_name):
        candidates = [file_name, *(os.path.join(folder, os.path.basename(file_name)) for folder in folders)]
    else:
        candidates = [os.path.join(folder, file_name) for folder in folders]
    for candidate in candidates:
        if os.path.isfile(candidate):
            return os.path.join(os.getcwd(), candidate)
    raise InputError(f"{name}: its source file {file_name} is missing; {_RESTORE}")


@contextmanager
def _opened_source(dataset: h5py.Dataset, path: str | None, key: str, source_name: str) -> Iterator[h5py.Dataset]:
    def found_in(file: h5py.File) -> h5py.Dataset:
        if not isinstance(source := file.get(key), h5py.Dataset):
            raise InputError(f"{source_name}: is missing from that file; {_RESTORE}")
        return source

    if path is None:
        yield found_in(dataset.file)
        return
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise InputError(f"{source_name}: cannot be opened ({error}); {_RESTORE}") from error
    with file:
        yield found_in(file)


def _slabs(space: h5s.SpaceID, shape: tuple[int, ...]) -> list[dict[str, Any]]:
    """A selection as arguments of `select_hyperslab`. One without an end is taken as far as `shape` goes."""
    origin, ones = (0,) * len(shape), (1,) * len(shape)
    if space.get_select_type() == h5s.SEL_ALL:
        return [{"start": origin, "count": ones, "block": shape}]
    if not space.is_regular_hyperslab():
        corners = space.get_select_hyper_blocklist()
        return [{"start": tuple(low), "count": ones, "block": tuple(high - low + 1)} for low, high in corners]
    start, stride, count, block = space.get_regular_hyperslab()
    count = tuple(
        length // step + 1 if n == h5s.UNLIMITED else n for n, step, length in zip(count, stride, shape, strict=True)
    )
    block = tuple(length if n == h5s.UNLIMITED else n for n, length in zip(block, shape, strict=True))
    return [{"start": start, "stride": stride, "count": count, "block": block}]


def _count_covered(selections: list[h5s.SpaceID], shape: tuple[int, ...]) -> int:
    """How many elements of an array of this shape are in at least one of the selections."""
    if not shape or not prod(shape):
        return min(len(selections), prod(shape))
    union = h5s.create_simple(shape)
    union.select_none()
    for selection in selections:
        for slab in _slabs(selection, shape):
            union.select_hyperslab(**slab, op=h5s.SELECT_OR)
    union.select_hyperslab((0,) * len(shape), (1,) * len(shape), block=shape, op=h5s.SELECT_AND)
    return union.get_select_npoints()


def _count_within(selection: h5s.SpaceID, shape: tuple[int, ...]) -> int:
    """How many selected elements an array of this shape has."""
    if selection.get_select_type() != h5s.SEL_ALL and len(selection.shape) != len(shape):
        return 0
    return _count_covered([selection], shape)
