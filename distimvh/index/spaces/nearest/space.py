"""What `nearest` stores, and how it is searched."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distimvh.encoding.quantiser import Quantiser
from distimvh.errors import InputError
from distimvh.index.rows.eligible import ShardPart
from distimvh.index.spaces.anchored import AnchoredSpace, probing_efforts
from distimvh.index.spaces.base import Effort, Wish
from distimvh.index.spaces.grouped import RowScanner
from distimvh.index.spaces.nearest.cell_groups import by_cell
from distimvh.index.spaces.nearest.collectors import Cells
from distimvh.index.spaces.nearest.curve import KS, choose_rule, load_curve
from distimvh.index.spaces.nearest.exclusion import Exclusion, exclusion_of
from distimvh.index.spaces.nearest.measuring import FEWEST_ROWS, measure_curve
from distimvh.index.spaces.nearest.near import Limit, NearScanner
from distimvh.index.spaces.nearest.near_pairs import NearPairs
from distimvh.index.spaces.nearest.records import decoded_rows, read_records
from distimvh.index.spaces.nearest.rule import EVERY_CELL, Rule
from distimvh.index.spaces.nearest.scanner import NearestScanner
from distimvh.index.spaces.nearest.shelves import cell_store
from distimvh.index.spaces.pairs import DistancePairs
from distimvh.index.spaces.row_groups import RowGroup
from distimvh.index.spaces.scanner import Scanner
from distimvh.kernels.nearest.codes import CODE_AT, NORM_AT, field
from distimvh.kernels.rows import digests_of
from distimvh.limits import DEFAULT_RECALL, whole_number
from distimvh.progress import log, phase
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.storage.segment import BY_CELL
from distimvh.storage.snapshot import Snapshot

_NEAR_RECALL = 0.99
_SHOWN_TARGETS = (0.8, 0.9, 0.95, 0.99)


class NearestSpace(AnchoredSpace):
    columns = ("codes", "cells", "norms")
    shard_bytes = 48 << 20  # Few shards make few requests in the shuffle.
    batch_factor = 4  # A batch reads each cell once, and sends each worker two tasks.
    decodes_rows = True

    @property
    def row_bytes(self) -> int:
        return CODE_AT + self.settings.n_bytes + 2

    def quantiser(self) -> Quantiser:
        quantiser = self.encoder()
        assert isinstance(quantiser, Quantiser)
        return quantiser

    def check_model(self, encoder: Any) -> None:
        if encoder.metric != self.settings.metric:
            raise InputError(
                f"this model serves only {encoder.metric}, and the index's metric is {self.settings.metric}; "
                f"pass --metric {encoder.metric} (metric=) to a build, or train with --metric {self.settings.metric}"
            )

    def encode(self, source: Source, start: int, stop: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        hashes = np.empty(stop - start, np.uint64)
        cells, records = self.quantiser().records(source, start, stop, hashes)
        return {"cells": cells, "digests": digests_of(hashes), BY_CELL: records}, hashes

    def fetch(self, snapshot: Snapshot, rows: np.ndarray) -> dict[str, np.ndarray]:
        cells, records = read_records(snapshot, rows)
        norms = (np.sqrt(field(records, NORM_AT), dtype=np.float64) / self.quantiser().scale).astype(np.float32)
        return {"codes": records[:, CODE_AT:].copy(), "cells": cells, "norms": norms}

    def as_queries(self, snapshot: Snapshot, rows: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
        return decoded_rows(snapshot, rows), None

    def check_row_length(self, source: Source, expected: float | None = None) -> None:
        """Accept rows of any lengths."""

    def warn_of_rows(self, source: Source) -> None:
        """Its codes serve their metric at any length."""

    def nearest(self, snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner, wish: Wish) -> RowScanner:
        cells = self._cells(snapshot, parts, runner)
        depth = min(wish.depth + wish.has_own_rows, cells.exclusion.n_eligible)
        rank = min(wish.k + wish.has_own_rows, depth)
        return NearestScanner((), depth, self.settings.n_bytes, cells, self._rule(cells.exclusion, wish), rank)

    def _rule(self, exclusion: Exclusion, wish: Wish) -> Rule:
        if wish.probes is not None:
            return Rule(whole_number("probes", wish.probes), -np.inf)
        target = DEFAULT_RECALL if wish.recall is None else wish.recall
        curve, measured = load_curve(exclusion.snapshot), exclusion.snapshot.manifest.curve
        thinning = max(1, round(measured.n_rows / max(exclusion.n_eligible, 1))) if measured else 1
        k, depth = max(wish.k, 1), max(wish.depth, 1)
        rule, ceiling = choose_rule(curve, target, k, depth)
        if thinning > 1:  # The k nearest of one row in t lie as far out as t·k of all the rows.
            wider = choose_rule(curve, target, thinning * k, thinning * depth)[0]
            rule = Rule(max(rule.first_cells, wider.first_cells), max(rule.alpha, wider.alpha), rule.far)
        if ceiling < target and (warning := (target, wish.k, wish.depth)) not in self._warned:
            self._warned.add(warning)
            log.warning(
                "%s: its codes reach a recall of about %.3f at k=%d, not %g; pass --rerank %d (rerank=)%s",
                *(self.root, ceiling, wish.k, target, max(2 * wish.depth, 4 * wish.k)),
                ", or retrain with more --bits" if self.settings.n_bits < 8 * self.quantiser().dim else "",
            )
        return rule

    def _cells(self, snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner) -> Cells:
        return Cells(self, cell_store(snapshot, self.quantiser()), exclusion_of(snapshot, parts, runner))

    def _near_rule(self, snapshot: Snapshot) -> Rule:
        """The one that finds nearly all of a query's ten nearest, if the codes lose none."""
        return choose_rule(load_curve(snapshot), _NEAR_RECALL, 10, 1000)[0]._replace(first_cells=EVERY_CELL.first_cells)

    def allow_distances(self) -> None:
        """Its codes estimate them."""

    def near(
        self,
        snapshot: Snapshot,
        parts: Sequence[ShardPart],
        runner: Runner,
        max_distance: float,
        max_matches: int,
        *,
        is_confirmed: bool,
    ) -> Scanner:
        cells, rule = self._cells(snapshot, parts, runner), self._near_rule(snapshot)
        limit = Limit(max_distance, is_confirmed)
        return NearScanner((), 1, self.settings.n_bytes, cells, rule, 1, limit=limit, max_matches=max_matches)

    def near_pairs(
        self, snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner, max_distance: float, *, is_confirmed: bool
    ) -> DistancePairs:
        return NearPairs(
            self._cells(snapshot, parts, runner), self._near_rule(snapshot), Limit(max_distance, is_confirmed)
        )

    def row_groups(
        self, snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner, since: int = 0
    ) -> list[RowGroup]:
        return by_cell(self._cells(snapshot, parts, runner), since)

    def measure_recall(self, snapshot: Snapshot, runner: Runner, exact: Callable[[], Any]) -> bytes | None:
        if snapshot.manifest.n_rows < FEWEST_ROWS:
            return None
        cells = Cells(self, cell_store(snapshot, self.quantiser()), Exclusion(snapshot, snapshot.manifest.n_rows))
        with phase("measure recall"):
            return measure_curve(cells, runner, runner if runner.is_remote else None, exact).to_bytes()

    def describe(self, snapshot: Snapshot) -> dict[str, Any]:
        facts: dict[str, Any] = {"cells": self.quantiser().n_cells, "recall": []}
        if (curve := load_curve(snapshot)) and snapshot.manifest.curve:
            facts["recall_measured_on_rows"] = snapshot.manifest.curve.n_rows
            for k, target in ((k, target) for k in (KS[0], 10, KS[-1]) for target in _SHOWN_TARGETS):
                rule, ceiling = choose_rule(curve, target, k, k)
                shown = {"k": k, "target": target, "measured": curve.recall_of(rule, k), "most": ceiling}
                alpha = rule.alpha if np.isfinite(rule.alpha) else None
                facts["recall"].append(shown | {"first_cells": rule.first_cells, "alpha": alpha})
        return facts

    def efforts(self, n_rows: int) -> list[Effort]:
        return probing_efforts(n_rows, self.quantiser().n_cells, most_probes=1024)
