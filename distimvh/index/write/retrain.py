"""Encoding the live rows again with another model. Their numbers, ids and items stay.

Rows that other writers add meanwhile are encoded too before the commit, and rows that they delete get tombstones.
"""

from dataclasses import dataclass, replace

import numpy as np

from distimvh.digests import digest_json
from distimvh.encoding.model import Model
from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.kinds import Kind, kind_of, make_kind
from distimvh.index.kinds.storage import CodedRows
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.eligible import shard_parts
from distimvh.index.write.calibration import Recalibration
from distimvh.index.write.copying import Chosen, RowValues, Run, ShardCopier, rewrite
from distimvh.index.write.drift import make_baseline
from distimvh.index.write.drift_scores import BASELINE_ROWS, drift_scores_of, measure, spread_rows
from distimvh.index.write.dropping import DroppedRowKeeper
from distimvh.index.write.producer import WrittenSegment, choose_layout
from distimvh.index.write.rebase import rows_lost
from distimvh.index.write.transaction import Outcome, Update, update
from distimvh.migrate.manifests import lacks_digests, with_all_digests
from distimvh.sources.base import Source
from distimvh.storage.manifest import Manifest, SegmentRef, Settings
from distimvh.storage.models import store_model
from distimvh.storage.row_set import RowSet
from distimvh.storage.snapshot import Snapshot


@dataclass(frozen=True)
class Recoder(ShardCopier):
    """A producer that copies row numbers and items, and encodes the rows again from their checked source vectors."""

    vectors: StoredVectors
    kind: Kind
    measured_share: float

    phase = "encode"

    def values(self, chosen: Chosen, rows: np.ndarray) -> RowValues:
        measured, pieces, kept = rows[spread_rows(0, len(rows), self.measured_share)], [], []
        for some, matrix in self.vectors.in_blocks(rows):
            pieces.append(self.kind.encode_again(matrix))
            kept.append(matrix[np.isin(some, measured)])
        coded = CodedRows.joined(pieces)
        return RowValues(coded.columns, coded.payload, measure(self.kind, kept))


class _Retraining:
    """One attempt at a retraining. Each try at the commit first encodes the rows added since the last try."""

    def __init__(
        self, handle: Handle, transaction: Update, kind: Kind, shard_rows: int | None, row_length: float | None
    ) -> None:
        self.handle, self.transaction, self.kind, self.shard_rows = handle, transaction, kind, shard_rows
        self.row_length = row_length
        self.written: list[tuple[SegmentRef, WrittenSegment]] = []
        self.seen: Snapshot | None = None
        self.lost = RowSet()
        self.calibration = Recalibration(transaction, handle.originals)
        self.keeper = DroppedRowKeeper(transaction)

    def change(self, now: Snapshot) -> Manifest | None:
        if now.manifest.settings == self.kind.settings and not lacks_digests(now.manifest, 0):
            return None
        if self.seen:
            self.lost |= rows_lost(self.seen, now)
        since = self.seen.manifest.next_row if self.seen else 0
        self.seen = now
        self._encode(now, since)
        refs = tuple(ref for ref, _ in self.written)
        n_rows, drift_scores = sum(ref.n_rows for ref in refs), drift_scores_of(segment for _, segment in self.written)
        manifest = replace(
            with_all_digests(self.keeper.applied_to(now.manifest, now, now.deleted)),
            settings=self.kind.settings,
            segment_pages=(),
            latest_segments=refs,
            sidecar_pages=(),
            latest_sidecars=tuple(
                sidecar for ref, segment in self.written for sidecar in segment.sidecars_at(ref.first_row, ref.stop_row)
            ),
            calibration=None,
            tombstones=(),
            stored_rows=n_rows,
            baseline=make_baseline(self.kind, drift_scores, n_rows, now.manifest.next_row),
            row_length=self.row_length,
            settled_row=refs[0].stop_row if refs else 0,
        )
        return self.calibration.applied_to(self.transaction.with_tombstones(manifest, added=self.lost))

    def _encode(self, now: Snapshot, since: int) -> None:
        """Write a segment of the live rows from `since` on."""
        parts = shard_parts(now, [shard for shard in now.shards if shard.stop > since])
        parts = [part.from_row(since) for part in parts]
        if not (n_rows := sum(part.n_live for part in parts)):
            return
        transaction = self.transaction
        vectors = self.handle.originals.vectors(now, kind_of(now), transaction.runner)
        transaction.runner = vectors.runner_for(transaction.runner)
        run = Run(parts, choose_layout(n_rows, self.kind, self.shard_rows))
        copier = run.copier(now.manifest.schema)
        recipe = digest_json(copier.recipe, self.kind.settings.model, self.kind.settings.view)
        share = BASELINE_ROWS / now.manifest.n_rows
        recoder = Recoder(**vars(replace(copier, recipe=recipe)), vectors=vectors, kind=self.kind, measured_share=share)
        self.written += rewrite(transaction, self.kind.storage, [run], [recoder], has_ids=now.has_ids)


def _settings(handle: Handle, model: Model, view: str | None) -> Settings:
    old = handle.manifest.settings
    view = model._view(old.view if view is None and old.view in model.views else view)
    if (dim := model._encoder(view).dim) != (old_dim := handle.kind.encoder().dim):
        raise InputError(
            f"the model takes {dim:,} columns, but the rows of {handle.root} have {old_dim:,}; use a model of these "
            "vectors, or build a new index"
        )
    return Settings(model.n_bits, model._digest, view, old.metric, model._fine_bits)


def retrain(handle: Handle, model: Model, view: str | None, shard_rows: int | None, live_rows: Source) -> Outcome:
    """Encode the index's rows with `model`, and commit. `live_rows` gives the vectors whose lengths are checked."""
    kind = make_kind(handle.root, _settings(handle, model, view), model)
    with handle.snapshot.reading():
        row_length = kind.check_row_length(live_rows) if len(live_rows) else None
    store_model(handle.root, model)

    def attempt(transaction: Update) -> Outcome:
        retraining = _Retraining(handle, transaction, kind, shard_rows, row_length)
        changed = transaction.apply("retrain", retraining.change)
        segments = [segment for _, segment in retraining.written]
        n_reused = sum(segment.n_reused for segment in segments)
        n_shards = sum(len(segment.receipts) for segment in segments)
        return Outcome(changed, sum(segment.n_rows for segment in segments), n_shards - n_reused, n_reused)

    return update(handle, attempt)
