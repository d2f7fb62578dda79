"""The commands that judge each row by its neighbours."""

from typing import Any

import click

from distimvh.cli import options
from distimvh.cli.display import Report
from distimvh.cli.options import POSITIVE, Compute, Reading

_output = click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE|FOLDER/",
    help="A .parquet, .csv or .jsonl file, or a folder of parts.",
)


@click.command()
@click.argument("index")
@click.option("-k", type=POSITIVE, default=10, show_default=True, help="Neighbours per row.")
@options.together(options.rerank, options.where, options.item_columns, _output)
@options.together(options.overwrite, options.compute, options.reported)
def outliers(index: str, output: str, compute: Compute, report: Report, **chosen: Any) -> None:
    """Score every live row by its mean distance to its neighbours."""
    with compute.opened(index) as opened:
        opened.outliers(output=output, **chosen)
    report.finish({"output": output, "version": opened.version}, f"{output}: the scores of version {opened.version}")


@click.command()
@click.argument("index")
@click.argument("queries", required=False)
@click.option("--label", required=True, metavar="COLUMN", help="The item column that the neighbours vote with.")
@click.option("-k", type=POSITIVE, default=15, show_default=True, help="Voters per row.")
@options.together(options.rerank, options.where, options.item_columns)
@options.query_items
@options.together(options.query_columns, _output, options.overwrite, options.reading, options.compute, options.reported)
def classify(
    index: str, queries: str | None, output: str, reading: Reading, compute: Compute, report: Report, **chosen: Any
) -> None:
    """Label queries by their neighbours' vote.

    Without QUERIES, label each stored row by the other rows, which shows likely wrong labels and fills in missing ones.
    """
    with compute.opened(index) as opened:
        opened.classify(reading.rows_for(opened, queries) if queries else None, output=output, **chosen)
    report.finish({"output": output, "version": opened.version}, f"{output}: the votes of version {opened.version}")
