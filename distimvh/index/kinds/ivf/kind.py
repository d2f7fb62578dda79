"""The default kind of index: an inverted file of quantised residuals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distimvh.encoding.quantiser import Quantiser
from distimvh.errors import InputError
from distimvh.index.kinds.base import ProbeSetting, SearchParameters
from distimvh.index.kinds.ivf.calibration import load_calibration
from distimvh.index.kinds.ivf.distance_limits import DistanceLimit, EstimatedLimit
from distimvh.index.kinds.ivf.duplicate_pairs import NearPairs
from distimvh.index.kinds.ivf.exclusion import exclusion_of
from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.index.kinds.ivf.joins import JoinSearcher
from distimvh.index.kinds.ivf.lists import list_store
from distimvh.index.kinds.ivf.policy import ProbePolicy, cautious_policy, join_policy
from distimvh.index.kinds.ivf.records import decoded_rows, read_records
from distimvh.index.kinds.ivf.row_groups import by_list
from distimvh.index.kinds.ivf.searcher import NearestRows
from distimvh.index.kinds.ivf.settings import search_settings, shown_recalls
from distimvh.index.kinds.ivf.storage.list_storage import ListStorage
from distimvh.index.kinds.ivf.storage.record_layout import squared_norms
from distimvh.index.kinds.pairs import DistancePairs
from distimvh.index.kinds.partitioned import PartitionedKind, growing_probes
from distimvh.index.kinds.row_groups import RowGroup
from distimvh.index.kinds.searcher import Searcher, TopSearcher
from distimvh.index.kinds.storage import CodedRows
from distimvh.index.rows.eligible import ShardPart
from distimvh.kernels.rows import digests_of
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.storage.snapshot import Snapshot

_JOIN_RECALL = 0.99


class IvfKind(PartitionedKind):
    """The kind of `nearest`. A row lies in the list of its nearest centroid, and its code quantises its residual."""

    columns = ("cells",)  # The number of each row's list.
    batch_factor = 4  # A batch reads each list once, and sends each worker two tasks.
    decodes_rows = True
    has_long_codes = True

    @classmethod
    def usual_bits(cls, dim: int) -> list[int]:
        return [2 * dim, 4 * dim, 8 * dim]

    @property
    def storage(self) -> ListStorage:
        return ListStorage(self.root, self.settings, self.columns, self)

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

    def encode(self, source: Source, start: int, stop: int) -> CodedRows:
        hashes = np.empty(stop - start, np.uint64)
        lists, records = self.quantiser().records(source, start, stop, hashes)
        return CodedRows({"cells": lists, "digests": digests_of(hashes)}, hashes, payload=records)

    def fetch(self, snapshot: Snapshot, rows: np.ndarray) -> dict[str, np.ndarray]:
        lists, records = read_records(snapshot, rows)
        norms = (np.sqrt(squared_norms(records), dtype=np.float64) / self.quantiser().scale).astype(np.float32)
        return {"codes": self.quantiser().codes_in(records), "cells": lists, "norms": norms}

    def as_queries(self, snapshot: Snapshot, rows: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
        return decoded_rows(snapshot, rows), None

    def check_row_length(self, source: Source, expected: float | None = None) -> None:
        """Accept rows of any lengths."""

    def warn_of_rows(self, source: Source) -> None:
        """Never warn: these codes serve their metric on rows of any length."""

    def nearest(
        self, snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner, parameters: SearchParameters
    ) -> TopSearcher:
        ivf = self._inverted_file(snapshot, parts, runner)
        policy, test, margin = search_settings(ivf, parameters)
        depth = min((test.depth if test else parameters.depth) + parameters.has_own_rows, ivf.exclusion.n_eligible)
        rank = min(parameters.k + parameters.has_own_rows, depth)
        return NearestRows(ivf, policy, depth, rank, test, margin)

    def _inverted_file(self, snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner) -> InvertedFile:
        store = list_store(snapshot, self.quantiser())
        return InvertedFile(self, store, exclusion_of(snapshot, parts, runner, store.n_lists))

    def _join_policy(self, snapshot: Snapshot, recall: float | None = None) -> ProbePolicy:
        quantiser, target = self.quantiser(), _JOIN_RECALL if recall is None else recall
        if (calibration := load_calibration(snapshot)) and calibration.has_thresholds:
            return join_policy(calibration, target, is_product=quantiser.is_product)
        return cautious_policy(target, 1, snapshot.manifest.n_rows, quantiser.n_cells, is_product=quantiser.is_product)

    def allow_distances(self) -> None:
        """Allow searches by distance, since these codes estimate it."""

    def near(
        self,
        snapshot: Snapshot,
        parts: Sequence[ShardPart],
        runner: Runner,
        max_distance: float,
        max_matches: int,
        *,
        recall: float | None,
        is_confirmed: bool,
    ) -> Searcher:
        ivf, policy = self._inverted_file(snapshot, parts, runner), self._join_policy(snapshot, recall)
        limit = DistanceLimit(max_distance, True) if is_confirmed else EstimatedLimit(max_distance, True)
        return JoinSearcher(ivf, policy, limit, max_matches)

    def near_pairs(
        self, snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner, max_distance: float, *, is_confirmed: bool
    ) -> DistancePairs:
        return NearPairs(
            self._inverted_file(snapshot, parts, runner),
            self._join_policy(snapshot),
            DistanceLimit(max_distance, is_confirmed),
            runner.cache_bytes_per_slot,
        )

    def row_groups(
        self, snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner, since: int = 0
    ) -> list[RowGroup]:
        return by_list(self._inverted_file(snapshot, parts, runner), since)

    def describe(self, snapshot: Snapshot) -> dict[str, Any]:
        facts: dict[str, Any] = {"cells": self.quantiser().n_cells, "recall": []}
        if (calibration := load_calibration(snapshot)) and calibration.has_thresholds:
            assert snapshot.manifest.calibration
            facts["recall_measured_on_rows"] = snapshot.manifest.calibration.n_rows
            facts["recall"] = shown_recalls(calibration)
        return facts

    def probe_settings(self, n_rows: int) -> list[ProbeSetting]:
        return growing_probes(n_rows, self.quantiser().n_cells, most_probes=1024)
