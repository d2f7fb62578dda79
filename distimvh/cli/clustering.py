"""The commands that divide an index's rows into clusters."""

from typing import Any

import click

from distimvh.cli import options
from distimvh.cli.display import Report, table
from distimvh.cli.options import POSITIVE, Compute

_SHOWN_CHARACTERS = 80
_OUTPUT = {"metavar": "FILE|FOLDER/", "help": "A .parquet, .csv or .jsonl file, or a folder of parts."}


@click.command()
@click.argument("index")
@click.option("-k", type=POSITIVE, help="The number of clusters, for k-means.")
@click.option("--centroids", metavar="FILE.npy", help="With -k, write the centroids there.")
@click.option("--max-distance", type=float, metavar="D", help="Find communities: the rows within D of a central row.")
@click.option("--min-size", type=POSITIVE, metavar="N", help="The fewest rows of a community.  [default: 10]")
@options.together(options.where, options.item_columns)
@click.option("-o", "--output", metavar=_OUTPUT["metavar"], help=_OUTPUT["help"])
@click.option("--plots", metavar="FOLDER", help="Draw the clusters' sizes in this folder.")
@options.together(options.overwrite, options.compute, options.reported)
def cluster(index: str, compute: Compute, report: Report, **chosen: Any) -> None:
    """Group the rows by k-means, or into communities."""
    from distimvh.workflows.clusters import report_clusters

    with compute.opened(index) as opened:
        facts = report_clusters(opened._handle, **chosen)
    report.finish({"index": index, "output": chosen["output"]} | facts, _summary(index, facts))


def _summary(index: str, facts: dict[str, Any]) -> str:
    lines = [f"{index}: {facts['clusters']:,} clusters hold {facts['rows_in_clusters']:,} of {facts['rows']:,} rows"]
    if facts["clusters"]:
        central = [
            {"cluster": each["cluster"], "rows": each["size"]} | {name: _short(value) for name, value in item.items()}
            for each in facts["largest_clusters"]
            for item in each["central"]
        ]
        lines.append("Sizes: " + ", ".join(f"{name} {size:,}" for name, size in facts["sizes"].items()))
        lines += ["", "The most central rows of the largest clusters:", table(central, "  ")]
    return "\n".join(lines)


def _short(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    line = " ".join(value.split())
    return line if len(line) <= _SHOWN_CHARACTERS else line[: _SHOWN_CHARACTERS - 1] + "…"


@click.command()
@click.argument("index")
@click.option("-n", type=POSITIVE, required=True, help="The number of rows to draw.")
@options.together(options.seed, options.where, options.item_columns)
@click.option("-o", "--output", required=True, metavar=_OUTPUT["metavar"], help=_OUTPUT["help"])
@options.together(options.overwrite, options.compute, options.reported)
def sample(index: str, output: str, compute: Compute, report: Report, **chosen: Any) -> None:
    """Draw rows evenly from clusters, so that rare kinds survive."""
    from distimvh.jobs.clusters.sample import draw_sample

    with compute.opened(index) as opened:
        n_rows = draw_sample(opened._handle, output=output, **chosen)[1]
    facts = {"index": index, "output": output, "version": opened.version, "rows": n_rows}
    report.finish(facts, f"{output}: {n_rows:,} rows of version {opened.version}")
