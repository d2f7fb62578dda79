"""The commands that make and change an index."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from distimvh.cli import options
from distimvh.cli.display import Report, outline
from distimvh.cli.options import Compute, Reading
from distimvh.errors import InputError
from distimvh.hashers.methods import METHODS

if TYPE_CHECKING:
    from distimvh.index.handle import Handle, Outcome

_items = click.option("--items", metavar="TABLE", help="One row per vector: an id column and any others.")


def finish(report: Report, handle: "Handle", outcome: "Outcome", changed: str, unchanged: str) -> None:
    manifest = handle.manifest
    report.finish(
        {"index": str(handle.root), "version": manifest.version, "total_rows": manifest.n_rows} | asdict(outcome),
        f"{handle.root}: {changed if outcome.changed else unchanged}; "
        f"version {manifest.version} has {manifest.n_rows:,} rows",
    )


@click.command()
@click.argument("source")
@click.argument("index")
@click.option("--model", metavar="MODEL", help="A model file from `train`.")
@click.option("--method", type=click.Choice(list(METHODS), case_sensitive=False), help="Train on SOURCE first.")
@options.together(options.packed, _items)
@click.option("--view", metavar="NAME", help="Which of the model's views SOURCE is.")
@options.together(options.training, options.metric, options.shard_rows, options.overwrite)
@click.option("--dry-run", is_flag=True, help="Print the shards, bytes and memory per worker, and write nothing.")
@options.together(options.reading, options.compute, options.reported)
def build(
    source: str,
    index: str,
    model: str | None,
    method: str | None,
    packed: bool,
    items: str | None,
    view: str | None,
    bits: int | None,
    sample: int | None,
    labels: str | None,
    seed: int,
    params: dict[str, Any],
    metric: str,
    shard_rows: int | None,
    overwrite: bool,
    dry_run: bool,
    reading: Reading,
    compute: Compute,
    report: Report,
) -> None:
    """Encode SOURCE into a new INDEX. Run it again to resume."""
    if bool(model) + bool(method) + packed != 1:
        raise click.UsageError("give one of --model, --method and --packed")
    if not method and (sample or labels or params or (bits and model)):
        raise click.UsageError("--bits, --sample, --labels and --set go with --method")
    from distimvh.encoding.model import load_model
    from distimvh.index.build import build, code_settings, model_settings
    from distimvh.locations import locate
    from distimvh.sources.vectors import as_vectors
    from distimvh.workflows.train import draw_sample, train_for_index

    rows: Any = reading.codes(source, bits) if packed else as_vectors(reading.open(source))
    root, trained = locate(index), load_model(model) if model else None
    if dry_run:
        from distimvh.workflows.estimate import estimate_build

        facts = estimate_build(rows, root, trained, view, method, bits, items, shard_rows)
        return report.finish(facts, outline(facts))
    if method:
        trained = train_for_index(draw_sample(rows, method, bits, labels, sample, seed, params), root, overwrite)
    settings = model_settings(trained, view, metric, rows) if trained else code_settings(rows)
    with compute.runner() as runner:
        handle, outcome = build(
            rows, root, settings, trained, runner, items=items, shard_rows=shard_rows, overwrite=overwrite
        )
    finish(
        report, handle, outcome, f"built {outcome.shards_done} shards, reused {outcome.shards_reused}", "already built"
    )


@click.command()
@click.argument("index")
@click.argument("source")
@_items
@click.option("--upsert", is_flag=True, help="Replace the rows of ids that exist.")
@click.option("--batch", metavar="KEY", help="A name for this add. Each is applied once, ever.")
@options.together(options.packed, options.shard_rows, options.reading, options.compute, options.reported)
def add(
    index: str,
    source: str,
    items: str | None,
    upsert: bool,
    batch: str | None,
    packed: bool,
    shard_rows: int | None,
    reading: Reading,
    compute: Compute,
    report: Report,
) -> None:
    """Append SOURCE, encoded by the index's own model. A retry adds its rows once."""
    from distimvh.index import changes

    with compute.opened(index) as handle:
        settings = handle.manifest.settings
        if packed and settings.model:
            raise InputError(f"{index} has a model, so it takes vectors; codes made elsewhere would not be comparable")
        rows = reading.open(source) if settings.model else reading.codes(source, settings.n_bits)
        outcome = changes.add(handle, *changes.open_batch(handle, rows, items), upsert, batch, shard_rows)
    finish(report, handle, outcome, f"added {outcome.rows:,} rows", "already added" if len(rows) else "no new rows")


@click.command()
@click.argument("index")
@click.option("--ids", metavar="FILE", help="A file of ids: one per line, or a table with an id column.")
@click.option("--rows", metavar="FILE", help="A file of row numbers.")
@click.option("--missing-ok", is_flag=True, help="Skip those that are unknown or already deleted.")
@options.together(options.compute, options.reported)
def delete(index: str, ids: str | None, rows: str | None, missing_ok: bool, compute: Compute, report: Report) -> None:
    """Delete rows. The others keep their numbers."""
    if bool(ids) == bool(rows):
        raise click.UsageError("give one of --ids and --rows")
    from distimvh.index import changes
    from distimvh.index.records import Selection
    from distimvh.sources.tables.items import read_ids, read_row_numbers

    selection = Selection(read_ids(ids) if ids else None, read_row_numbers(rows) if rows else None)
    with compute.opened(index) as handle:
        outcome = changes.delete(handle, selection, missing_ok)
    finish(report, handle, outcome, f"deleted {outcome.rows:,} rows", "nothing to delete")
