"""One run of a comparison: train under a protocol, build an index, and score every direction. Workers run these."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from distimvh.encoding.model import ONLY_VIEW, Model
from distimvh.errors import DistimvhError
from distimvh.hashers.linalg import row_blocks, squared_distances, unit_rows
from distimvh.hashers.methods import make_hasher
from distimvh.index.handle import Handle
from distimvh.index.kinds.base import GroundTruth
from distimvh.index.rows.selection import Named
from distimvh.index.write.build import build
from distimvh.index.write.delete import delete
from distimvh.limits import max_magnitude
from distimvh.locations.temporary import private_folder
from distimvh.metrics.protocols import PROTOCOLS, Split
from distimvh.metrics.ranking import average_precision, counts_by_distance, found_in_top
from distimvh.metrics.relevance import Listed, Relevance, SharedLabel
from distimvh.metrics.scores import DEFAULT_KS, FIRST_HITS, PARTNER_KS, Scores, at_k, with_partners, within_depth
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
        clauses.append("search: the real hits for k=10")
        if len(self.views) > 1:
            clauses.append("partner: among the rows not trained on")
            clauses.append("nearest: cannot search across views")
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
def _temporary_index(experiment: Experiment, model: Model, view: str, rows: np.ndarray) -> Iterator[Handle]:
    """An index of these rows of a view, in which they keep their numbers."""
    source, metric = experiment.views[view], experiment.metric
    if metric == "ip" and metric not in make_hasher(model.method)._metrics_of_its_own:
        metric = "l2"  # The model's own. Under `ip`, its index would refuse rows of unequal lengths.
    with private_folder() as folder, listening(None):
        handle = build(source, folder, model, ThreadRunner(1), view=_in_model(model, view), metric=metric)[0]
        if len(others := np.delete(np.arange(len(source)), rows)):
            delete(handle, Named(None, others), missing_ok=False)
        yield handle


def _in_model(model: Model, view: str) -> str | None:
    """Return the model's name for a view. A model of one view has none."""
    return view if len(model.views) > 1 else None


def _train(experiment: Experiment, trial: Trial, split: Split) -> tuple[list[dict[str, Model]], float]:
    """Return the groups of views that can search each other, each view with its model, and the seconds taken."""
    from distimvh.hashers.base import MultiViewHasher

    hasher = make_hasher(trial.method, trial.bits, **{"random_state": trial.seed} | trial.params)
    hasher._metric = experiment.metric
    training = {name: experiment.take(name, split.training) for name in experiment.views}
    labels = experiment.labels and experiment.labels.take(split.training)
    started = time.perf_counter()
    if isinstance(hasher, MultiViewHasher) and len(training) > 1:
        groups = [dict.fromkeys(training, hasher.fit(training, labels).model_)]
    else:  # Each view is hashed on its own, and searches only itself.
        groups = [{name: hasher.fit(X, labels).model_} for name, X in training.items()]
    return groups, time.perf_counter() - started


def _encoded_per_second(experiment: Experiment, models: dict[str, Model], rows: np.ndarray) -> float:
    views = {name: as_vectors(experiment.take(name, rows)) for name in models}
    started = time.perf_counter()
    for name, model in models.items():
        model._encoder(_in_model(model, name)).encode(views[name])
    return len(views) * len(rows) / (time.perf_counter() - started)


def _hashed(experiment: Experiment, trial: Trial, split: Split, relevance: Relevance) -> dict[str, Any]:
    """Train, and score each direction on a real index, as `evaluate` does."""
    groups, train_seconds = _train(experiment, trial, split)
    models = {name: model for group in groups for name, model in group.items()}

    def score(asked: str, stored: str, rows: np.ndarray, relevance: Relevance) -> Scores:
        model, rerank = models[stored], experiment.rerank if asked != stored else None
        queries, ks = as_vectors(experiment.take(asked, split.queries)), within_depth(DEFAULT_KS, rerank)
        truth = GroundTruth(queries, _in_model(model, asked), relevance, experiment.relevant, ks, len(rows))
        with _temporary_index(experiment, model, stored, rows) as handle:
            return replace(score_index(handle, truth, rerank=rerank), protocol=experiment.description)

    scores = {
        direction: _score_direction(score, asked, stored, split, relevance).to_dict()
        for group in groups
        for direction, asked, stored in experiment.directions(group)
    }
    speed = _encoded_per_second(experiment, models, split.training)
    return {"scores": scores, "train_seconds": train_seconds, "encoded_per_second": speed}


def _score_direction(score: _Scorer, asked: str, stored: str, split: Split, relevance: Relevance) -> Scores:
    """One direction's scores. Across views, each query also seeks its partner among the rows not trained on."""
    scores = score(asked, stored, split.database, relevance)
    if asked == stored:
        return scores
    held_out = np.setdiff1d(np.union1d(split.database, split.queries), split.training)
    is_same_search = isinstance(relevance, Listed) and np.array_equal(held_out, split.database)
    partners = scores if is_same_search else score(asked, stored, held_out, Listed(split.queries[:, None]))
    return with_partners(scores, partners, [k for k in PARTNER_KS if k in partners.recall_at], len(held_out))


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
        scores = Scores(experiment.description, n_queries, n_queries - len(table), table[:, 0].mean(), *tops)
        return replace(scores, search_precision_at_10=scores.precision_at[FIRST_HITS])

    scores = {
        direction: _score_direction(score, asked, stored, split, relevance).to_dict()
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
