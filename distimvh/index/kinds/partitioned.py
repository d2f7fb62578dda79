"""The base of the kinds that partition their rows, into inverted lists or cells."""

from collections.abc import Sequence

import numpy as np

from distimvh.encoding.model import ONLY_WITHIN_CELLS
from distimvh.errors import InputError
from distimvh.index.kinds.base import GroundTruth, Kind, ProbeSetting
from distimvh.index.kinds.searcher import Searcher
from distimvh.index.rounds import share_out
from distimvh.index.rows.eligible import ShardPart
from distimvh.metrics.relevance import Relevance
from distimvh.metrics.scores import Scores
from distimvh.runners import Runner


def _count_relevant(parts: Sequence[ShardPart], relevance: Relevance) -> np.ndarray:
    return np.sum([relevance.totals(part.rows()) for part in parts], axis=0)


def growing_probes(n_rows: int, n_cells: int, most_probes: int) -> list[ProbeSetting]:
    """Return numbers of probes that grow by √2. Each allows a quarter of the probed rows as candidates."""
    powers = np.round(2 ** (np.arange(round(2 * np.log2(most_probes)) + 1) / 2))
    steps = np.unique(np.minimum(powers, n_cells)).astype(int).tolist()
    return [ProbeSetting(probes, probes * n_rows // n_cells // 4 if probes < n_cells else None) for probes in steps]


class PartitionedKind(Kind):
    """A kind whose codes compare only within a partition, and which so refuses every use of bare codes."""

    def _refusal(self, use: str) -> InputError:
        return InputError(f"{use} needs one Hamming space, but {ONLY_WITHIN_CELLS}; build with itq for that")

    def allow_bare_codes(self, use: str) -> None:
        raise self._refusal(use)

    def within(self, parts: Sequence[ShardPart], *, radius: int, view: str | None, max_matches: int) -> Searcher:
        raise self._refusal("a radius lookup")

    def score(self, parts: Sequence[ShardPart], runner: Runner, truth: GroundTruth) -> tuple[Scores, np.ndarray]:
        """Only count the relevant rows: partitions share no ranking, so every score needs a search."""
        tasks = [
            (group, truth.relevance.narrowed(slice(None), group[0].shard.start, group[-1].shard.stop))
            for group in share_out(parts, runner.slots)
        ]
        n_relevant = np.sum(runner.run(_count_relevant, tasks, sticky=True), axis=0)
        ranked = f"{truth.n_rows:,} rows (only Hamming codes have mAP and radius scores)"
        n_without = int(np.count_nonzero(n_relevant == 0))
        return Scores(f"{ranked}; relevant: {truth.relevant}", len(n_relevant), n_without, None, {}, {}), n_relevant
