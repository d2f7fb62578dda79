"""`NeighborsTransformer` gives UMAP and scanpy their neighbours."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer

from distimvh import NeighborsTransformer

pytestmark = pytest.mark.filterwarnings("ignore")  # Both warn of their own dependencies.

X, LABELS = make_blobs(2500, 30, centers=8, random_state=0)
X = X.astype(np.float32)


def test_umap_takes_the_neighbours():
    import umap

    distances, rows = NeighborsTransformer(15, metric="euclidean").fit(X).kneighbors(X)
    mapper = umap.UMAP(15, precomputed_knn=(rows, distances), init="random", n_epochs=100, random_state=0)
    points = mapper.fit_transform(X)
    np.testing.assert_array_equal(mapper._knn_indices, rows)
    assert KNeighborsClassifier().fit(points[::2], LABELS[::2]).score(points[1::2], LABELS[1::2]) > 0.99


def test_scanpy_takes_the_transformer():
    import scanpy

    graphs = []
    for kind in NeighborsTransformer, KNeighborsTransformer:
        cells = scanpy.AnnData(X)
        scanpy.pp.neighbors(cells, transformer=kind(n_neighbors=15, metric="cosine"))
        graphs.append(cells.obsp)
    ours, theirs = graphs
    assert ours["distances"].nnz == theirs["distances"].nnz
    assert (ours["distances"].multiply(theirs["distances"]) > 0).sum() >= 0.95 * (theirs["distances"] > 0).sum()
    assert abs(ours["connectivities"] - theirs["connectivities"]).sum() < 0.1 * theirs["connectivities"].sum()
