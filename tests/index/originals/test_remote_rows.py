"""A cold query takes only its candidates from an uncompressed source on an object store."""

import numpy as np
import pytest
import zarr
from helpers import blobs

from distimvh import ITQ, Index, SourceChangedError
from distimvh.cache import CACHE
from distimvh.locations import locate
from tests.faults.s3 import bucket

DEPTH = 20
VECTORS = blobs(20_000, 64)[0]


def write_npy(folder):
    np.save(folder / "v.npy", VECTORS)
    return "v.npy"


def write_parts(folder):
    (folder / "parts").mkdir()
    for number, part in enumerate(np.split(VECTORS, 4)):
        np.save(folder / f"parts/{number}.npy", part)
    return "parts"


def zarr_writer(**layout):
    def write(folder):
        zarr.create_array(folder / "v.zarr", data=VECTORS, compressors=None, **layout)
        return "v.zarr"

    return write


WRITERS = {
    "npy": write_npy,
    "parts": write_parts,
    "zarr of whole rows": zarr_writer(chunks=(6000, 64)),
    "zarr of split rows": zarr_writer(chunks=(7000, 48)),
    "zarr v2": zarr_writer(chunks=(7000, 32), zarr_format=2),
}


@pytest.fixture(autouse=True)
def cold():
    CACHE.clear()


@pytest.fixture(scope="module")
def model():
    return ITQ(32, random_state=0).fit(VECTORS[:2000])


def uploaded(write, folder):
    folder.mkdir()
    name = write(folder)
    for file in folder.rglob("*"):
        if file.is_file():
            locate(f"s3://bucket/{file.relative_to(folder)}").write(file.read_bytes())
    return f"s3://bucket/{name}"


@pytest.mark.parametrize("form", WRITERS)
def test_a_cold_query_fetches_little_more_than_its_candidates(tmp_path, path, model, form):
    expected = Index.build(VECTORS, tmp_path / "local.idx", model).search(VECTORS[:1], 5, rerank=DEPTH)
    with bucket() as proxy:
        Index.build(uploaded(WRITERS[form], tmp_path / "files"), path, model)
        CACHE.clear()
        proxy.bytes_sent = 0
        hits = Index.open(path).search(VECTORS[:1], 5, rerank=DEPTH)
        assert proxy.bytes_sent < 10 * DEPTH * VECTORS[0].nbytes
    assert np.array_equal(hits.rows, expected.rows) and np.array_equal(hits.distances, expected.distances)


def test_a_block_that_is_asked_for_often_is_fetched_once(tmp_path, path, model):
    with bucket() as proxy:
        index = Index.build(uploaded(write_npy, tmp_path / "files"), path, model)
        index.search(VECTORS[:50], 5, rerank=DEPTH)
        proxy.requests.clear()
        index.search(VECTORS[50:51], 5, rerank=DEPTH)
        assert not proxy.requests


def test_a_fetched_row_is_checked(tmp_path, path, model):
    with bucket():
        index = Index.build(url := uploaded(write_npy, tmp_path / "files"), path, model)
        np.save(tmp_path / "other.npy", VECTORS[::-1])
        locate(url).write((tmp_path / "other.npy").read_bytes())
        with pytest.raises(SourceChangedError):
            index.search(VECTORS[:1], 5, rerank=DEPTH)
