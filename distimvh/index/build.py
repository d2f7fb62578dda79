"""Making an index, or replacing one."""

import os
from contextlib import suppress
from dataclasses import replace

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
from distimvh.storage.commits import FOLDERS, commit, newest_version, read_manifest
from distimvh.storage.manifest import Manifest, Settings
from distimvh.storage.models import store_model
from distimvh.storage.snapshot import Snapshot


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


def build(
    source: Source,
    root: Location,
    settings: Settings,
    model: Model | None,
    runner: Runner,
    *,
    shard_rows: int | None = None,
    overwrite: bool = False,
) -> tuple[Handle, Outcome]:
    base = existing(root)
    plan = make_plan(root, base.epoch if base else 0, settings, source, shard_rows)
    if base and not overwrite:
        manifest, outcome = _already_built(base, plan, source, runner), Outcome(False)
    else:
        ingested = _write(plan, source, model, runner, fresh=base is None)
        with phase("commit"):
            manifest, changed = commit(root, base, "build", lambda now: _built(now, ingested, overwrite), [plan.path])
        outcome = ingested.outcome(changed)
    handle = Handle(Snapshot(root, manifest), runner)
    if source.origin is None:
        handle.links.offered.append(source)
    return handle, outcome


def _write(plan: Plan, source: Source, model: Model | None, runner: Runner, fresh: bool) -> Ingested:
    marker = None
    if model:
        store_model(plan.root, model)
    else:
        marker = plan.folder / "started"
        marker.write(b"", durable=False)
    try:
        return ingest(plan, source, runner, marker)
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


def _already_built(base: Manifest, plan: Plan, source: Source, runner: Runner) -> Manifest:
    """Accept a rerun of the build that made this index, and refuse any other."""
    first = base.batches[0]
    if base.settings != plan.settings or first.n_rows != len(source):
        raise plan.root.in_the_way()
    if plan.stamp and (first.source, first.stamp) == (source.origin, plan.stamp):
        return base
    if read_content(source, runner) != first.content:
        raise plan.root.in_the_way()
    return base


def _built(base: Manifest | None, ingested: Ingested, overwrite: bool) -> Manifest | None:
    plan, batch = ingested.plan, ingested.batch(0)
    manifest = Manifest(plan.settings, os.urandom(8).hex(), (ingested.segment(0),), (batch,), next_row=plan.n_rows)
    if base is None:
        return manifest
    first = base.batches[0]
    same = (base.settings, first.content, first.items) == (plan.settings, batch.content, batch.items)
    if not overwrite and not same:
        raise plan.root.in_the_way()
    if not overwrite or (same and base.segments == manifest.segments and not base.tombstones):
        return None
    return replace(manifest, epoch=base.epoch, oldest=base.oldest)
