"""One run of a comparison: train under a protocol, encode, and score every direction. Workers run these."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from distimvh.encoding.model import ONLY_VIEW, Model
from distimvh.errors import DistimvhError, InputError
from distimvh.hashers.linalg import row_blocks, squared_distances, unit_rows
from distimvh.hashers.methods import NEAREST, make_hasher
from distimvh.index.rows.selection import Named
from distimvh.index.spaces.base import Exam
from distimvh.index.write.build import build
from distimvh.index.write.delete import delete
from distimvh.limits import max_magnitude
from distimvh.locations import locate
from distimvh.metrics.protocols import PROTOCOLS, Split
from distimvh.metrics.ranking import average_precision, found_in_top
from distimvh.metrics.relevance import Listed, Relevance, SharedLabel
from distimvh.metrics.scores import Scores, at_k, score_counts
from distimvh.progress import listening
from distimvh.runners import ThreadRunner
from distimvh.sources.base import Source, check_fits
from distimvh.sources.tables.labels import Labels
from distimvh.sources.vectors import as_vectors
from distimvh.workflows.evaluate import score_index

EXACT = "exact"
KS = (1, 10, 100, 1000)


@dataclass(frozen=True)
class Trial:
    method: str
    bits: int | None
    seed: int
    params: dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    views: dict[str, Source]
    labels: Labels | None
    protocol: str
    sample: int
    metric: str
    n_neighbors: int

    @property
    def is_paired(self) -> bool:
        """Without labels, the truth between views is a row's own partner."""
        return self.labels is None and len(self.views) > 1

    @property
    def relevant(self) -> str:
        if self.labels is not None:
            return "rows that share a label"
        return "the query's own pair" if self.is_paired else f"the {self.n_neighbors} exact {self.metric} neighbours"

    @property
    def description(self) -> str:
        return f"{self.protocol} protocol, tie-aware; relevant: {self.relevant}"

    def take(self, view: str, rows: np.ndarray) -> np.ndarray:
        """Ascending rows of a view, if their values are small enough for the metric."""
        return self.views[view].take(rows, max_magnitude(unit=self.metric == "cosine"))

    def split(self, seed: int) -> Split:
        split = PROTOCOLS[self.protocol](len(next(iter(self.views.values()))), seed)
        database = np.r_[split.database, split.queries] if self.is_paired else split.database
        return Split(np.sort(split.queries), np.sort(split.training[: self.sample]), np.sort(database))

    def relevance(self, split: Split, neighbors: np.ndarray | None) -> Relevance:
        if self.labels is not None:
            return SharedLabel(self.labels, self.labels.take(split.queries))
        return Listed(split.queries[:, None] if neighbors is None else neighbors)

    def directions(self, views: Any) -> Iterator[tuple[str, str, str]]:
        """Its name, the queries' view and the database's."""
        for asked, stored in product(views, repeat=2):
            if asked != stored or not self.is_paired:
                yield "" if asked == ONLY_VIEW else f"{asked}→{stored}", asked, stored


def _indexed(experiment: Experiment, model: Model, split: Split, relevance: Relevance) -> dict[str, Any]:
    """Codes that do not compare on their own are scored by searching a real index, with its defaults."""
    if len(experiment.views) > 1:
        raise InputError(f"{model.method} takes one view")
    source = experiment.views[ONLY_VIEW]
    exam = Exam(as_vectors(source.take(split.queries)), None, relevance, experiment.relevant, KS, len(split.database))
    metric = experiment.metric if model.method == NEAREST else "l2"  # Other codes rank alike in every metric.
    with tempfile.TemporaryDirectory() as folder, listening(None):
        started = time.perf_counter()
        handle, _ = build(source, locate(folder), model, ThreadRunner(1), metric=metric)
        speed = len(source) / (time.perf_counter() - started)
        delete(handle, Named(None, np.delete(np.arange(len(source)), split.database)), missing_ok=False)
        return {"scores": {"": score_index(handle, exam).to_dict()}, "encoded_per_second": speed}


def _hashed(experiment: Experiment, trial: Trial, split: Split, relevance: Relevance) -> dict[str, Any]:
    from distimvh.hashers.base import MultiViewHasher

    hasher = make_hasher(trial.method, trial.bits, **{"random_state": trial.seed} | trial.params)
    hasher._metric = experiment.metric
    training = {name: experiment.take(name, split.training) for name in experiment.views}
    labels = experiment.labels and experiment.labels.take(split.training)
    started = time.perf_counter()
    if isinstance(hasher, MultiViewHasher) and len(training) > 1:
        model = hasher.fit(training, labels).model_
        encoders = [{name: model._encoder(name) for name in training}]
    else:  # Each view is hashed on its own, and searches only itself.
        encoders = [{name: hasher.fit(X, labels).model_._encoder(None)} for name, X in training.items()]
    trained = time.perf_counter()
    if not all(encoder.codes_compare for group in encoders for encoder in group.values()):
        return _indexed(experiment, hasher.model_, split, relevance) | {"train_seconds": trained - started}
    codes = {name: encoder.encode(experiment.views[name]) for group in encoders for name, encoder in group.items()}
    speed = sum(map(len, codes.values())) / (time.perf_counter() - trained)
    scores = {}
    for group in encoders:
        for direction, asked, stored in experiment.directions(group):
            counts = relevance.counts(codes[stored][split.database], split.database, codes[asked][split.queries])
            scores[direction] = score_counts([counts], group[stored].n_bits, KS, experiment.description)[0].to_dict()
    return {"scores": scores, "train_seconds": trained - started, "encoded_per_second": speed}


def _levels(distances: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """One query's counts, with each distinct distance as a level. Rows past the last relevant one share a level."""
    near = distances <= distances[relevant].max(initial=-np.inf)
    values, levels = np.unique(distances[near], return_inverse=True)
    counts = np.bincount(2 * levels + relevant[near], minlength=2 * len(values))
    return np.r_[counts, np.count_nonzero(~near), 0].reshape(1, -1, 2)


def _scanned_counts(
    experiment: Experiment, X: np.ndarray, Q: np.ndarray, split: Split, relevance: Relevance
) -> Iterator[np.ndarray]:
    if experiment.metric == "cosine":
        X, Q = unit_rows(X), unit_rows(Q)
    for batch in row_blocks(len(Q), len(X)):
        distances = squared_distances(Q[batch], X) if experiment.metric == "l2" else -Q[batch] @ X.T
        yield from map(_levels, distances, relevance.table(split.database, batch))


def _exact(experiment: Experiment, split: Split, relevance: Relevance) -> dict[str, Any]:
    """The scan of the raw vectors, between views of equal dimension."""
    scores, views = {}, experiment.views
    for direction, asked, stored in experiment.directions(views):
        if views[asked].dim != views[stored].dim:
            continue
        check_fits(views[stored].name, 8 * len(split.database) * views[stored].dim)
        X, Q = experiment.take(stored, split.database), experiment.take(asked, split.queries)
        ranked = _scanned_counts(experiment, X, Q, split, relevance)
        useful = (counts for counts in ranked if counts[0, :, 1].any())
        rows = np.array(
            [[average_precision(c)[0], c[0, :, 1].sum(), *(found_in_top(c, k)[0] for k in KS)] for c in useful]
        )
        rows = rows.reshape(-1, 2 + len(KS))
        tops, n_queries = at_k(rows[:, 2:], rows[:, 1], len(split.database), KS), len(split.queries)
        scores[direction] = Scores(
            experiment.description, n_queries, n_queries - len(rows), rows[:, 0].mean(), *tops
        ).to_dict()
    return {"scores": scores}


def run_trial(experiment: Experiment, trial: Trial, neighbors: np.ndarray | None) -> dict[str, Any]:
    """The scores of one trial. A failure is a result, so that it costs no other run."""
    split = experiment.split(trial.seed)
    relevance = experiment.relevance(split, neighbors)
    try:
        return (
            _exact(experiment, split, relevance)
            if trial.method == EXACT
            else _hashed(experiment, trial, split, relevance)
        )
    except Exception as error:
        return {"error": str(error) if isinstance(error, DistimvhError) else repr(error)}
