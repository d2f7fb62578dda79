"""The commands that make and change an index."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from distimvh.cli import options
from distimvh.cli.display import Report, outline
from distimvh.cli.options import SHARE, Compute, Reading, TrainingOptions
from distimvh.errors import InputError
from distimvh.hashers.methods import DEFAULT_METHOD, METHODS

if TYPE_CHECKING:
    from distimvh.api import Index


def finish(report: Report, path: str, index: "Index", changed: str, unchanged: str) -> None:
    """Print what the index's last change did. The text `changed` may name the fields of `Outcome` in braces."""
    from distimvh.locations import locate

    root, outcome = locate(path), asdict(index._outcome)
    done = changed.format(**outcome) if outcome["changed"] else unchanged
    report.finish(
        {"index": str(root), "version": index.version, "total_rows": len(index)} | outcome,
        f"{root}: {done}; version {index.version} has {len(index):,} rows",
    )


@click.command()
@click.argument("source")
@click.argument("index")
@click.option("--model", metavar="MODEL", help="A model file from `train`.")
@click.option(
    "--method",
    type=click.Choice(list(METHODS), case_sensitive=False),
    help="Train this method on SOURCE first.  [default: nearest]",
)
@options.together(options.packed, options.items)
@click.option("--no-items", is_flag=True, help="Leave behind the ids and other columns of SOURCE.")
@click.option("--view", metavar="NAME", help="Which of the model's views SOURCE is.")
@options.together(options.training, options.metric, options.shard_rows, options.overwrite)
@click.option("--dry-run", is_flag=True, help="Print the shards, bytes and memory per worker, and write nothing.")
@options.together(options.reading, options.compute, options.reported)
def build(
    source: str,
    index: str,
    training: TrainingOptions,
    reading: Reading,
    compute: Compute,
    report: Report,
    **chosen: Any,
) -> None:
    """Encode SOURCE into a new INDEX. Run it again to resume."""
    model, method, packed, view, metric = map(chosen.pop, ("model", "method", "packed", "view", "metric"))
    if bool(model) + bool(method) + packed > 1:
        raise click.UsageError("give only one of --model, --method and --packed")
    trained = None if model or packed else method or DEFAULT_METHOD
    if not trained and (training.sample or training.labels or training.params or (training.bits and model)):
        raise click.UsageError("--bits, --sample, --labels and --set go with --method")
    from distimvh.api import Index
    from distimvh.index.write.given_items import vectors_beside

    rows = reading.codes(source, training.bits) if packed else vectors_beside(source, chosen["items"], reading.options)
    if chosen.pop("dry_run"):
        from distimvh.workflows.estimate import estimate_build

        del chosen["overwrite"]
        chosen |= {"model": model, "view": view, "method": trained, "n_bits": training.bits, "metric": metric}
        facts = estimate_build(rows, index, **chosen)
        return report.finish(facts, outline(facts))
    with compute.arguments() as runner:
        if packed:
            built = Index.from_codes(rows, index, **chosen, **runner)
        else:
            chosen |= training.arguments(trained)
            built = Index.build(rows, index, model, method=method, view=view, metric=metric, **chosen, **runner)
    finish(report, index, built, "built {shards_done} shards, reused {shards_reused}", "already built")


@click.command()
@click.argument("index")
@click.argument("source")
@options.items
@click.option("--upsert", is_flag=True, help="Replace the rows of ids that exist.")
@click.option("--batch", metavar="KEY", help="A key for this add, which is skipped if the index has that key.")
@click.option("--sync", is_flag=True, help="Also drop the rows of this folder's files that are gone or rewritten.")
@click.option("--max-drop", type=SHARE, default=0.5, show_default=True, help="The share of rows that --sync may drop.")
@options.together(options.packed, options.shard_rows, options.reading, options.compute, options.reported)
def add(
    index: str, source: str, packed: bool, reading: Reading, compute: Compute, report: Report, **chosen: Any
) -> None:
    """Append SOURCE, encoded by the index's own model. A retry adds its rows once, and a folder only its new files."""
    from distimvh.index.originals.reading import options_for
    from distimvh.index.write.given_items import vectors_beside

    with compute.opened(index) as opened:
        if packed and opened.model:
            raise InputError(f"{index} has a model, so it takes vectors; codes made elsewhere would not be comparable")
        if opened.model:
            rows = vectors_beside(source, chosen["items"], options_for(opened._handle.snapshot, reading.options))
        else:
            rows = reading.rows_for(opened, source)
        opened.add(rows, **chosen)
    done = "added {rows:,} rows and dropped {dropped:,}" if chosen["sync"] else "added {rows:,} rows"
    finish(report, index, opened, done, "already added" if len(rows) else "no new rows")


@click.command()
@click.argument("index")
@click.option(
    "--ids", metavar="FILE", callback=options.in_encoding, help="Ids: one per line, or a table with an id column."
)
@click.option("--rows", metavar="FILE", callback=options.in_encoding, help="A file of row numbers.")
@click.option(
    "--where", multiple=True, metavar="COL=VALUE", help="A filter, as in search. All that are given must hold."
)
@click.option("--missing-ok", is_flag=True, help="Skip ids and rows that are unknown or already deleted.")
@options.together(options.encoding, options.compute, options.reported)
def delete(
    index: str,
    ids: str | None,
    rows: str | None,
    where: tuple[str, ...],
    missing_ok: bool,
    encoding: str | None,
    compute: Compute,
    report: Report,
) -> None:
    """Delete rows. Other rows keep their numbers."""
    if bool(ids) + bool(rows) + bool(where) != 1:
        raise click.UsageError("give one of --ids, --rows and --where")
    from distimvh.sources.tables.items import read_ids, read_row_numbers

    chosen = {"ids": ids and read_ids(ids), "rows": rows and read_row_numbers(rows), "where": where or None}
    with compute.opened(index) as opened:
        opened.delete(**chosen, missing_ok=missing_ok, encoding=encoding)
    finish(report, index, opened, "deleted {rows:,} rows", "nothing to delete")


@click.command()
@click.argument("index")
@click.option("--model", metavar="MODEL", help="A model file from `train`, in place of training.")
@click.option("--view", metavar="NAME", help="Which of that model's views the rows are.")
@click.option("--method", type=click.Choice(list(METHODS), case_sensitive=False), help="[default: the index's own]")
@options.together(options.training, options.encoding, options.shard_rows, options.compute, options.reported)
def retrain(index: str, training: TrainingOptions, compute: Compute, report: Report, **chosen: Any) -> None:
    """Train on the live rows, and encode them again. Settings that are not given stay. Run it again to resume."""
    arguments = training.arguments(chosen["method"])
    if click.get_current_context().get_parameter_source("seed") is click.core.ParameterSource.DEFAULT:
        del arguments["seed"]
    if taken := sorted(training.params.keys() & chosen.keys()):
        raise click.UsageError(f"{taken[0]} is no setting of a method; use its own option")
    with compute.opened(index) as opened:
        opened.retrain(**chosen, **arguments)
    finish(report, index, opened, "encoded {rows:,} rows with a new model", "already has this model")
