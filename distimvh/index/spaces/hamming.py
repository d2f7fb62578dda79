"""One Hamming space: any two codes compare, and a search scans them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from distimvh.errors import InputError
from distimvh.index.candidates import Candidates, Queries
from distimvh.index.rows.eligible import ShardPart
from distimvh.index.spaces.base import Effort, Exam, Space, Wish
from distimvh.index.spaces.grouped import RowScanner
from distimvh.index.spaces.hamming_codes import eligible_codes, eligible_codes_and_groups, with_codes
from distimvh.index.spaces.histograms import histograms
from distimvh.index.spaces.lengths import glimpse
from distimvh.index.spaces.radius import RadiusScanner
from distimvh.index.spaces.scanner import Scanner, unpacked
from distimvh.kernels.groups import Pool
from distimvh.kernels.hamming.scan import TopGroups, TopK
from distimvh.metrics.scores import Scores, score_counts
from distimvh.runners import Runner
from distimvh.sources.codes import CodeSource
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping


@dataclass(frozen=True)
class _HammingScanner(RowScanner):
    """A score is the Hamming distance. Parts are visited in row order, carrying each query's bound along."""

    space: Space
    view: str | None

    def prepare(self, queries: Queries) -> Queries:
        return with_codes(queries, self.space, self.view)

    def best(self, queries: Queries) -> Candidates:
        assert queries.codes is not None
        top = TopK(queries.codes, self.depth)
        for part in self.parts:
            top.feed(eligible_codes(part))
        return unpacked(top.finish())

    def fill(self, pool: Pool, queries: Queries, grouping: "Grouping") -> None:
        assert queries.codes is not None
        top = TopGroups(queries.codes, pool)
        for part in self.parts:
            top.feed(*eligible_codes_and_groups(part, grouping))


class HammingSpace(Space):
    columns = ("codes",)

    def allow_bare_codes(self, use: str) -> None:
        """Codes are all that there is."""

    def nearest(self, snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner, wish: Wish) -> RowScanner:
        self._refuse_recall(wish)
        if wish.probes is not None:
            raise InputError(
                f"{self.root} has no cells to probe; leave out --probes (probes=), or build with no --method"
            )
        return _HammingScanner(parts, wish.depth + wish.has_own_rows, self.settings.n_bytes, self, wish.view)

    def within(self, parts: Sequence[ShardPart], *, radius: int, view: str | None, max_matches: int) -> Scanner:
        return RadiusScanner(parts, self, view, min(radius, self.settings.n_bits), max_matches)

    def score(self, parts: Sequence[ShardPart], runner: Runner, exam: Exam) -> tuple[Scores, np.ndarray]:
        queries = exam.queries
        if isinstance(queries, CodeSource):
            codes = queries.load()
        else:
            codes = self.encoder(exam.view).encode(queries)
            self.warn_of_queries(glimpse(queries), exam.view)
        protocol = f"tie-aware Hamming ranking of {exam.n_rows:,} rows; relevant: {exam.relevant}"
        return score_counts(histograms(parts, runner, codes, exam.relevance), self.settings.n_bits, exam.ks, protocol)

    def efforts(self, n_rows: int) -> list[Effort]:
        return [Effort(None, None)]
