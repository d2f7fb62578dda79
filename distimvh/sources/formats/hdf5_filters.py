"""Compression that HDF5 can undo only with a plugin. Importing hdf5plugin registers the usual ones."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec

import h5py

from distimvh.errors import InputError

_NAMES = {307: "BZip2", 32001: "Blosc", 32004: "LZ4", 32008: "Bitshuffle", 32013: "ZFP", 32015: "Zstandard"}

with suppress(ImportError):
    import_module("hdf5plugin")


def _lacking_filter(dataset: h5py.Dataset) -> int | None:
    properties = dataset.id.get_create_plist()
    filters = (properties.get_filter(number)[0] for number in range(properties.get_nfilters()))
    return next((code for code in filters if not h5py.h5z.filter_avail(code)), None)


@contextmanager
def naming_lacking_plugin(dataset: h5py.Dataset, name: str) -> Iterator[None]:
    """Around a read. A dataset may list a filter that none of its chunks went through, so only a failure counts."""
    try:
        yield
    except OSError as error:
        if (code := _lacking_filter(dataset)) is None:
            raise
        remedy = "set HDF5_PLUGIN_PATH to its folder" if find_spec("hdf5plugin") else "run `pip install hdf5plugin`"
        raise InputError(
            f"{name}: is compressed with {_NAMES.get(code, 'a filter')} (HDF5 filter {code}), whose plugin is not "
            f"installed; {remedy}, or write it again with gzip or no compression"
        ) from error
