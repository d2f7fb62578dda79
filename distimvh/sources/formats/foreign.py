"""Forms that other programs keep vectors in, and that are not read. Each error has the line that converts one."""

import re
import shlex
from collections.abc import Collection, Mapping
from itertools import takewhile
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.base import Source
from distimvh.sources.compressed import open_compressed
from distimvh.sources.format_names import is_compressed
from distimvh.sources.formats.refused import Refused

_COUNTS = re.compile(rb"\d+ \d+\n")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")  # About one in twelve bytes of floats, and hardly any of text.
_HEAD_BYTES = 4096
_LEAST_IDS = 8  # Fewer arrays of one length are more likely the columns of a table.
_HDF5 = "import h5py, numpy; f = h5py.File({!r})"
_OPENERS = {
    "h5": _HDF5,
    "hdf5": _HDF5,
    "npz": "import numpy; f = numpy.load({!r})",
    "safetensors": "import numpy, safetensors.numpy; f = safetensors.numpy.load_file({!r})",
    "zarr": "import numpy, zarr; f = zarr.open_group({!r}, mode='r')",
}


class ForeignGroup(Refused):
    """A group of arrays that together store one table or matrix. Its `reason` says how to convert it."""

    is_secondary = True

    def advice(self) -> str:
        return self.reason


def _text(attribute: Any) -> str:
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else str(attribute)


def foreign_group(root: Location, key: str, attributes: Mapping[str, Any], *, is_zarr: bool = False) -> Source | None:
    """Return the refusal of the group `key` of an HDF5 file or a Zarr group, if AnnData or pandas wrote it."""
    encoding, path = _text(attributes.get("encoding-type")), str(root)
    opener = f"zarr.open_group({path!r}, mode='r')" if is_zarr else f"h5py.File({path!r})"
    modules = "anndata, zarr" if is_zarr else "anndata, h5py"
    element = f"anndata.io.read_elem({opener}[{key!r}])"
    shape: tuple[int, ...] = ()
    if encoding in ("csr_matrix", "csc_matrix"):
        form, shape = "a sparse matrix of AnnData", tuple(np.ravel(attributes.get("shape", ())))
        line = f"import {modules}, scipy.sparse; scipy.sparse.save_npz('vectors.npz', {element})"
    elif encoding == "dataframe":
        form = "a data frame of AnnData"
        line = f"import {modules}; {element}.rename_axis('id').to_parquet('table.parquet')"
    elif encoding == "categorical":
        form = "a categorical column of AnnData"
        line = f"import {modules}, numpy; numpy.save('column.npy', numpy.array({element}, str))"
    elif _text(attributes.get("pandas_type")) in ("frame", "frame_table"):
        form = "a data frame in pandas' HDF format"
        line = f"import pandas; pandas.read_hdf({path!r}, {key!r}).to_parquet('table.parquet')"
    else:
        return None
    group = ForeignGroup(root, f"{root}:{key}: is {form}, which is not read; convert it in Python:\n  {line}", shape)
    group.is_secondary = "pandas_type" not in attributes
    return group


def refuse_binary_words(location: Location) -> None:
    """Refuse word2vec's binary form: a line of counts, and then each word before the bytes of its floats."""
    with open_compressed(location) if is_compressed(location) else location.open() as file:
        head = file.read(_HEAD_BYTES)
    if _COUNTS.match(head) and 50 * len(_CONTROL.findall(head)) > len(head):
        raise InputError(
            f"{location}: is in word2vec's binary form, which is not read; convert it in Python:\n  from gensim.models "
            f"import KeyedVectors; KeyedVectors.load_word2vec_format({str(location)!r}, binary=True)"
            ".save_word2vec_format('vectors.vec')"
        )


def refuse_index(location: Location, names: Collection[str]) -> None:
    """Refuse a folder with these `names` in it, if it is an index."""
    if "manifests" in names and ("latest" in names or "segments" in names):
        raise InputError(
            f"{location}: is an index, not a file of vectors or items; give its source, or export its rows and give "
            f"that folder:\n  distimvh export {shlex.quote(str(location))} vectors/ --vectors"
        )


def refuse_array_per_id(location: Location, kind: str, found: Mapping[str, Source], group: str) -> None:
    """Refuse a container of the format `kind` whose `group`, or whole, is many vectors that each have a name."""
    keys = [key for key in found if not group or key.startswith(f"{group}/")]
    if kind not in _OPENERS or len(keys) < _LEAST_IDS:
        return
    shapes = {found[key].shape for key in keys}
    shape = next(iter(shapes))
    if len(shapes) > 1 or sum(length > 1 for length in shape) != 1:
        return
    steps = [key.split("/") for key in keys] if kind in ("h5", "hdf5", "zarr") else [[key] for key in keys]
    above = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, zip(*steps, strict=False))]
    below = {"/".join(each[len(above) + 1 :]) for each in steps}
    if len(below) > 1:
        return
    inside = f"[{'/'.join(above)!r}]" if above else ""
    member = f"f[name][{next(iter(below))!r}]" if any(below) else "f[name]"
    raise InputError(
        f"{location}: has an array for each id ({len(keys):,} of shape {shape}, such as {keys[0]!r}); stack them in "
        f"Python, and give vectors.npy with --items ids.npy:\n  {_OPENERS[kind].format(str(location))}{inside}; "
        f"ids = sorted(f); numpy.save('ids.npy', ids); "
        f"numpy.save('vectors.npy', numpy.stack([{member}[:].ravel() for name in ids]))"
    )
