"""One run of a comparison: train under a protocol, encode, and score every direction. Workers run these."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from distimvh.encoding.model import ONLY_VIEW, Model
from distimvh.errors import DistimvhError, InputError
from distimvh.hashers.linalg import row_blocks, squared_distances, unit_rows
from distimvh.hashers.methods import make_hasher
from distimvh.index.handle import Handle
from distimvh.index.kinds import kind_of_method
from distimvh.index.kinds.base import GroundTruth
from distimvh.index.rows.selection import Named
from distimvh.index.write.build import build
from distimvh.index.write.delete import delete
from distimvh.limits import max_magnitude
from distimvh.locations.temporary import private_folder
from distimvh.metrics.protocols import PROTOCOLS, Split
from distimvh.metrics.ranking import average_precision, counts_by_distance, found_in_top
from distimvh.metrics.relevance import Listed, Relevance, SharedLabel
from distimvh.metrics.scores import DEFAULT_KS, PARTNER_KS, Scores, at_k, score_counts, within_depth
from distimvh.progress import listening
from distimvh.runners import ThreadRunner
from distimvh.sources.base import Source, check_fits
from distimvh.sources.tables.labels import Labels
from distimvh.sources.vectors import as_vectors
from distimvh.workflows.evaluate import score_index

EXACT = "exact"

_Scorer = Callable[[str, str, np.ndarray, Relevance], Scores]  # From the queries' view, the rows' view and the rows.


@dataclass(frozen=True)
class Trial:
    """One run of a comparison: a method with its code length, seed and parameters."""

    method: str
    bits: int | None
    seed: int
    params: dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    """The data and the protocol that all trials of a comparison share."""

    views: dict[str, Source]
    labels: Labels | None
    protocol: str
    sample: int
    metric: str
    n_neighbors: int
    rerank: int | None = None  # For directions across views.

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
        clauses = [f"{self.protocol} protocol, tie-aware", f"relevant: {self.relevant}"]
        if len(self.views) > 1:
            clauses.append("partner: among the rows not trained on")
        if self.rerank:
            clauses.append(f"at k across views: after re-ranking {self.rerank:,}")
        return "; ".join(clauses)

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
        """Yield each direction of search as (name, the queries' view, the database's view)."""
        for asked, stored in product(views, repeat=2):
            if asked != stored or not self.is_paired:
                yield "" if asked == ONLY_VIEW else f"{asked}→{stored}", asked, stored


@contextmanager
def _temporary_index(source: Source, model: Model, view: str | None, metric: str) -> Iterator[Handle]:
    with private_folder() as folder, listening(None):
        yield build(source, folder, model, ThreadRunner(1), view=view, metric=metric)[0]


def _indexed(experiment: Experiment, model: Model, split: Split, relevance: Relevance) -> dict[str, Any]:
    """Codes that do not compare on their own are scored by searching a real index, with its defaults."""
    if len(experiment.views) > 1:
        raise InputError(f"{model.method} takes one view")
    source = experiment.views[ONLY_VIEW]
    queries = as_vectors(source.take(split.queries))
    truth = GroundTruth(queries, None, relevance, experiment.relevant, DEFAULT_KS, len(split.database))
    metric = "l2" if kind_of_method(model.method).ranks_by_l2 else experiment.metric
    started = time.perf_counter()
    with _temporary_index(source, model, None, metric) as handle:
        speed = len(source) / (time.perf_counter() - started)
        _keep_only(handle, split.database)
        return {"scores": {"": score_index(handle, truth).to_dict()}, "encoded_per_second": speed}


def _keep_only(handle: Handle, rows: np.ndarray) -> None:
    if len(others := np.delete(np.arange(handle.manifest.next_row), rows)):
        delete(handle, Named(None, others), missing_ok=False)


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

    def score(asked: str, stored: str, rows: np.ndarray, relevance: Relevance) -> Scores:
        if experiment.rerank and asked != stored:
            return _reranked(experiment, hasher.model_, (asked, stored), replace(split, database=rows), relevance)
        counts = relevance.counts(codes[stored][rows], rows, codes[asked][split.queries])
        return score_counts([counts], hasher.model_.n_bits, DEFAULT_KS, experiment.description)[0]

    scores = {
        direction: _with_partners(score, asked, stored, split, relevance).to_dict()
        for group in encoders
        for direction, asked, stored in experiment.directions(group)
    }
    return {"scores": scores, "train_seconds": trained - started, "encoded_per_second": speed}


def _reranked(
    experiment: Experiment, model: Model, views: tuple[str, str], split: Split, relevance: Relevance
) -> Scores:
    """The scores of a real search of the second view by queries of the first."""
    asked, stored = views
    queries, ks = as_vectors(experiment.take(asked, split.queries)), within_depth(DEFAULT_KS, experiment.rerank)
    truth = GroundTruth(queries, asked, relevance, experiment.relevant, ks, len(split.database))
    metric = "cosine" if experiment.metric == "cosine" else "l2"  # The model's own. It does not affect these scores.
    with _temporary_index(experiment.views[stored], model, stored, metric) as handle:
        _keep_only(handle, split.database)
        return replace(score_index(handle, truth, rerank=experiment.rerank), protocol=experiment.description)


def _with_partners(score: _Scorer, asked: str, stored: str, split: Split, relevance: Relevance) -> Scores:
    """One direction's scores. Across views, each query also seeks its partner among the rows not trained on."""
    scores = score(asked, stored, split.database, relevance)
    if asked == stored:
        return scores
    held_out = np.setdiff1d(np.union1d(split.database, split.queries), split.training)
    is_same_search = isinstance(relevance, Listed) and np.array_equal(held_out, split.database)
    partners = scores if is_same_search else score(asked, stored, held_out, Listed(split.queries[:, None]))
    return replace(scores, partner_recall_at={k: v for k, v in partners.recall_at.items() if k in PARTNER_KS})


def _scanned_counts(
    experiment: Experiment, X: np.ndarray, Q: np.ndarray, rows: np.ndarray, relevance: Relevance
) -> Iterator[np.ndarray]:
    if experiment.metric == "cosine":
        X, Q = unit_rows(X), unit_rows(Q)
    for batch in row_blocks(len(Q), len(X)):
        distances = squared_distances(Q[batch], X) if experiment.metric == "l2" else -Q[batch] @ X.T
        yield from map(counts_by_distance, distances, relevance.table(rows, batch))


def _exact(experiment: Experiment, split: Split, relevance: Relevance) -> dict[str, Any]:
    """The scan of the raw vectors, between views of equal dimension."""
    views, n_queries = experiment.views, len(split.queries)

    def score(asked: str, stored: str, rows: np.ndarray, relevance: Relevance) -> Scores:
        check_fits(views[stored].name, 8 * len(rows) * views[stored].dim)
        X, Q = experiment.take(stored, rows), experiment.take(asked, split.queries)
        lines = [
            [average_precision(counts)[0], counts[0, :, 1].sum(), *(found_in_top(counts, k)[0] for k in DEFAULT_KS)]
            for counts in _scanned_counts(experiment, X, Q, rows, relevance)
            if counts[0, :, 1].any()
        ]
        table = np.reshape(lines, (-1, 2 + len(DEFAULT_KS)))
        tops = at_k(table[:, 2:], table[:, 1], len(rows), DEFAULT_KS)
        return Scores(experiment.description, n_queries, n_queries - len(table), table[:, 0].mean(), *tops)

    scores = {
        direction: _with_partners(score, asked, stored, split, relevance).to_dict()
        for direction, asked, stored in experiment.directions(views)
        if views[asked].dim == views[stored].dim
    }
    return {"scores": scores}


def run_trial(experiment: Experiment, trial: Trial, neighbors: np.ndarray | None) -> dict[str, Any]:
    """The scores of one trial. A failure is a result, so that it costs no other run."""
    split = experiment.split(trial.seed)
    relevance = experiment.relevance(split, neighbors)
    try:
        if trial.method == EXACT:
            return _exact(experiment, split, relevance)
        return _hashed(experiment, trial, split, relevance)
    except Exception as error:
        return {"error": str(error) if isinstance(error, DistimvhError) else repr(error)}
