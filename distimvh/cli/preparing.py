"""The commands that come before an index."""

from dataclasses import asdict

import click

from distimvh.cli import options
from distimvh.cli.display import Report, outline
from distimvh.cli.options import Compute, Reading, TrainingOptions
from distimvh.hashers.methods import METHODS

_NEXT_STEPS = """
The same for your own files:
  distimvh build vectors.npy my.idx --workers 2
  distimvh search my.idx queries.npy -k 10
  distimvh duplicates my.idx --max-distance 0.1

  distimvh build vectors.npy similar.idx --method imh

  distimvh train --view image=images.npy --view text=texts.npy -o model.npz
  distimvh build images.npy images.idx --model model.npz --view image
  distimvh search images.idx texts.npy --view text -k 10"""


@click.command()
@options.reported
def demo(report: Report) -> None:
    """Try the searches on scikit-learn's digits.

    The demo searches in three ways, and finds duplicates, on a local Dask cluster.
    """
    from distimvh.demo import demo
    from distimvh.runners.connect import local_cluster

    with local_cluster(2) as client:
        result = demo(client)
    report.finish(
        asdict(result),
        f"Indexed {result.rows:,} digits on 2 Dask workers, and searched for {result.queries} others.\n"
        f"  nearest:    recall@10    {result.true_neighbors:.3f}  (true nearest neighbours found)\n"
        f"  imh:        precision@10 {result.same_digit:.3f}  (hits that show the same digit)\n"
        f"  imvh:       precision@10 {result.same_digit_across_views:.3f}  (cross-modal: top halves seek bottoms)\n"
        f"  duplicates: {result.copies_found} of {result.copies_planted} planted copies, "
        f"and {result.other_duplicates} other rows\n" + _NEXT_STEPS,
    )


@click.command()
@click.argument("path")
@options.reading
@options.reported
def info(path: str, reading: Reading, report: Report) -> None:
    """Describe a data file, a model or an index."""
    from distimvh.workflows.info import info

    facts = info(path, reading.options)
    report.finish(facts, outline(facts))


@click.command()
@click.argument("source")
@click.argument("output")
@click.option("--compress", is_flag=True, help="Compress with zstd: smaller, but much slower to re-rank from.")
@options.together(options.overwrite, options.reading, options.compute, options.reported)
def convert(
    source: str, output: str, compress: bool, overwrite: bool, reading: Reading, compute: Compute, report: Report
) -> None:
    """Copy vectors into a Zarr array of whole rows."""
    from distimvh.workflows.convert import convert

    vectors = reading.open(source)
    with compute.arguments() as runner:
        changed = convert(vectors, output, compress=compress, overwrite=overwrite, **runner)
    report.finish(
        {"output": output, "rows": len(vectors), "dim": vectors.dim, "changed": changed},
        f"{output}: {len(vectors):,} × {vectors.dim:,} {vectors.dtype.name}"
        + ("" if changed else ", already converted"),
    )


@click.command()
@click.argument("source", required=False)
@options.views
@click.option(
    "--method", type=click.Choice(list(METHODS), case_sensitive=False), help="[default: imh; with views, imvh]"
)
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@options.together(options.training, options.metric, options.overwrite, options.reading)
@options.together(options.compute, options.reported)
def train(
    source: str | None,
    views: dict[str, str],
    method: str | None,
    output: str,
    training: TrainingOptions,
    metric: str,
    overwrite: bool,
    reading: Reading,
    compute: Compute,
    report: Report,
) -> None:
    """Train a hasher on a sample, and save its model. A model for --metric cosine ignores length."""
    from distimvh.workflows.train import train_file

    data, method = options.source_or_views(source, views, reading), method or ("imvh" if views else "imh")
    settings = training.arguments(method)
    with compute.arguments() as runner:
        model, n_rows, changed = train_file(
            data, output, method=method, metric=metric, overwrite=overwrite, **settings, **runner
        )
    report.finish(
        {"output": output, "method": model.method, "bits": model.n_bits, "rows": n_rows, "changed": changed},
        f"{output}: {model.method}, {model.n_bits} bits, {'' if changed else 'already '}trained on {n_rows:,} rows",
    )
