"""The commands that use an index's own rows as the queries."""

from typing import Any

import click

from distimvh.cli import options
from distimvh.cli.display import Report, table
from distimvh.cli.options import POSITIVE, SHARE, Compute

_BAR = 40
_CELL = 100
_SAMPLING = ("where", "since", "same", "columns", "plots")


def _names(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",")]


best_copy = options.together(
    click.option("--keep-highest", metavar="COLUMN", help="Keep the copy with the highest value, not the earliest."),
    click.option("--keep-lowest", metavar="COLUMN", help="Keep the copy with the lowest value."),
    click.option("--same", multiple=True, metavar="COLUMN", help="Duplicates must be equal in this column."),
    click.option(
        "--columns", multiple=True, metavar="NAME[,NAME]", callback=_names, help="Columns to show for both rows."
    ),
)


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
@click.option("--max-distance", type=float, metavar="D", help="Rows this near are duplicates.")
@click.option("--radius", type=click.IntRange(0), metavar="BITS", help="For codes in one Hamming space.")
@options.together(options.where, best_copy)
@click.option("--since", type=POSITIVE, metavar="VERSION", help="Check only the rows added later; all others are kept.")
@click.option("--delete", is_flag=True, help="Delete the duplicates, in one commit.")
@click.option("--max-drop", type=SHARE, default=0.5, show_default=True, help="The share of rows that may be deleted.")
@click.option("-o", "--output", metavar="FILE|FOLDER/", help="A .parquet, .csv or .jsonl file, or a folder of parts.")
@click.option("--plots", metavar="FOLDER", help="Draw the histogram of distances in this folder.")
@options.together(options.overwrite, options.compute, options.reported)
def duplicates(index: str, compute: Compute, report: Report, **chosen: Any) -> None:
    """Find the rows that lie near a kept row. Without a threshold, show how to choose one."""
    from distimvh.workflows.duplicates import report_duplicates, report_nearness

    if chosen["max_distance"] is None and chosen["radius"] is None:
        if chosen["delete"] or chosen["output"]:
            raise click.UsageError("--delete and --output need --max-distance or --radius; run without them to choose")
        with compute.opened(index) as opened:
            facts = report_nearness(opened._handle, **{name: chosen[name] for name in _SAMPLING})
        return report.finish({"index": index} | facts, _advice(index, facts))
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
    return "\n".join(lines + _histogram(facts["histogram"]))


def _advice(index: str, facts: dict[str, Any]) -> str:
    lines = [f"{index}: {facts['rows']:,} rows", *_histogram(facts["histogram"])]
    if facts["pairs"]:
        lines += ["", "Some rows, each above its nearest:"]
    for pair in facts["pairs"]:
        for label, row in ((f"{pair['distance']:.3g}", pair["row"]), ("", pair["nearest"])):
            cells = (" ".join(str(value).split())[:_CELL] for value in row.values() if value is not None)
            lines.append(f"  {label:<9} {'  '.join(cells)}")
    return "\n".join([*lines, "", f"Find the last pair that are duplicates, and give {facts['option']} its distance."])


def _histogram(bins: list[dict[str, float]]) -> list[str]:
    if bins:
        most = max(each["share"] for each in bins)
        rows = [
            {
                "up_to": f"{each['up_to']:g}",
                "share": f"{each['share']:.1%}",
                "": "#" * round(_BAR * each["share"] / most),
            }
            for each in bins
        ]
        return ["", "A sample's distances to the nearest row, as the index gives them:", table(rows, "  ")]
    return []
