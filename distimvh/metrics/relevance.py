"""Histograms of codes in memory, where relevant means sharing a label or being listed."""

from dataclasses import dataclass

import numpy as np

from distimvh.kernels.hamming.histogram import count_by_distance
from distimvh.metrics.ranking import answerable, average_precision
from distimvh.sources.tables.labels import Labels

_MAX_TABLE_SIZE = 1 << 22


def label_counts(codes: np.ndarray, labels: Labels, query_codes: np.ndarray, query_labels: Labels) -> np.ndarray:
    """Count rows by [query, Hamming distance, whether the row shares a label with the query].

    Both sets of labels must number their classes alike. Relevance is worked out once per distinct set of labels.
    """
    groups, sets = labels.distinct()
    members, asked = sets.matrix().T.tocsr(), query_labels.matrix()
    step = max(1, _MAX_TABLE_SIZE // max(len(sets), 1))
    return np.concatenate(
        [
            count_by_distance(codes, groups, query_codes[i : i + step], (asked[i : i + step] @ members).toarray() > 0)
            for i in range(0, len(query_codes), step)
        ]
    )


def total_counts(codes: np.ndarray, query_codes: np.ndarray) -> np.ndarray:
    """Count rows by [query, Hamming distance, relevance], with every row still counted as irrelevant."""
    return count_by_distance(codes, np.zeros(len(codes), np.uint32), query_codes, np.zeros((len(query_codes), 1), bool))


def mark_relevant(counts: np.ndarray, query_codes: np.ndarray, queries: np.ndarray, codes: np.ndarray) -> None:
    """Move each counted row `codes[i]` to the relevant side for query `queries[i]`."""
    distances = np.bitwise_count(query_codes[queries] ^ codes).sum(axis=1, dtype=np.int64)
    np.add.at(counts, (queries, distances), (-1, 1))


def mean_average_precision(counts: np.ndarray) -> float:
    counts = answerable(counts)
    return float(average_precision(counts).mean()) if len(counts) else float("nan")


@dataclass(frozen=True)
class SharedLabel:
    """Relevance by labels: a row is relevant to a query if they share a label. `labels` start at `first_row`."""

    labels: Labels
    query_labels: Labels
    first_row: int = 0

    def narrowed(self, queries: slice, start: int, stop: int) -> "SharedLabel":
        """Return this relevance for a slice of the queries and the rows `start` to `stop`, to send to a task."""
        asked = self.query_labels.take(np.arange(len(self.query_labels))[queries])
        return SharedLabel(self.labels.take(np.arange(start, stop) - self.first_row), asked, start)

    def counts(self, codes: np.ndarray, rows: np.ndarray, query_codes: np.ndarray) -> np.ndarray:
        return label_counts(codes, self.labels.take(rows - self.first_row), query_codes, self.query_labels)

    def totals(self, rows: np.ndarray) -> np.ndarray:
        """How many of these rows are relevant to each query."""
        groups, sets = self.labels.take(rows - self.first_row).distinct()
        sharing = self.query_labels.matrix() @ sets.matrix().T > 0
        return sharing @ np.bincount(groups, minlength=len(sets))

    def table(self, rows: np.ndarray, queries: slice) -> np.ndarray:
        """Return a mask [query, row] of which `rows` are relevant to each of a slice of the queries."""
        return (self.query_labels.matrix()[queries] @ self.labels.take(rows - self.first_row).matrix().T).toarray() > 0

    def holds(self, rows: np.ndarray, first_query: int) -> np.ndarray:
        """Return a mask of the relevant hits. Line i of `rows` holds the hits of query `first_query + i`."""
        asked = self.query_labels.take(first_query + np.arange(len(rows)).repeat(rows.shape[1]))
        return (self.labels.take(rows.ravel()).matrix() * asked.matrix()).sum(axis=1).reshape(rows.shape) > 0


@dataclass(frozen=True)
class Listed:
    """Relevance by a list: `rows` has a line of distinct relevant rows for each query, padded with −1."""

    rows: np.ndarray

    def narrowed(self, queries: slice, start: int, stop: int) -> "Listed":
        return Listed(self.rows[queries])

    def counts(self, codes: np.ndarray, rows: np.ndarray, query_codes: np.ndarray) -> np.ndarray:
        counts = total_counts(codes, query_codes)
        positions = np.minimum(rows.searchsorted(self.rows), len(rows) - 1)
        here = rows[positions] == self.rows
        mark_relevant(counts, query_codes, here.nonzero()[0], codes[positions[here]])
        return counts

    def totals(self, rows: np.ndarray) -> np.ndarray:
        return np.isin(self.rows, rows).sum(axis=1)

    def table(self, rows: np.ndarray, queries: slice) -> np.ndarray:
        return np.array([np.isin(rows, wanted) for wanted in self.rows[queries]])

    def holds(self, rows: np.ndarray, first_query: int) -> np.ndarray:
        listed = self.rows[first_query : first_query + len(rows)]
        return np.array([np.isin(hits, wanted) for hits, wanted in zip(rows, listed, strict=True)])


Relevance = SharedLabel | Listed
