"""Histograms of codes in memory, where relevant means sharing a label or being listed."""

import numpy as np

from distimvh.kernels.histogram import count_by_distance
from distimvh.metrics.ranking import answerable, average_precision
from distimvh.sources.labels import Labels

_TABLE_CELLS = 1 << 22


def label_counts(codes: np.ndarray, labels: Labels, query_codes: np.ndarray, query_labels: Labels) -> np.ndarray:
    """Both sets of labels must number their classes alike. Relevance is worked out per distinct label set."""
    groups, sets = labels.distinct()
    members, asked = sets.matrix().T.tocsr(), query_labels.matrix()
    step = max(1, _TABLE_CELLS // max(len(sets), 1))
    return np.concatenate(
        [
            count_by_distance(codes, groups, query_codes[i : i + step], (asked[i : i + step] @ members).toarray() > 0)
            for i in range(0, len(query_codes), step)
        ]
    )


def total_counts(codes: np.ndarray, query_codes: np.ndarray) -> np.ndarray:
    """Counts in which no row is relevant yet."""
    return count_by_distance(codes, np.zeros(len(codes), np.uint32), query_codes, np.zeros((len(query_codes), 1), bool))


def mark_relevant(counts: np.ndarray, query_codes: np.ndarray, queries: np.ndarray, codes: np.ndarray) -> None:
    """Move each counted row `codes[i]` to the relevant side for query `queries[i]`."""
    distances = np.bitwise_count(query_codes[queries] ^ codes).sum(axis=1, dtype=np.int64)
    np.add.at(counts, (queries, distances), (-1, 1))


def mean_average_precision(counts: np.ndarray) -> float:
    counts = answerable(counts)
    return float(average_precision(counts).mean()) if len(counts) else float("nan")
