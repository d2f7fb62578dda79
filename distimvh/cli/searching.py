"""The commands that read an index."""

from typing import Any

import click

from distimvh.cli import options
from distimvh.cli.display import Report
from distimvh.cli.options import POSITIVE, Compute, Reading
from distimvh.errors import InputError
from distimvh.limits import MAX_MATCHES


@click.command()
@click.argument("index")
@click.argument("queries", required=False)
@click.option("-k", type=POSITIVE, help="Hits per query.  [default: 10]")
@click.option("--radius", type=click.IntRange(0), help="Find every row within this Hamming distance instead.")
@click.option("--max-matches", type=POSITIVE, default=MAX_MATCHES, help="The limit for --radius, per 8,192 queries.")
@click.option("--like", multiple=True, metavar="ID", help="Query with a stored item, and leave it out of its results.")
@click.option("--like-row", multiple=True, type=click.IntRange(0), metavar="ROW", help="The same, by row number.")
@options.together(options.packed, options.query_view, options.rerank)
@click.option("--per", metavar="COLUMN", help="One row per value of this column; -k and --rerank then count values.")
@click.option(
    "--where", multiple=True, metavar="COL=VALUE", help="Rank only rows that pass; also != < <= > >= and 'COL in A,B'."
)
@click.option("--column", "--columns", "columns", multiple=True, metavar="NAME[,NAME]", help="Item columns to return.")
@click.option("-o", "--output", metavar="FILE", help="Write a .csv, .jsonl, .parquet, .npz or .ivecs file.")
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
    """Find the nearest rows of each query. Queries and ranks count from 0."""
    queries, like, like_row, packed = map(chosen.pop, ("queries", "like", "like_row", "packed"))
    k, rerank, probes, radius, max_matches = map(chosen.pop, ("k", "rerank", "probes", "radius", "max_matches"))
    per = chosen.pop("per")
    if bool(queries) + bool(like) + bool(like_row) != 1:
        raise click.UsageError("give one of QUERIES, --like and --like-row")
    if radius is not None and (k or rerank or probes or per is not None):
        raise click.UsageError("--radius goes with none of -k, --rerank, --probes and --per")
    if report.as_json and not output:
        raise click.UsageError("--json takes standard output, so the hits need -o FILE")
    if kind and output and not output.lower().endswith(f".{kind}"):
        raise click.UsageError(f"-o picks the format by extension, and {output} does not end in .{kind}")
    from distimvh.results.writers import print_results, write_results

    chosen["columns"] = [name for names in chosen["columns"] for name in names.split(",")]
    with compute.opened(index) as opened:
        if not queries:
            chosen |= {"ids": list(like) or None, "rows": like_row or None}
        elif packed:
            chosen["codes"] = reading.codes(queries, opened.n_bits)
        elif opened.model:
            chosen["queries"] = reading.open(queries)
        else:
            raise InputError(f"{index} holds codes made elsewhere and has no model; give it codes, with --packed")
        results: Any
        if radius is None:
            results = opened.iter_search(k=k or 10, rerank=rerank, probes=probes, per=per, **chosen)
        else:
            results = opened.iter_within(radius=radius, max_matches=max_matches, **chosen)
        if not output:
            return print_results(results, kind or "csv")
        n_queries = write_results(results, output, overwrite)
    summary = {"output": output, "version": opened.version, "queries": n_queries}
    report.finish(summary, f"{output}: the hits of {n_queries:,} queries")


@click.command()
@click.argument("index")
@click.argument("output")
@options.together(options.overwrite, options.reported)
def export(index: str, output: str, overwrite: bool, report: Report) -> None:
    """Write the codes and ids to a .npy or .parquet file."""
    from distimvh.api import Index

    opened = Index.open(index)
    files = opened.export(output, overwrite=overwrite)
    report.finish({"files": files, "rows": len(opened)}, f"{', '.join(files)}: {len(opened):,} rows")
