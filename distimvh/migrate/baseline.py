"""The drift baseline of an index of format 1, which recorded none."""

import numpy as np

from distimvh.errors import DistimvhError
from distimvh.index.handle import Handle
from distimvh.index.kinds import kind_of
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.columns import is_live
from distimvh.index.write.drift import make_baseline
from distimvh.index.write.drift_scores import BASELINE_ROWS, scorer_of, spread_rows
from distimvh.migrate.manifests import lacks_digests
from distimvh.storage.manifest import Baseline
from distimvh.storage.snapshot import Snapshot

_RUNS = 32  # In which rows are read from a source that decodes or fetches whole blocks.


def baseline_of(handle: Handle, snapshot: Snapshot) -> Baseline | None:
    """Return the index's drift baseline. For format 1, measure it on the build's source, if that is at hand."""
    if snapshot.manifest.baseline or not lacks_digests(snapshot.manifest, 0):
        return snapshot.manifest.baseline
    kind, build = kind_of(snapshot), snapshot.batches.first()
    n_rows = build.n_rows
    try:
        vectors = StoredVectors(snapshot, kind, tuple(handle.originals.of_batch(build, snapshot, handle.runner)))
        if (main := vectors.main_source()) is None:
            return None
        rows = spread_rows(0, n_rows, BASELINE_ROWS / n_rows)
        if not main.source.is_mapped and n_rows > _RUNS * main.source.block_rows:
            runs = spread_rows(0, n_rows, _RUNS / n_rows)
            rows = np.unique(runs[:, None] + np.arange(BASELINE_ROWS // _RUNS))
        rows = rows[(rows < n_rows) & is_live(snapshot, rows)]
        return make_baseline(kind, scorer_of(kind).score(vectors.take(rows)), n_rows, n_rows) if len(rows) else None
    except (DistimvhError, OSError):
        return None
