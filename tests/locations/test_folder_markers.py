"""Empty objects that stand for folders. tests/services runs whole jobs among them, on Azure too."""

import http.client

import numpy as np
import pytest

from distimvh import convert
from distimvh.locations import locate
from distimvh.sources.vectors import as_vectors
from tests.faults.s3 import bucket


@pytest.fixture(scope="module")
def mark():
    """Makes empty objects with keys that obstore cannot spell."""

    def put_empty(*keys):
        for key in keys:
            connection = http.client.HTTPConnection("127.0.0.1", proxy.upstream)
            connection.request("PUT", f"/bucket/{key}")
            assert connection.getresponse().status == 200
            connection.close()

    with bucket() as proxy:
        yield put_empty


def test_a_marker_is_no_file_and_an_empty_file_is_one(mark):
    mark("top/", "top/slash/", "top/bare", "top/hadoop_$folder$", "top/vacant/", "top/empty")
    top, names = locate("s3://bucket/top"), ["bare/deep/file", "hadoop/file", "slash/file"]
    for name in names:
        (top / name).write(b"x")
    assert sorted(top.files()) == sorted([*names, "empty"])
    kinds = {name: entry.is_file for name, entry in top.entries().items()}
    assert kinds == {"bare": False, "hadoop": False, "slash": False, "vacant": False, "empty": True}
    assert {name: (top / name).is_file() for name in kinds} == kinds
    top.delete()
    assert not any((top / name).is_file() for name in [*names, "empty"])


def test_markers_are_no_chunks_of_an_array(mark, X):
    convert(X, "s3://bucket/x.zarr")
    source = as_vectors("s3://bucket/x.zarr")
    version = source.version()
    mark("x.zarr/", "x.zarr/c/", "x.zarr/c/0/", "x.zarr/c/9/")
    assert source.version() == version
    reopened = as_vectors("s3://bucket/x.zarr")
    assert all(file.is_file() for file in reopened.some_files())
    np.testing.assert_array_equal(reopened.load(), X)
