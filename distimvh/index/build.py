"""Making an index, or replacing one."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from distimvh.encoding.model import Model
from distimvh.errors import ExistsError, InputError, SourceChangedError
from distimvh.index.handle import Handle, Outcome
from distimvh.index.ingest import Ingested, Plan, ingest, make_plan
from distimvh.index.links import read_content
from distimvh.kernels.rerank import METRICS
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.sources.codes import CodeSource
from distimvh.storage.commits import FOLDERS, commit, newest_version, read_manifest
from distimvh.storage.manifest import Manifest, Settings
from distimvh.storage.models import store_model
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.index.item_batch import ItemBatch


def code_settings(source: CodeSource) -> Settings:
    if not len(source):
        raise InputError(f"{source.name}: is empty; there must be at least one row")
    return Settings(source.n_bits, None, None, None)


def model_settings(model: Model, view: str | None, metric: str, source: Source) -> Settings:
    if metric not in METRICS:
        raise InputError(f"unknown metric {metric!r}; use one of {', '.join(METRICS)}")
    model._encoder(view).check_dim(source)
    return Settings(model.n_bits, model._digest, model._view(view), metric)


def existing(root: Location) -> Manifest | None:
    """The version that a build would replace. Anything but an index is never touched."""
    if version := newest_version(root):
        return read_manifest(root, version)
    if root.is_file() or any(name not in FOLDERS and not name.startswith(".") for name in root.children()):
        raise ExistsError(f"{root} already exists and is not an index; choose another name, or remove it")
    return None


def plan_build(
    source: Source, root: Location, settings: Settings, items: Any, shard_rows: int | None
) -> tuple[Manifest | None, "ItemBatch | None", Plan]:
    base, batch = existing(root), None
    if items is not None:
        from distimvh.index.item_batch import prepare_items

        batch = prepare_items(items, source)
    return base, batch, make_plan(root, base.epoch if base else 0, settings, source, batch, shard_rows)


def build(
    source: Source,
    root: Location,
    settings: Settings,
    model: Model | None,
    runner: Runner,
    *,
    items: Any = None,
    shard_rows: int | None = None,
    overwrite: bool = False,
) -> tuple[Handle, Outcome]:
    base, batch, plan = plan_build(source, root, settings, items, shard_rows)
    if base and not overwrite:
        _check_rerun(base, plan, source, runner)
        manifest, outcome = base, Outcome(False)
    else:
        ingested = _write(plan, source, batch, model, runner, fresh=base is None)
        change = partial(_built, ingested, batch.schema if batch else None, overwrite)
        with phase("commit"):
            manifest, changed = commit(root, base, "build", change, [plan.path])
        outcome = ingested.outcome(changed)
    handle = Handle(Snapshot(root, manifest), runner)
    if source.origin is None and model:
        handle.links.offered.append(source)
    return handle, outcome


def _write(
    plan: Plan, source: Source, items: "ItemBatch | None", model: Model | None, runner: Runner, fresh: bool
) -> Ingested:
    if model:
        store_model(plan.root, model)
    marker = plan.folder / "started"
    marker.write(b"", durable=False)
    try:
        return ingest(plan, source, items, runner, marker)
    except (InputError, SourceChangedError):
        if fresh:
            _withdraw(plan)
        raise


def _withdraw(plan: Plan) -> None:
    """Bad input cannot be resumed, so a first build that meets it takes its files away again."""
    if newest_version(plan.root):
        return
    plan.folder.delete()
    if not (plan.root / "segments").children():
        (plan.root / "segments").delete()
        (plan.root / "models").delete()
        if plan.root.is_local:
            with suppress(OSError):
                os.rmdir(plan.root.url)


def _check_rerun(base: Manifest, plan: Plan, source: Source, runner: Runner) -> None:
    """Accept a rerun of the build that made this index, and refuse any other."""
    first = base.batches[0]
    alike = (base.settings, first.n_rows, first.items) == (plan.settings, len(source), plan.items)
    if not alike or not (plan.made(first, source) or read_content(source, runner) == first.content):
        raise plan.root.in_the_way()


def _built(ingested: Ingested, schema: str | None, overwrite: bool, base: Manifest | None) -> Manifest | None:
    plan, batch = ingested.plan, ingested.batch(0)
    manifest = Manifest(plan.settings, os.urandom(8).hex(), (ingested.segment(0),), (batch,), None, schema, plan.n_rows)
    if base is None:
        return manifest
    first = base.batches[0]
    same = (base.settings, first.content, first.items) == (plan.settings, batch.content, batch.items)
    if not overwrite and not same:
        raise plan.root.in_the_way()
    if not overwrite or (same and (base.segments, base.batches) == (manifest.segments, manifest.batches)):
        return None
    return replace(manifest, epoch=base.epoch, oldest=base.oldest)
