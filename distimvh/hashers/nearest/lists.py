"""The second step of training: from a clustering of the sample to the lists' centroids, and to a quantiser."""

from typing import Any, NamedTuple

import numpy as np

from distimvh.encoding.centroids import Parents, rounded
from distimvh.encoding.leading_quantiser import LeadingQuantiser
from distimvh.encoding.quantiser import Quantiser
from distimvh.hashers.nearest.geometry import Geometry
from distimvh.hashers.nearest.kmeans import Clustering, cell_means
from distimvh.runners import Runner


class TrainedLists(NamedTuple):
    """For each list: its centre among the clustered points and its whole centroid, as int8 with a step each."""

    centres: np.ndarray
    centre_steps: np.ndarray
    centroids: np.ndarray
    steps: np.ndarray
    radii: np.ndarray  # Zeros, but for the inner product.


def describe_lists(
    geometry: Geometry, rows: np.ndarray, points: np.ndarray, clustering: Clustering, runner: Runner
) -> TrainedLists:
    """The lists of a clustering of the rotated rows' `points`.

    With leading axes, this is also an iteration of k-means: each centroid moves to its rows' mean, on the axes and off.
    """
    centres, dim, axes = clustering.centres, geometry.mean.size, geometry.axes
    whole, radii = centres, np.zeros(len(centres), np.float32)
    if geometry.metric == "ip":
        whole, radii = _means_and_radii(rows, clustering.assign(points, runner), len(centres))
    elif axes is not None:
        means, counts = cell_means(rows, clustering.assign(points, runner), len(centres))
        centres = np.where(counts[:, None] > 0, means[:, :dim] @ axes, centres)
        whole = np.where(counts[:, None] > 1, means[:, :dim], centres @ axes.T)
    return TrainedLists(*rounded(centres), *rounded(whole[:, :dim]), radii)


def make_quantiser(geometry: Geometry, lists: TrainedLists, parents: Parents | None) -> Quantiser:
    """For the inner product, the quantiser has one more list, at the origin, for the longest rows."""
    settings = geometry.metric, geometry.n_bits, geometry.scale, geometry.mean, geometry.signs
    fields: dict[str, Any] = {}
    if parents:
        fields = {"parent_sizes": parents.sizes, "parents_opened": np.array([parents.n_opened])}
    if geometry.axes is not None:
        fields |= {"axes": geometry.axes, "leading_anchors": lists.centres, "leading_steps": lists.centre_steps}
        return LeadingQuantiser(*settings, lists.centroids, lists.steps, **fields)
    if geometry.metric != "ip":
        return Quantiser(*settings, lists.centroids, lists.steps, **fields)
    fields |= {"guides": lists.centres, "guide_steps": lists.centre_steps, "longest": geometry.longest}
    centroids, steps = np.pad(lists.centroids, ((0, 1), (0, 0))), np.pad(lists.steps, (0, 1))
    return Quantiser(*settings, centroids, steps, radii=np.pad(lists.radii, (0, 1)), **fields)


def _means_and_radii(rows: np.ndarray, cells: np.ndarray, m: int) -> tuple[np.ndarray, np.ndarray]:
    """The means and radii of m lists. A small list's radius leans on its mean's length."""
    centres, counts = cell_means(rows, cells, m)
    offsets = rows - centres[cells]
    squared = np.bincount(cells, np.einsum("ij,ij->i", offsets, offsets), m)
    own = np.einsum("ij,ij->i", centres, centres)
    usual_share = squared.sum() / max(float(counts @ own), 1e-30)
    return centres, np.sqrt((squared + 2 * usual_share * own) / (counts + 1))
