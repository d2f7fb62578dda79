"""Making an index, or replacing one."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from distimvh.encoding.model import Model
from distimvh.errors import ExistsError, InputError, SourceChangedError
from distimvh.index.handle import Handle
from distimvh.index.kinds import make_kind
from distimvh.index.originals.choosing import Originals
from distimvh.index.originals.content import read_content
from distimvh.index.write.calibration import Recalibration
from distimvh.index.write.drift import make_baseline
from distimvh.index.write.drift_scores import drift_scores_of
from distimvh.index.write.encode import EncodedRows, NewRows
from distimvh.index.write.given_items import chosen_items, first_items
from distimvh.index.write.transaction import Outcome, Transaction
from distimvh.kernels.rerank import METRICS
from distimvh.locations import Location
from distimvh.runners import Runner
from distimvh.sources.base import Options, Source
from distimvh.sources.codes import CodeSource
from distimvh.sources.matching import number_type_of
from distimvh.storage.commits import FOLDERS, newest_version, read_manifest
from distimvh.storage.manifest import KIND_FOLDER, Manifest, Settings
from distimvh.storage.models import store_model
from distimvh.storage.snapshot import Snapshot

_COPY_UP_TO = 64 << 20  # Bytes. Copying a larger array would slow its build, so the handle only refers to one.


def check_metric(metric: str) -> None:
    if metric not in METRICS:
        raise InputError(f"unknown metric {metric!r}; use one of {', '.join(METRICS)}")


def choose_settings(source: Source, model: Model | None, view: str | None, metric: str) -> Settings:
    """Return the settings of a new index: of vectors and their `model`, or of codes if there is no model."""
    if model is None:
        assert isinstance(source, CodeSource)
        if not len(source):
            raise InputError(f"{source.name}: is empty; there must be at least one row")
        return Settings(source.n_bits, None, None, None)
    check_metric(metric)
    model._encoder(view).check_dim(source)
    return Settings(model.n_bits, model._digest, model._view(view), metric, model._fine_bits)


def existing(root: Location) -> Manifest | None:
    """Return the version that a build would replace, if any. Refuse a path that holds anything but an index."""
    if version := newest_version(root):
        return read_manifest(root, version)
    if root.is_file() or any(name not in FOLDERS and not name.startswith(".") for name in root.children()):
        raise ExistsError(f"{root} already exists and is not an index; choose another name, or remove it")
    return None


def build(
    source: Source,
    root: Location,
    model: Model | None,
    runner: Runner,
    *,
    view: str | None = None,
    metric: str = "l2",
    items: Any = None,
    no_items: bool = False,
    shard_rows: int | None = None,
    overwrite: bool = False,
    may_repeat_ids: bool = False,
) -> tuple[Handle, Outcome]:
    """Encode `source` into a new index. Without a model, `source` holds codes.

    `may_repeat_ids` is for a temporary index, in which no row is looked up by its id.
    """
    settings = choose_settings(source, model, view, metric)
    transaction, originals = Transaction(root, runner, existing(root)), Originals()
    table = chosen_items(source, items, no_items=no_items)
    with first_items(table, source, runner, root, is_unasked=items is None) as prepared:
        new_items = prepared and replace(prepared, may_repeat_ids=may_repeat_ids)
        rows = NewRows(make_kind(root, settings, model), source, new_items, shard_rows)
        if transaction.manifest and not overwrite:
            content, outcome = _check_rerun(Snapshot(root, transaction.manifest), rows, runner), Outcome(False)
        else:
            row_length = rows.kind.check_row_length(source)
            encoded = _encode(transaction, rows, model)
            content = encoded.contents.whole
            if source.origin is None and model:
                originals.keep(content, source, copy=False)
            change = partial(_built, encoded, row_length, Recalibration(transaction, originals), overwrite)
            outcome = encoded.outcome(transaction.commit("build", change))
    assert transaction.manifest
    handle = Handle(Snapshot(root, transaction.manifest), runner, originals)
    handle.kind.warn_of_rows(source)
    if source.origin is None and model:
        handle.originals.keep(content, source, copy=len(source) * source.row_bytes <= _COPY_UP_TO)
    return handle, outcome


def _encode(transaction: Transaction, rows: NewRows, model: Model | None) -> EncodedRows:
    if model:
        store_model(transaction.root, model)
    try:
        return rows.encode(transaction)
    except (InputError, SourceChangedError):
        if transaction.manifest is None:
            _withdraw(transaction.root, transaction.folder(rows.producer))
        raise


def _withdraw(root: Location, folder: Location) -> None:
    """Remove the files of a first build that met bad input, since such a build cannot be resumed."""
    if newest_version(root):
        return
    folder.delete()
    (root / KIND_FOLDER / folder.name).delete()
    if not (root / "segments").children():
        (root / "segments").delete()
        (root / "models").delete()
        (root / "staging").delete()
        (root / KIND_FOLDER).delete()
        if root.is_local:
            with suppress(OSError):
                os.rmdir(root.url)


def _check_rerun(base: Snapshot, rows: NewRows, runner: Runner) -> str:
    """Accept a rerun of the build that made this index, and return the source's checksum. Refuse other builds."""
    first, ours = base.batches.first(), (rows.kind.settings, len(rows.source), rows.items_digest)
    is_alike = (base.manifest.settings, first.n_rows, first.items) == ours
    if not is_alike or read_content(rows.source, runner) != first.content:
        raise base.root.in_the_way()
    return first.content


def _built(
    encoded: EncodedRows, row_length: float | None, calibration: Recalibration, overwrite: bool, base: Manifest | None
) -> Manifest | None:
    """Return the manifest of the new index, or None if `base` is that index already."""
    kind, segment, batch = encoded.rows.kind, encoded.segment(0), encoded.batch(0)
    source = encoded.rows.source
    number_type = number_type_of(source)
    if source.dimensions or number_type:
        batch = replace(batch, reading=Options(format=number_type, dimensions=source.dimensions))
    manifest = Manifest(
        kind.settings,
        lineage=os.urandom(8).hex(),
        latest_segments=(segment,),
        latest_batches=(batch,),
        latest_sidecars=encoded.written.sidecars_at(0, batch.n_rows),
        schema=encoded.rows.items.schema if encoded.rows.items else None,
        stored_rows=batch.n_rows,
        next_row=batch.n_rows,
        settled_row=batch.n_rows,
        baseline=make_baseline(kind, drift_scores_of([encoded.written]), batch.n_rows, batch.n_rows),
        row_length=row_length,
    )
    if base is None:
        return calibration.applied_to(manifest)
    old = Snapshot(kind.root, base)
    if overwrite:
        is_untouched = base.settings == kind.settings and base.next_row == base.n_rows == batch.n_rows
        if is_untouched and (old.segments, old.batches.first()) == ([segment], batch):
            return None
        return calibration.applied_to(replace(manifest, epoch=base.epoch, oldest=base.oldest))
    first = old.batches.first()
    if (base.settings, first.content, first.items) != (kind.settings, batch.content, batch.items):
        raise kind.root.in_the_way()
    return None
