"""More lists than two bytes can number."""

import numpy as np
import zarr

from distimvh import Index
from distimvh.encoding.centroids import rounded
from distimvh.encoding.model import ONLY_VIEW, Model
from distimvh.encoding.quantiser import Quantiser
from distimvh.kernels.ivf.rotate import n_rounds

N_LISTS, DIM = 70_000, 8


def test_lists_past_65535_take_every_change(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "index"
    centroids = rounded(rng.standard_normal((N_LISTS, DIM)))
    quantiser = Quantiser("l2", 8 * DIM, 1.0, np.zeros(DIM), np.ones((n_rounds(DIM), DIM)), *centroids)
    model, X = Model({ONLY_VIEW: quantiser}, "nearest", {}), rng.standard_normal((300, DIM), np.float32)
    X[200:] = X[:100]
    np.save(tmp_path / "first.npy", X[:200])
    np.save(tmp_path / "second.npy", X[200:])
    index = Index.build(tmp_path / "first.npy", path, model, shard_rows=70)
    lists = index.get(rows=np.arange(200)).cells
    assert (lists[:100] > 65_535).any()
    np.testing.assert_array_equal(zarr.open(next(path.glob("segments/*/cells")))[:], lists)

    index.add(tmp_path / "second.npy")
    index.delete(rows=np.arange(100, 200))
    index.compact()
    index.vacuum(0)
    for file in [*path.glob("cells/*/[0-9]*"), *path.glob("segments/*/cells/c/0")]:
        file.write_bytes(b"damaged")
    index.verify(repair=True)
    index = Index.open(path)
    index.verify()

    np.testing.assert_array_equal(index.get(rows=np.arange(200, 300)).cells, lists[:100])
    pairs = np.arange(100)[:, None] + [0, 200]
    np.testing.assert_array_equal(np.sort(index.search(X[:100], 2).rows), pairs)
    assert set(index.duplicates(1e-3)["row"].to_pylist()) >= set(range(200, 300))
