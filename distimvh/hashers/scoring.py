"""The score by which scikit-learn's searches compare hashers."""

import numpy as np

from distimvh.errors import InputError
from distimvh.hashers.linalg import nearest
from distimvh.limits import MAX_MAGNITUDE
from distimvh.metrics.relevance import label_counts, mark_relevant, mean_average_precision, total_counts
from distimvh.sources.base import Source
from distimvh.sources.tables.labels import Labels


def self_retrieval(codes: np.ndarray, source: Source, labels: Labels | None) -> float:
    """The mAP of up to 1,000 evenly spaced rows, each searching all the others."""
    if len(codes) < 2:
        raise InputError("scoring needs at least two rows")
    queries = np.arange(0, len(codes), -(-len(codes) // 1000))
    if labels is not None:
        asked = labels.take(queries)
        counts = label_counts(codes, labels, codes[queries], asked)
        counts[np.arange(len(queries)), 0, np.sign(asked.counts)] -= 1
        return mean_average_precision(counts)
    X = source.take(np.arange(len(source)), MAX_MAGNITUDE)
    neighbors, _ = nearest(X[queries], X, max(1, len(X) // 50), exclude=queries)
    counts = total_counts(codes, codes[queries])
    counts[:, 0, 0] -= 1
    mark_relevant(counts, codes[queries], np.arange(len(queries)).repeat(neighbors.shape[1]), codes[neighbors.ravel()])
    return mean_average_precision(counts)
