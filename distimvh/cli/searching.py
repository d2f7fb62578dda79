"""The commands that read an index."""

import sys
from typing import Any

import click

from distimvh.cli import options
from distimvh.cli.display import Report
from distimvh.cli.options import POSITIVE, Compute, Reading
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
@click.option("--where", multiple=True, metavar="COL=VALUE", help="Rank only rows that pass; also != < <= > >=.")
@click.option("--column", "--columns", "columns", multiple=True, metavar="NAME[,NAME]", help="Item columns to return.")
@click.option("-o", "--output", metavar="FILE", help="Write a .csv, .jsonl, .parquet, .npz or .ivecs file.")
@click.option("--format", "kind", type=click.Choice(["csv", "jsonl"]), help="For standard output.  [default: csv]")
@options.together(options.overwrite, options.reading, options.compute, options.reported)
def search(
    index: str,
    queries: str | None,
    k: int | None,
    radius: int | None,
    max_matches: int,
    like: tuple[str, ...],
    like_row: tuple[int, ...],
    packed: bool,
    view: str | None,
    rerank: int | None,
    probes: int | None,
    where: tuple[str, ...],
    columns: tuple[str, ...],
    output: str | None,
    kind: str | None,
    overwrite: bool,
    reading: Reading,
    compute: Compute,
    report: Report,
) -> None:
    """Find the nearest rows of each query. Queries and ranks count from 0."""
    if bool(queries) + bool(like) + bool(like_row) != 1:
        raise click.UsageError("give one of QUERIES, --like and --like-row")
    if radius is not None and (k or rerank or probes):
        raise click.UsageError("--radius goes with none of -k, --rerank and --probes")
    if report.as_json and not output:
        raise click.UsageError("--json takes standard output, so the hits need -o FILE")
    if kind and output and not output.lower().endswith(f".{kind}"):
        raise click.UsageError(f"-o picks the format by extension, and {output} does not end in .{kind}")
    from distimvh.index.queries import stored_rows
    from distimvh.index.search import Request, search
    from distimvh.index.within import within
    from distimvh.locations import locate
    from distimvh.results.writers import WRITERS, write_results
    from distimvh.sources.vectors import as_queries

    with compute.opened(index) as handle:
        asked: Any
        if not queries:
            asked = stored_rows(handle.snapshot, list(like) or None, like_row or None)
        else:
            asked = (
                reading.codes(queries, handle.manifest.settings.n_bits) if packed else as_queries(reading.open(queries))
            )
        request = Request(asked, view, where, [name for names in columns for name in names.split(",")])
        batches = (
            search(handle, request, k or 10, rerank, probes)
            if radius is None
            else within(handle, request, radius, max_matches)
        )
        if not output:
            WRITERS[kind or "csv"](batches, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            return
        write_results(batches, locate(output), overwrite)
    summary = {"output": output, "version": handle.manifest.version, "queries": len(asked)}
    report.finish(summary, f"{output}: the hits of {len(asked):,} queries")


@click.command()
@click.argument("index")
@click.argument("output")
@options.together(options.overwrite, options.reported)
def export(index: str, output: str, overwrite: bool, report: Report) -> None:
    """Write the codes and ids to a .npy or .parquet file."""
    from distimvh.index.export import export
    from distimvh.index.handle import Handle
    from distimvh.locations import locate
    from distimvh.runners import ThreadRunner

    handle = Handle.open(index, ThreadRunner())
    files = [str(file) for file in export(handle.snapshot, locate(output), overwrite)]
    report.finish(
        {"files": files, "rows": handle.manifest.n_rows}, f"{', '.join(files)}: {handle.manifest.n_rows:,} rows"
    )
