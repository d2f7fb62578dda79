"""The job of `sample`: clusters, an equal quota for each cluster, and a random draw within each.

k-means gives a common kind of row many centres, so equal quotas for its clusters would be nearly a uniform sample. The
centres are therefore merged by their distances alone, whatever their numbers of rows.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.cluster.hierarchy import fcluster, linkage

from distimvh.index.handle import Handle
from distimvh.index.rows.eligible import count_eligible, filtered
from distimvh.jobs.clusters.job import renumbered_members
from distimvh.jobs.clusters.kmeans import KMeans, count_members
from distimvh.jobs.clusters.member_table import MemberTable
from distimvh.jobs.clusters.members import MEMBER, ranks_by_size
from distimvh.jobs.clusters.ranges import cut_into_ranges, results_in_order
from distimvh.jobs.map_reduce import Piece
from distimvh.jobs.sink import Sink
from distimvh.jobs.source_vectors import source_vectors
from distimvh.limits import whole_number
from distimvh.locations import Location, PathLike

_MOST_CENTRES, _ROWS_PER_CENTRE, _CENTRES_PER_CLUSTER = 1000, 10, 4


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


def _draws(kmeans: KMeans, n: int) -> Iterator[Callable[[], np.ndarray]]:
    """Yield each range's draw. A range's part of a quota is hypergeometric, so a cluster's rows are equally likely."""
    handle, rng = kmeans.handle, np.random.default_rng(kmeans.seed)
    k = min(-(-kmeans.n_rows // _ROWS_PER_CENTRE), _MOST_CENTRES)
    members = kmeans.assign(centres := kmeans.centres(k))
    cluster_of, sizes = _merged(centres, min(n, -(-k // _CENTRES_PER_CLUSTER))), kmeans.sizes(members, k)
    cluster_of = ranks_by_size(np.bincount(cluster_of, sizes))[cluster_of]
    later = np.bincount(cluster_of, sizes).astype(np.int64)
    quotas = even_quotas(later, n)
    counted = results_in_order(handle, handle.runner, "draw", [Piece(partial(count_members, f, k)) for f in members])
    for file, by_centre in zip(members, counted, strict=True):
        counts = np.bincount(cluster_of, by_centre).astype(np.int64)
        later = later - counts
        own = rng.hypergeometric(counts, later, quotas)
        quotas = quotas - own
        yield partial(_draw, file, cluster_of, own, int(rng.integers(1 << 62)))


def _draw(file: Location, cluster_of: np.ndarray, quotas: np.ndarray, seed: int) -> np.ndarray:
    """Return `quotas[c]` random members of each cluster c in a file of `KMeans.assign`, in row order."""
    members = renumbered_members(file, cluster_of)
    order = np.lexsort((np.random.default_rng(seed).random(len(members)), members["cluster"]))
    clusters = members["cluster"][order]
    return members[np.sort(order[np.arange(len(order)) - clusters.searchsorted(clusters) < quotas[clusters]])]
