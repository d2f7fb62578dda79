"""The commands that make and change an index."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from distimvh.cli import options
from distimvh.cli.display import Report
from distimvh.cli.options import Compute, Reading
from distimvh.hashers.methods import METHODS
from distimvh.limits import MAX_SHARD_ROWS

if TYPE_CHECKING:
    from distimvh.index.handle import Handle, Outcome

_shard_rows = click.option(
    "--shard-rows", type=click.IntRange(1, MAX_SHARD_ROWS), metavar="N", help="Rows per shard and task."
)


def _finish(report: Report, handle: "Handle", outcome: "Outcome", changed: str, unchanged: str) -> None:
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
@click.option("--view", metavar="NAME", help="Which of the model's views SOURCE is.")
@options.together(options.training, options.metric, _shard_rows, options.overwrite)
@options.together(options.reading, options.compute, options.reported)
def build(
    source: str,
    index: str,
    model: str | None,
    method: str | None,
    view: str | None,
    bits: int | None,
    sample: int | None,
    labels: str | None,
    seed: int,
    params: dict[str, Any],
    metric: str,
    shard_rows: int | None,
    overwrite: bool,
    reading: Reading,
    compute: Compute,
    report: Report,
) -> None:
    """Encode SOURCE into a new INDEX. Run it again to resume."""
    if bool(model) == bool(method):
        raise click.UsageError("give one of --model and --method")
    if not method and (bits or sample or labels or params):
        raise click.UsageError("--bits, --sample, --labels and --set go with --method")
    from distimvh.encoding.model import load_model
    from distimvh.index.build import build, model_settings
    from distimvh.locations import locate
    from distimvh.sources.vectors import as_vectors
    from distimvh.workflows.train import draw_sample, train_for_index

    root, vectors = locate(index), as_vectors(reading.open(source))
    if method:
        trained = train_for_index(draw_sample(vectors, method, bits, labels, sample, seed, params), root, overwrite)
    else:
        trained = load_model(str(model))
    settings = model_settings(trained, view, metric, vectors)
    with compute.runner() as runner:
        handle, outcome = build(vectors, root, settings, trained, runner, shard_rows=shard_rows, overwrite=overwrite)
    _finish(
        report, handle, outcome, f"built {outcome.shards_done} shards, reused {outcome.shards_reused}", "already built"
    )


@click.command()
@click.argument("index")
@options.together(options.compute, options.reported)
def verify(index: str, compute: Compute, report: Report) -> None:
    """Check every file of an index, and name any that is damaged."""
    from distimvh.index.handle import Handle
    from distimvh.index.verify import verify

    with compute.runner() as runner:
        handle = Handle.open(index, runner)
        result = verify(handle)
    version = handle.manifest.version
    report.finish(
        {"index": index, "version": version} | asdict(result),
        f"{index}: version {version} is whole ({result.files:,} files)",
    )
