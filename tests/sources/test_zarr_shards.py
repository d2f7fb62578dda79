"""Shards that lack some of their chunks."""

import numpy as np
import pytest
import zarr
from helpers import run
from zarr.codecs import ShardingCodec, TransposeCodec

from distimvh import InputError, open_vectors
from distimvh.sources.vectors import as_array, as_vectors

V = np.random.default_rng(0).integers(1, 90, (110, 12))
LAYOUTS = {
    "rows": {"chunks": (10, 12), "shards": (40, 12)},
    "tiles": {"chunks": (10, 5), "shards": (40, 10)},
    "index first": {"chunks": (10, 4), "shards": {"shape": (40, 12), "index_location": "start"}},
    "nested": {
        "chunks": (40, 12),
        "compressors": None,
        "serializer": ShardingCodec(chunk_shape=(20, 12), codecs=[ShardingCodec(chunk_shape=(10, 4))]),
    },
    "transposed": {
        "chunks": (40, 20),
        "compressors": None,
        "filters": [TransposeCodec(order=(1, 0))],
        "serializer": ShardingCodec(chunk_shape=(5, 10)),
    },
}
pytestmark = pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed` codec")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_chunk_missing_from_its_shard_is_not_a_fill_value(tmp_path, layout):
    holed = V.astype("f4")
    holed[50:60, 4:] = holed[50:60, : 4 * (layout == "rows")] = 0
    zarr.create_array(path := tmp_path / "v.zarr", data=holed, **LAYOUTS[layout])
    source = as_vectors(path)
    for read in (source.load, lambda: source.take(np.array([53])), as_vectors(zarr.open_array(path)).load):
        with pytest.raises(InputError, match=r"row 5[03], inside a shard, is missing.*--allow-missing-chunks"):
            read()
    np.testing.assert_array_equal(source.load(3, 50), V[3:50])
    np.testing.assert_array_equal(source.load(60, 110), V[60:])
    for data in (path, zarr.open_array(path)):
        np.testing.assert_array_equal(open_vectors(data, allow_missing_chunks=True).load(), holed)


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "f8", "?", str])
def test_stored_chunks_are_read_whatever_they_hold(tmp_path, dtype):
    values = np.repeat([0, 93, 1, 93, 0], 4).astype(dtype)
    values[9] = np.nan if values.dtype.kind == "f" else values[9]
    array = zarr.create_array(
        tmp_path, shape=(24,), dtype=dtype, chunks=(4,), shards=(12,), config={"write_empty_chunks": True}
    )
    array[:20] = values
    assert str(as_array(tmp_path).load(0, 20).ravel().tolist()) == str(values.tolist())
    with pytest.raises(InputError, match="row 20, inside a shard"):
        as_array(tmp_path).load()


def test_a_writer_that_stopped_halfway_gives_no_index_and_no_hits(tmp_path, X, hasher, index, path):
    zarr.create_array(half := tmp_path / "v.zarr", shape=X.shape, dtype="f4", chunks=(100, 24), shards=(1500, 24))
    zarr.open_array(half)[:700] = X[:700]
    hasher.save(model := tmp_path / "m.npz")
    build = ("build", half, tmp_path / "new.idx", "--model", model)
    for command in (build, ("search", path, half), ("train", half, "-o", tmp_path / "new.npz")):
        assert "inside a shard, is missing" in run(*command, code=1).stderr
    run(*build, "--allow-missing-chunks")
