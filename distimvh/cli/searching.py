"""The commands that read an index."""

import sys

import click

from distimvh.cli import options
from distimvh.cli.display import Report
from distimvh.cli.options import POSITIVE, Compute, Reading


@click.command()
@click.argument("index")
@click.argument("queries")
@click.option("-k", type=POSITIVE, default=10, show_default=True, help="Hits per query.")
@options.together(options.query_view, options.rerank)
@click.option("-o", "--output", metavar="FILE", help="Write here, in the format that the extension names.")
@click.option("--format", "kind", type=click.Choice(["csv", "jsonl"]), help="For standard output.  [default: csv]")
@options.together(options.overwrite, options.reading, options.compute, options.reported)
def search(
    index: str,
    queries: str,
    k: int,
    view: str | None,
    rerank: int | None,
    output: str | None,
    kind: str | None,
    overwrite: bool,
    reading: Reading,
    compute: Compute,
    report: Report,
) -> None:
    """Find the nearest rows of each query. Queries and ranks count from 0."""
    if report.as_json and not output:
        raise click.UsageError("--json takes standard output, so the hits need -o FILE")
    if kind and output and not output.lower().endswith(f".{kind}"):
        raise click.UsageError(f"-o picks the format by extension, and {output} does not end in .{kind}")
    from distimvh.index.handle import Handle
    from distimvh.index.search import search
    from distimvh.locations import locate
    from distimvh.results.writers import WRITERS, write_results
    from distimvh.sources.vectors import as_queries

    source = as_queries(reading.open(queries))
    with compute.runner() as runner:
        handle = Handle.open(index, runner)
        batches = search(handle, source, k, view, rerank)
        if not output:
            stdout = sys.stdout.buffer
            WRITERS[kind or "csv"](batches, stdout)
            stdout.flush()
            return
        write_results(batches, locate(output), overwrite)
    summary = {"output": output, "version": handle.manifest.version, "queries": len(source)}
    report.finish(summary, f"{output}: the hits of {len(source):,} queries")
