"""Under every reader, a fault of the storage is never taken for damage, and two versions are never mixed."""

import errno
import itertools
import pickle

import numpy as np
import pytest
import zarr
from test_sources import FORMS, V

from distimvh import SourceChangedError, StorageError
from distimvh.cache import CACHE
from distimvh.locations import locate
from distimvh.locations.retries import retrying_for
from distimvh.sources.vectors import as_vectors
from tests.faults.s3 import bucket
from tests.faults.stores import failing_disk


@pytest.fixture(scope="module")
def proxy():
    with bucket() as proxy:
        yield proxy


def upload(folder, form):
    """The source's URL, and its largest object."""
    name, prefix = FORMS[form](folder).removeprefix(str(folder)), f"s3://bucket/{folder.name}"
    files = locate(folder).files()
    for file in files:
        locate(f"{prefix}/{file}").write((folder / file).read_bytes())
    return prefix + name, locate(prefix) / max(files, key=lambda file: files[file].size)


@pytest.mark.parametrize("form", FORMS)
def test_a_disk_that_fails_at_any_read_is_not_a_damaged_file(tmp_path, form):
    path = FORMS[form](tmp_path)

    def load(failing_reads):
        reads = itertools.count()

        def fails(call, file):
            is_read = call in ("open", "pread", "preadv") and str(tmp_path) in file
            return errno.EIO if is_read and next(reads) in failing_reads else None

        CACHE.clear()
        with failing_disk(fails):
            np.testing.assert_array_equal(as_vectors(path).load(), V)
        return next(reads)

    n_reads = load(())
    assert load({0, n_reads}) >= n_reads + 2
    for first in {*range(0, n_reads, n_reads // 6 + 1), n_reads - 1}:
        with retrying_for(1e-6), pytest.raises(StorageError, match="Input/output error"):
            load(range(first, 10**9))


@pytest.mark.parametrize("form", FORMS)
def test_an_object_replaced_under_an_open_source_is_an_error(tmp_path, proxy, form):
    url, largest = upload(tmp_path, form)
    sent = pickle.dumps(as_vectors(url))
    largest.write(largest.read()[::-1])
    with pytest.raises(SourceChangedError, match="changed or gone since it was opened"):
        pickle.loads(sent).load()
    CACHE.clear()  # As on a worker that meets the source for the first time.
    largest.delete()
    with pytest.raises(SourceChangedError):
        pickle.loads(sent).load()


@pytest.mark.parametrize("form", ["npy", "parquet", "zarr, plain", "zarr, sharded, in a group"])
def test_every_read_names_its_version(tmp_path, proxy, form):
    source = as_vectors(upload(tmp_path, form)[0])
    proxy.conditions.clear()
    proxy.requests.clear()
    np.testing.assert_array_equal(source.load(), V)
    n_gets = sum(method == "GET" for method, _ in proxy.requests)
    assert n_gets and sum(map(bool, proxy.conditions)) == n_gets


@pytest.mark.parametrize("ignored", [set(), {"if-match"}])
def test_an_object_replaced_in_the_middle_of_a_download_is_an_error(tmp_path, proxy, monkeypatch, ignored):
    url, file = upload(tmp_path, "npy")
    source, other, gets = as_vectors(url), file.read()[::-1], itertools.count()

    def cut_off_then_replace(method, path):
        if method != "GET":
            return None
        if next(gets) == 0:
            return "cut off"
        file.write(other)

    monkeypatch.setattr(proxy, "ignored", ignored)
    monkeypatch.setattr(proxy, "fault", cut_off_then_replace)
    with pytest.raises(SourceChangedError):
        source.load()


def test_a_remote_zarr_pickles_small_and_its_attributes_may_change(tmp_path, proxy):
    url, _ = upload(tmp_path, "zarr")
    source = as_vectors(url)
    assert b"c/1/1" not in pickle.dumps(source)
    zarr.open_array(tmp_path / "v.zarr").attrs["note"] = "new"
    locate(f"{url}/zarr.json").write((tmp_path / "v.zarr/zarr.json").read_bytes())
    CACHE.clear()
    np.testing.assert_array_equal(source.load(), V)
