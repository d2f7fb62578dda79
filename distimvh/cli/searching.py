"""The commands that read an index."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from distimvh.cli import options
from distimvh.cli.display import Report
from distimvh.cli.options import POSITIVE, Compute, Reading
from distimvh.errors import InputError
from distimvh.limits import MAX_MATCHES

if TYPE_CHECKING:
    from distimvh.api import Index

_STANDARD_INPUT = "-"


@click.command()
@click.argument("index")
@click.argument("queries", required=False)
@click.option("-k", type=POSITIVE, help="Hits per query; with --max-distance, the most.  [default: 10]")
@click.option("--radius", type=click.IntRange(0), help="Find every row within this Hamming distance instead.")
@click.option("--max-distance", type=float, metavar="D", help="Find every row within this distance instead.")
@click.option("--max-matches", type=POSITIVE, default=MAX_MATCHES, help="The most matches per batch of queries.")
@click.option("--like", multiple=True, metavar="ID", help="Query with a stored item, and leave it out of its results.")
@click.option("--like-row", multiple=True, type=click.IntRange(0), metavar="ROW", help="As --like, but by row number.")
@options.together(options.packed, options.query_view, options.rerank)
@click.option("--per", metavar="COLUMN", help="One row per value of this column; -k and --rerank then count values.")
@options.together(options.where, options.pair_conditions)
@options.query_items
@click.option("--positive", metavar="COLUMN", help="Find hard negatives, beyond the ids in this column of the queries.")
@click.option("--margin", type=float, metavar="D", help="How far beyond the farthest positive.  [default: 0]")
@options.together(options.query_columns, options.item_columns)
@click.option(
    "-o",
    "--output",
    metavar="FILE|FOLDER/",
    help="A .csv, .jsonl, .parquet, .npz or .ivecs file, or a folder of parts.",
)
@click.option("--format", "kind", type=click.Choice(["csv", "jsonl"]), help="For standard output.  [default: csv]")
@options.together(options.overwrite, options.reading, options.compute, options.reported)
def search(
    index: str,
    output: str | None,
    kind: str | None,
    overwrite: bool,
    reading: Reading,
    compute: Compute,
    report: Report,
    **chosen: Any,
) -> None:
    """Find the nearest rows of each query. Queries and ranks count from 0.

    With - for QUERIES, answer each line of standard input as it arrives.
    """
    queries, like, like_row, packed = map(chosen.pop, ("queries", "like", "like_row", "packed"))
    nearest = _given(chosen, "k", "rerank", "probes", "recall", "per", "positive", "margin")
    within, max_matches = _given(chosen, "radius", "max_distance"), chosen.pop("max_matches")
    of_join = {name: nearest.pop(name, None) for name in ("k", "recall")} if "max_distance" in within else {}
    if bool(queries) + bool(like) + bool(like_row) != 1:
        raise click.UsageError("give one of QUERIES, --like and --like-row")
    if len(within) > 1 or (within and nearest):
        raise click.UsageError(
            "--radius goes with none of -k, --rerank, --probes, --recall, --per and --positive, and --max-distance "
            "only with -k and --recall; give only one of --radius and --max-distance"
        )
    if queries == _STANDARD_INPUT and (output or report.as_json):
        raise click.UsageError("- is answered on standard output, so it goes with neither -o nor --json")
    if queries == _STANDARD_INPUT and (chosen["query_columns"] or "positive" in nearest):
        raise click.UsageError("- takes only the ids of --query-items; leave out --query-columns and --positive")
    if queries == _STANDARD_INPUT and (chosen["same"] or chosen["different"]):
        raise click.UsageError("- takes only the ids of --query-items, so it goes with neither --same nor --different")
    if report.as_json and not output:
        raise click.UsageError("--json takes standard output, so the hits need -o FILE")
    if kind and output and not output.lower().endswith(f".{kind}"):
        raise click.UsageError(f"-o picks the format by extension, and {output} does not end in .{kind}")
    from distimvh.results.writers import print_results

    chosen |= (within | of_join | {"max_matches": max_matches}) if within else nearest
    with compute.opened(index) as opened:
        if queries and not packed and not opened.model:
            raise InputError(f"{index} holds codes made elsewhere and has no model; give it codes, with --packed")
        if queries == _STANDARD_INPUT:
            return _serve(opened, chosen, reading, packed=packed, within=bool(within), kind=kind)
        if not queries:
            chosen |= {"ids": list(like) or None, "rows": like_row or None}
        elif packed:
            chosen["codes"] = reading.rows_for(opened, queries, packed=True)
        else:
            chosen["queries"] = reading.rows_for(opened, queries)
        if not output:
            return print_results(
                opened.iter_within(**chosen) if within else opened.iter_search(**chosen), kind or "csv"
            )
        (opened.within if within else opened.search)(**chosen, output=output, overwrite=overwrite)
        n_queries = opened._outcome.rows
    summary = {"output": output, "version": opened.version, "queries": n_queries}
    report.finish(summary, f"{output}: the hits of {n_queries:,} queries")


def _serve(
    index: "Index", chosen: dict[str, Any], reading: Reading, *, packed: bool, within: bool, kind: str | None
) -> None:
    from distimvh.results.replies import CsvReplies, JsonReplies
    from distimvh.workflows.serve import Lines, serve

    size = index.n_bits if packed else index._handle.kind.encoder(chosen["view"]).dim
    lines = Lines(size, packed, reading.options, chosen.pop("query_items"))
    replies = JsonReplies(sys.stdout.buffer) if kind == "jsonl" else CsvReplies(sys.stdout.buffer)
    serve(sys.stdin.buffer, lines, partial(index.iter_within if within else index.iter_search, **chosen), replies)


def _given(chosen: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove the options `names` from `chosen`, and return the values that the user gave."""
    return {name: value for name in names if (value := chosen.pop(name)) is not None}


@click.command()
@click.argument("index")
@click.argument("output")
@click.option("--vectors", is_flag=True, help="Write the items and the source's vectors, as Parquet parts in a folder.")
@options.together(options.where, options.overwrite, options.compute, options.reported)
def export(index: str, output: str, compute: Compute, report: Report, **chosen: Any) -> None:
    """Write out the codes or the vectors.

    Codes and ids go to a .npy or .parquet file, and vectors and items to a folder.
    """
    from distimvh.index.rows.eligible import count_eligible, filtered

    with compute.opened(index) as opened:
        files, handle = opened.export(output, **chosen), opened._handle
        n_rows = count_eligible(filtered(handle.snapshot, handle.parts, chosen["where"]), handle.runner)
    written = output if chosen["vectors"] else ", ".join(files)
    report.finish({"files": files, "rows": n_rows}, f"{written}: {n_rows:,} rows")
