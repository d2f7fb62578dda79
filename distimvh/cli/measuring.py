"""The commands that measure quality."""

from typing import Any

import click

from distimvh.cli import options
from distimvh.cli.display import Report, outline
from distimvh.cli.options import POSITIVE, Compute, Reading

_neighbors = click.option(
    "--neighbors", "n_neighbors", type=POSITIVE, metavar="N", help="True neighbours per query.  [default: 10]"
)


@click.command()
@click.argument("index")
@click.argument("queries")
@options.labels
@click.option("--query-labels", metavar="FILE", help="The labels of each query.")
@click.option("--truth", metavar="FILE", help="Each query's nearest rows.  [default: computed exactly]")
@_neighbors
@click.option("-k", type=POSITIVE, multiple=True, help="Report precision and recall at these depths.")
@options.together(options.query_view, options.rerank, options.reading, options.compute, options.reported)
def evaluate(
    index: str, queries: str, k: tuple[int, ...], reading: Reading, compute: Compute, report: Report, **arguments: Any
) -> None:
    """Score an index against labels or true neighbours."""
    from distimvh.index.api import Index
    from distimvh.workflows.evaluate import evaluate

    with compute.opened(index) as handle:
        source = reading.open(queries) if handle.manifest.settings.model else reading.codes(queries, None)
        scores = evaluate(Index(handle), source, k=k or None, **arguments)
    summary = scores.to_dict()
    curves = zip(*(summary[f"{name}_by_radius"] or [] for name in ("precision", "recall", "retrieved")), strict=True)
    facts = {
        "protocol": scores.protocol,
        "queries": scores.n_queries,
        "queries with nothing relevant": scores.n_without_relevant,
        "mAP": scores.map,
        "at k": [
            {"k": size, "precision": value, "recall": scores.recall_at[size]}
            for size, value in scores.precision_at.items()
        ],
        "by radius": [{"radius": r, "precision": p, "recall": c, "retrieved": n} for r, (p, c, n) in enumerate(curves)],
    }
    report.finish(summary, outline(facts))
