import shutil

import dask.array as da
import numpy as np
import pytest
import zarr
from helpers import assert_hits, brute_force, flip_bit, summary
from index_kinds import cases, each_kind, each_kind_and_runner

from distimvh import ITQ, DamagedError, ExistsError, Index, InputError, NotFoundError


def test_codes_open_with_plain_zarr(index, path, X, hasher):
    (codes,) = path.glob("segments/*/codes")
    np.testing.assert_array_equal(zarr.open_array(codes, mode="r")[:], hasher.encode(X))


def dask_array(X):
    return da.from_array(X, chunks=(333, 10))


@cases(
    "wrap, hasher, compute",
    (np.array, "nearest", "dask"),
    (np.array, "itq", "three threads"),
    (dask_array, "itq", "dask"),
    (dask_array, "nearest", "three threads"),
    (zarr.array, "imh-cells", "dask"),
    (zarr.array, "itq", "one thread"),
)
def test_arrays_without_a_location_build_and_rerank(path, X, Q, hasher, compute, wrap, index):
    other = Index.build(wrap(X), path.with_name("other"), hasher, shard_rows=500, **compute)
    np.testing.assert_array_equal(other.search(Q, 5, rerank=50).distances, index.search(Q, 5, rerank=50).distances)


def test_default_shards_store_next_to_no_padding(tmp_path, path):
    X = np.random.default_rng(0).standard_normal((40_000, 8), np.float32)
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(16_384, 8), compressors=None)
    Index.build(tmp_path / "x.zarr", path, ITQ(8, random_state=0).fit(X[:500]))
    sizes = [file.stat().st_size for file in path.glob("segments/*/codes/c/*/*")]
    assert len(sizes) == 3 and sum(sizes) < 1.01 * len(X)


@each_kind
def test_an_identical_build_does_nothing(index, base, path, hasher, X):
    assert Index.build(base, path, hasher, shard_rows=77).version == 1
    assert Index.build(X.astype(np.float64), path, hasher).version == 1
    assert Index.build(base, path, hasher, shard_rows=400, overwrite=True).version == 1


def test_a_different_build_needs_overwrite_and_old_readers_go_on(index, base, path, X, Q, hasher):
    other = ITQ(16, random_state=1).fit(X)
    for arguments in [(base, path, other), (X[::-1], path, hasher), (X[:9], path, hasher)]:
        with pytest.raises(ExistsError, match="--overwrite"):
            Index.build(*arguments)
    assert Index.build(base, path, other, overwrite=True).version == 2
    assert_hits(index.search(Q), brute_force(hasher.encode(X), hasher.encode(Q), 10))
    assert index.refresh().n_bits == 16


def test_other_folders_are_never_built_over(tmp_path, base, hasher):
    with pytest.raises(ExistsError, match="not an index"):
        Index.build(base, tmp_path, hasher, overwrite=True)


def test_a_rerun_keeps_its_model_and_redoes_only_unfinished_shards(base, path, X, Q):
    command = "build", base, path, "--method", "imh-le", "--bits", 16, "--shard-rows", 300
    summary(*command)
    expected = Index.open(path).search(Q)
    shutil.rmtree(path / "manifests")
    (path / "latest").unlink()
    (segment,) = path.glob("segments/*")
    (segment / "receipts/1.json").unlink()
    flip_bit(segment / "codes/c/3/0")
    with pytest.raises(NotFoundError, match="not finished"):
        Index.open(path)
    again = summary(*command)
    assert (again["shards_done"], again["shards_reused"], "train" in again["seconds"]) == (2, 3, False)
    assert_hits(Index.open(path).search(Q), (expected.rows, expected.hamming))


@each_kind_and_runner
def test_bad_input_leaves_nothing(tmp_path, path, X, hasher, compute):
    bad = X.copy()
    bad[1234, 5] = np.nan
    np.save(tmp_path / "bad.npy", bad)
    for source, message in [
        (tmp_path / "bad.npy", "row 1,234 holds NaN"),
        (bad, "row 1,234"),
        (X[:, :5], "5 columns.*24"),
    ]:
        with pytest.raises(InputError, match=message):
            Index.build(source, path, hasher, shard_rows=200, **compute)
        assert not path.exists()


@pytest.mark.parametrize("pattern", ["manifests/*", "models/*", "segments/*/segment.json", "segments/*/codes/c/1/0"])
@pytest.mark.parametrize("harm", [flip_bit, lambda f: f.unlink(), lambda f: f.write_bytes(f.read_bytes()[:-9])])
def test_damage_is_named_even_after_a_search(index, path, Q, pattern, harm):
    index.search(Q)
    (file,) = path.glob(pattern)
    harm(file)
    for read in (lambda: Index.open(path).search(Q), index.verify):
        with pytest.raises(DamagedError, match=str(file)):
            read()


@each_kind
def test_an_index_moves_as_a_folder(index, path, Q):
    expected = index.search(Q, rerank=30)
    assert Index.open(path.rename(path.with_name("moved"))).search(Q, rerank=30).to_table() == expected.to_table()
