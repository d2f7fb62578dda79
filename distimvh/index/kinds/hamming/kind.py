"""The Hamming kind of index, and its searcher for the nearest codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from distimvh.errors import InputError
from distimvh.index.candidates import Queries
from distimvh.index.kinds.base import GroundTruth, Kind, ProbeSetting, SearchParameters
from distimvh.index.kinds.hamming.block_pairs import by_block, is_worth_sorting
from distimvh.index.kinds.hamming.codes import eligible_codes, eligible_codes_and_groups, with_codes
from distimvh.index.kinds.hamming.histograms import histograms
from distimvh.index.kinds.hamming.radius import RadiusSearcher
from distimvh.index.kinds.hamming.radius_pairs import RadiusPairs
from distimvh.index.kinds.lengths import glimpse
from distimvh.index.kinds.pairs import PairSource
from distimvh.index.kinds.row_groups import in_row_order
from distimvh.index.kinds.searcher import TopSearcher
from distimvh.index.kinds.shard_scan import ShardTopSearcher
from distimvh.index.rows.eligible import ShardPart
from distimvh.kernels.groups import Pool
from distimvh.kernels.hamming.scan import TopGroups, TopK
from distimvh.metrics.scores import Scores, score_counts
from distimvh.runners import Runner
from distimvh.sources.codes import CodeSource
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping
    from distimvh.index.rows.pair_keys import KeyColumns

_MATCHES_AT_ONCE = 1 << 23


@dataclass(frozen=True)
class _HammingSearcher(ShardTopSearcher):
    """Ranks rows by Hamming distance. Parts are scanned in row order, carrying each query's k-th distance along."""

    kind: Kind
    view: str | None

    def prepare(self, queries: Queries) -> Queries:
        return with_codes(queries, self.kind, self.view)

    def best_keys(self, queries: Queries) -> np.ndarray:
        assert queries.codes is not None
        top = TopK(queries.codes, self.depth)
        for part in self.parts:
            top.feed(eligible_codes(part))
        return top.finish()

    def fill(self, pool: Pool, queries: Queries, grouping: "Grouping") -> None:
        assert queries.codes is not None
        top = TopGroups(queries.codes, pool)
        for part in self.parts:
            top.feed(*eligible_codes_and_groups(part, grouping))


class HammingKind(Kind):
    """An index in which any two codes compare, so that a search scans every code."""

    columns: ClassVar[tuple[str, ...]] = ("codes",)

    def allow_bare_codes(self, use: str) -> None:
        """Allow every use of bare codes: this kind compares rows by their codes alone."""

    def nearest(
        self, snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner, parameters: SearchParameters
    ) -> TopSearcher:
        self._refuse_recall(parameters)
        if parameters.probes is not None:
            raise InputError(
                f"{self.root} has no cells to probe; leave out --probes (probes=), or build with no --method"
            )
        return self.top_searcher(parts, parameters.depth + parameters.has_own_rows, parameters.view)

    def top_searcher(self, parts: Sequence[ShardPart], depth: int, view: str | None) -> TopSearcher:
        """Return a searcher for the `depth` nearest codes of each query of a view."""
        return _HammingSearcher(parts, depth, self.settings.n_bytes, self, view)

    def within(self, parts: Sequence[ShardPart], *, radius: int, view: str | None, max_matches: int) -> RadiusSearcher:
        return RadiusSearcher(parts, self, view, min(radius, self.settings.n_bits), max_matches)

    def radius_pairs(
        self, snapshot: Snapshot, parts: Sequence[ShardPart], radius: int, since: int, same: "KeyColumns"
    ) -> list[PairSource]:
        if is_worth_sorting(snapshot, self.settings.n_bits, radius, since):
            return by_block(snapshot, parts, self.settings.n_bits, radius, since, same)
        searcher = self.within(parts, radius=radius, view=None, max_matches=_MATCHES_AT_ONCE)
        return RadiusPairs(snapshot, searcher, same).by_group(in_row_order(parts, since), since)

    def score(self, parts: Sequence[ShardPart], runner: Runner, truth: GroundTruth) -> tuple[Scores, np.ndarray]:
        queries = truth.queries
        if isinstance(queries, CodeSource):
            codes = queries.load()
        else:
            codes = self.encoder(truth.view).encode(queries)
            self.warn_of_queries(glimpse(queries), truth.view)
        protocol = f"tie-aware Hamming ranking of {truth.n_rows:,} rows; relevant: {truth.relevant}"
        return score_counts(histograms(parts, runner, codes, truth.relevance), self.settings.n_bits, truth.ks, protocol)

    def probe_settings(self, n_rows: int) -> list[ProbeSetting]:
        return [ProbeSetting(None, None)]
