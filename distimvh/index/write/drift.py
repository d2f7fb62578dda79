"""Telling when new rows fit the model clearly worse than those that it started with.

A build or a retraining sets a `Baseline`: limits that about a tenth of its rows pass. Each add records in a `Fit` how
many of its own rows pass them. Drift is a run of adds in which far more do, and too many for chance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log

import numpy as np

from distimvh.encoding.drift_scores import FEWEST_ROWS, N_MEASURES
from distimvh.index.kinds import Kind
from distimvh.index.rows.columns import count_live
from distimvh.index.write.drift_scores import scorer_of
from distimvh.locations import Location
from distimvh.storage.manifest import Baseline, Fit
from distimvh.storage.snapshot import Snapshot

# A row's evidence is the log-likelihood ratio of these two shares of rows past a limit. It breaks even at 27%.
_USUAL_SHARE, _DRIFTED_SHARE = 0.15, 0.42
_FOR, _AGAINST = log(_DRIFTED_SHARE / _USUAL_SHARE), log((1 - _DRIFTED_SHARE) / (1 - _USUAL_SHARE))
_CONVINCING = 20.0  # It takes twenty rows at the least.


@dataclass(frozen=True)
class Drift:
    """Of `rows` live rows from `first_row` on, a share fit worse than nine in ten of the baseline's did."""

    first_row: int
    rows: int
    worse_share: float
    advice: str


def make_baseline(kind: Kind, scores: np.ndarray, n_rows: int, stop_row: int) -> Baseline | None:
    """Return the baseline of `n_rows` rows from the drift scores of a sample, or None if the sample is too small."""
    return Baseline(scorer_of(kind).limits(scores, n_rows), stop_row) if len(scores) >= FEWEST_ROWS else None


def count_fit(scores: np.ndarray, baseline: Baseline | None) -> Fit | None:
    """Count the rows whose drift scores pass each limit of the baseline. Return None without rows or a baseline."""
    if baseline is None or not len(scores):
        return None
    return Fit(len(scores), tuple((scores[:, :N_MEASURES] > np.array(baseline.limits)).sum(axis=0).tolist()))


@dataclass(frozen=True)
class Added:
    """An add of which `n_live` rows are left. Its `fit` counts with `weight`, which deletions lower."""

    first_row: int
    n_live: int
    fit: Fit
    weight: float = 1.0

    def evidence(self, measure: int) -> float:
        """Return the log-likelihood ratio for drift in this add, by one measure."""
        worse = self.fit.n_worse[measure]
        return self.weight * (worse * _FOR + (self.fit.n_rows - worse) * _AGAINST)


def find_drift(adds: Sequence[Added], root: Location) -> Drift | None:
    """Return the run of adds with the most evidence of drift by any one measure, if that is convincing."""
    most, found = _CONVINCING, None
    for measure in range(N_MEASURES):
        start, evidence = 0, 0.0
        for number, added in enumerate(adds):
            if evidence <= 0:
                start, evidence = number, 0.0
            evidence += added.evidence(measure)
            if evidence > most:
                most, found = evidence, (measure, slice(start, number + 1))
    if found is None:
        return None
    measure, run = found[0], adds[found[1]]
    n_rows = sum(added.n_live for added in run)
    n_worse = sum(added.n_live * added.fit.n_worse[measure] / added.fit.n_rows for added in run)
    advice = (
        f"{n_rows:,} new rows fit the model clearly worse than its sample did ({n_worse / n_rows:.0%} fit badly, "
        f"against about 10%), so searches may miss their neighbours; run `distimvh retrain {root}`"
    )
    return Drift(run[0].first_row, n_rows, n_worse / n_rows, advice)


def index_drift(snapshot: Snapshot) -> Drift | None:
    """Return any drift among the live rows that have been added since the baseline was set."""
    if (baseline := snapshot.manifest.baseline) is None:
        return None
    adds = []
    for batch in snapshot.batches:
        is_new = batch.first_row >= baseline.stop_row
        if is_new and batch.fit and (n_live := count_live(snapshot, batch.first_row, batch.stop_row)):
            adds.append(Added(batch.first_row, n_live, batch.fit, min(1.0, n_live / batch.fit.n_rows)))
    return find_drift(adds, snapshot.root)
