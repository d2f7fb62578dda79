"""The job of `sample`: clusters, an equal quota for each cluster, and a weighted draw within each.

k-means gives a common kind of row many centres, so equal quotas for its clusters would be nearly a uniform sample. The
centres are therefore merged by their distances alone, whatever their numbers of rows.

A kind that is too rare or too diffuse for a centre of its own is scattered among the centres of common kinds, where no
quota can reach it. But its rows lie far from those centres, which the common kinds have placed. So the draw within a
cluster favours the rows that lie far from their centres. It goes by their ranks, so that no outlier is sure of a place.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.cluster.hierarchy import fcluster, linkage

from distimvh.index.handle import Handle
from distimvh.index.rows.eligible import count_eligible, filtered
from distimvh.jobs.clusters.kmeans import KMeans
from distimvh.jobs.clusters.member_table import MemberTable
from distimvh.jobs.clusters.members import MEMBER, ranks_by_size, read_members
from distimvh.jobs.clusters.ranges import cut_into_ranges, results_in_order
from distimvh.jobs.map_reduce import Piece
from distimvh.jobs.sink import Sink
from distimvh.jobs.source_vectors import source_vectors
from distimvh.limits import whole_number
from distimvh.locations import Location, PathLike

_MOST_CENTRES, _ROWS_PER_CENTRE, _CENTRES_PER_CLUSTER = 1000, 10, 4
_RANK_POWER = 4  # The nearest share u of a cluster's rows has this power of u as its share of the weight.
_BAND_BITS = 14  # The leading bits of a float32 distance, less the sign, are its band: about a hundredth of it wide.


def draw_sample(
    handle: Handle,
    *,
    n: int,
    seed: int,
    where: Any,
    columns: str | Sequence[str] | None,
    output: PathLike | None,
    overwrite: bool,
) -> tuple[pa.Table | None, int]:
    """Return the table, or None if it went to `output`; and its number of rows. Options are as in `Index.sample`."""
    n, seed = whole_number("n", n), whole_number("seed", seed, 0)
    with handle.snapshot.reading():
        vectors, parts = source_vectors(handle), filtered(handle.snapshot, handle.parts, where)
        ranges, n_rows = cut_into_ranges(handle, parts), count_eligible(parts, handle.runner)
    table = MemberTable.named(handle.snapshot, ("cluster",), columns)
    record = {"command": "sample", "n": n, "seed": seed, "where": where, "parts": len(ranges)} | table.record
    sink = Sink(handle, len(ranges), output, overwrite)
    with sink.folder(record) as folder:
        if not n_rows:
            table.write(handle, folder, [partial(np.empty, 0, MEMBER)] * len(ranges))
        elif folder.missing(len(ranges)):
            kmeans = KMeans(handle, vectors, ranges, n_rows, folder.work, seed)
            table.write(handle, folder, list(_draws(kmeans, min(n, n_rows))))
        return sink.deliver(folder), min(n, n_rows)


def even_quotas(sizes: np.ndarray, n: int) -> np.ndarray:
    """Share n rows evenly among clusters of these sizes. What a small cluster cannot give comes from the others."""
    quotas, left = np.zeros_like(sizes), n
    for n_served, cluster in enumerate(np.argsort(sizes, kind="stable")):
        quotas[cluster] = min(sizes[cluster], -(-left // (len(sizes) - n_served)))
        left -= quotas[cluster]
    return quotas


def _merged(centres: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return the cluster of each centre, by average linkage into at most `n_clusters`."""
    if n_clusters == 1:
        return np.zeros(len(centres), np.int64)
    return fcluster(linkage(centres, "average", "sqeuclidean"), n_clusters, "maxclust").astype(np.int64) - 1


@dataclass(frozen=True)
class _Strata:
    """Sorts members into strata. A stratum's number is its cluster, followed by the bits of a band of distances."""

    cluster_of: np.ndarray
    centre_sizes: np.ndarray
    is_squared: bool  # Cosine distances are squares of Euclidean ones.

    def read(self, file: Location) -> tuple[np.ndarray, np.ndarray]:
        """Return the members in a file of `KMeans.assign`, with their clusters; and the stratum of each.

        A row draws its centre towards itself, so its distance is taken to the mean of the centre's other rows.
        """
        members = read_members([file], 0)
        sizes = self.centre_sizes[members["cluster"]]
        stretch = sizes / np.maximum(sizes - 1, 1)
        distances = members["distance"] * (stretch * stretch if self.is_squared else stretch)
        distances = np.where(sizes > 1, distances, np.inf).clip(max=3e38).astype(np.float32)
        members["cluster"] = self.cluster_of[members["cluster"]]
        return members, members["cluster"] << _BAND_BITS | distances.view(np.int32) >> 31 - _BAND_BITS

    def count(self, file: Location) -> tuple[np.ndarray, np.ndarray]:
        """Return the strata that have members in a file, and the number of members of each."""
        return np.unique(self.read(file)[1], return_counts=True)

    def draw(self, file: Location, quotas: np.ndarray, seed: int) -> np.ndarray:
        """Return `quotas[i]` random members of the file's i-th stratum, in row order."""
        members, strata = self.read(file)
        order = np.lexsort((np.random.default_rng(seed).random(len(members)), strata))
        _, firsts, places = np.unique(strata[order], return_index=True, return_inverse=True)
        return members[np.sort(order[np.arange(len(order)) - firsts[places] < quotas[places]])]


def outward_quotas(sizes: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Share n rows at random among a cluster's bands, whose `sizes` go from the nearest outward. Far bands get more."""
    quotas, n_nearer = np.zeros_like(sizes), int(sizes.sum())
    for band in np.flatnonzero(sizes)[::-1]:
        n_within, n_nearer = n_nearer, n_nearer - int(sizes[band])
        wanted = rng.binomial(n, 1 - (n_nearer / n_within) ** _RANK_POWER)
        quotas[band] = min(wanted, sizes[band]) if wanted >= n - n_nearer else n - n_nearer
        n -= quotas[band]
    return quotas


def _draws(kmeans: KMeans, n: int) -> Iterator[Callable[[], np.ndarray]]:
    """Yield each range's draw. A range's part of a quota is hypergeometric, so a stratum's rows are equally likely."""
    handle, rng = kmeans.handle, np.random.default_rng(kmeans.seed)
    k = min(-(-kmeans.n_rows // _ROWS_PER_CENTRE), _MOST_CENTRES)
    files = kmeans.assign(centres := kmeans.centres(k))
    cluster_of, sizes = _merged(centres, min(n, -(-k // _CENTRES_PER_CLUSTER))), kmeans.sizes(files, k)
    cluster_of = ranks_by_size(np.bincount(cluster_of, sizes))[cluster_of]
    strata = _Strata(cluster_of, sizes, handle.kind.settings.metric == "cosine")
    counting = [Piece(partial(strata.count, file)) for file in files]

    later = np.zeros((cluster_of.max() + 1) << _BAND_BITS, np.int64)
    for used, counts in results_in_order(handle, handle.runner, "count", counting):
        later[used] += counts
    quotas, occupied = np.zeros_like(later), np.flatnonzero(later)
    for cluster, quota in enumerate(even_quotas(np.bincount(cluster_of, sizes).astype(np.int64), n)):
        bands = occupied[occupied >> _BAND_BITS == cluster]
        quotas[bands] = outward_quotas(later[bands], quota, rng)

    for file, (used, counts) in zip(files, results_in_order(handle, handle.runner, "draw", counting), strict=True):
        later[used] -= counts
        own = rng.hypergeometric(counts, later[used], quotas[used])
        quotas[used] -= own
        yield partial(strata.draw, file, own, int(rng.integers(1 << 62)))
