"""The commands that use an index's own rows as the queries."""

from typing import Any

import click

from distimvh.cli import options
from distimvh.cli.display import Report, table
from distimvh.cli.options import POSITIVE, SHARE, Compute

_BAR = 40


@click.command()
@click.argument("index")
@click.option("-k", type=POSITIVE, default=15, show_default=True, help="Neighbours per row.")
@options.together(options.rerank, options.where, options.pair_conditions, options.item_columns)
@click.option("-o", "--output", required=True, metavar="FILE|FOLDER/", help="As in search.")
@options.together(options.overwrite, options.compute, options.reported)
def graph(index: str, output: str, compute: Compute, report: Report, **chosen: Any) -> None:
    """Find every live row's nearest other rows."""
    with compute.opened(index) as opened:
        opened.graph(output=output, **chosen)
    report.finish({"output": output, "version": opened.version}, f"{output}: the graph of version {opened.version}")


@click.command()
@click.argument("index")
@click.option("--max-distance", type=float, metavar="D", help="In the index's metric, for nearest.")
@click.option("--radius", type=click.IntRange(0), metavar="BITS", help="For codes in one Hamming space.")
@options.where
@click.option("--since", type=POSITIVE, metavar="VERSION", help="Check only the rows added later; all others are kept.")
@click.option("--delete", is_flag=True, help="Delete the duplicates, in one commit.")
@click.option("--max-drop", type=SHARE, default=0.5, show_default=True, help="The share of rows that may be deleted.")
@click.option("-o", "--output", metavar="FILE|FOLDER/", help="A .parquet, .csv or .jsonl file, or a folder of parts.")
@click.option("--plots", metavar="FOLDER", help="Draw the histogram of distances in this folder.")
@options.together(options.overwrite, options.compute, options.reported)
def duplicates(index: str, compute: Compute, report: Report, **chosen: Any) -> None:
    """Find the rows that lie near a kept, earlier row."""
    from distimvh.workflows.duplicates import report_duplicates

    with compute.opened(index) as opened:
        facts = report_duplicates(opened._handle, **chosen)
    report.finish({"index": index, "output": chosen["output"]} | facts, _summary(index, facts))


def _summary(index: str, facts: dict[str, Any]) -> str:
    lines = [f"{index}: {facts['dropped']:,} of {facts['rows']:,} rows ({facts['share_dropped']:.2%}) are duplicates"]
    if facts["distances_are_estimates"]:
        lines.append("The distances are estimates, since the source is not at hand.")
    if facts["deleted"]:
        lines.append(f"Deleted {facts['deleted']:,} rows in version {facts['version']}.")
    if facts["largest_groups"]:
        lines += ["", "The largest groups:", table(facts["largest_groups"], "  ")]
    if bins := facts["histogram"]:
        most = max(each["share"] for each in bins)
        rows = [
            {
                "up_to": f"{each['up_to']:g}",
                "share": f"{each['share']:.1%}",
                "": "#" * round(_BAR * each["share"] / most),
            }
            for each in bins
        ]
        lines += ["", "A sample's distances to the nearest row, as the index gives them:", table(rows, "  ")]
    return "\n".join(lines)
