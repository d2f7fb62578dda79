"""Turning a limit on distances into a bound on estimates, with a margin for their error, and into lists to probe."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from distimvh.encoding.quantiser import Quantiser
from distimvh.index.kinds.ivf.collectors import Collector
from distimvh.index.kinds.ivf.policy import ProbePolicy
from distimvh.index.kinds.ivf.precision import code_error
from distimvh.index.kinds.ivf.probes import Probes, merged
from distimvh.index.kinds.ivf.probing import Probing
from distimvh.kernels.ivf.rotate import row_lengths

_DEVIATIONS = 6


@dataclass(frozen=True)
class DistanceLimit:
    """A distance in the index's metric. `has_margin` if the hits will be measured."""

    distance: float
    has_margin: bool

    def bounds(self, quantiser: Quantiser, vectors: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        """The largest estimate that counts for each query, given the score of its nearest centroid."""
        error, deviations = code_error(quantiser) * self.has_margin, min(_DEVIATIONS / quantiser.dim**0.5, 1.5)
        if quantiser.is_product:
            own = self.distance * quantiser.scale / np.maximum(row_lengths(vectors), 1e-300)
            bounds = own + deviations * error * quantiser.longest
        else:
            radius = (2 * self.distance) ** 0.5 if quantiser.unit else self.distance
            radius = min(radius * quantiser.scale, 1e18)
            blur = error * (np.sqrt(np.maximum(nearest, 0), dtype=np.float64) + radius) + 1e-6 * self.has_margin
            bounds = np.square(radius + 2 * deviations * blur) + 2 * np.square(blur)
        return bounds.clip(-1e37, 1e37).astype(np.float32)


class EstimatedLimit(DistanceLimit):
    """The limit for hits that cannot be measured, where every row in the margin is a false match.

    It takes the whole margin at a distance of 0, where an exact copy's estimate is all error, and less farther out.
    """

    def bounds(self, quantiser: Quantiser, vectors: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        plain, wide = (
            DistanceLimit(self.distance, has_margin).bounds(quantiser, vectors, nearest).astype(np.float64)
            for has_margin in (False, True)
        )
        share = 1 / _DEVIATIONS if quantiser.is_product else np.maximum(1 - plain / wide, 1 / _DEVIATIONS)
        return (plain + share * (wide - plain)).astype(np.float32)


class SureLimit(DistanceLimit):
    """The limit within which an estimate proves a match."""

    def bounds(self, quantiser: Quantiser, vectors: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        plain, wide = (DistanceLimit(self.distance, each).bounds(quantiser, vectors, nearest) for each in (False, True))
        return plain - (wide - plain)


def probes_within(
    collector: Collector, vectors: np.ndarray, limit: DistanceLimit, policy: ProbePolicy
) -> Iterator[Probes]:
    """Set each query's bound. Returns its probes, in one part or more, as if its k-th hit had been found there."""
    probing, numbers = Probing(collector.ivf, collector.queries), np.arange(len(vectors))
    first = probing.all(numbers) if policy.probes_all else probing.nearest(numbers, policy.first)
    collector.bounds[:] = limit.bounds(collector.quantiser, vectors, probing.nearest_scores)
    if policy.probes_all:
        return iter([first])
    further = probing.further(policy, collector.bounds.copy())
    return chain([Probes(merged(first.pairs, next(further, Probes()).pairs))], further)
