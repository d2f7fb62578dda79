"""The commands that keep an index in order without changing its answers."""

from dataclasses import asdict

import click

from distimvh.cli import options
from distimvh.cli.display import Report
from distimvh.cli.indexing import finish
from distimvh.cli.options import Compute, Reading


@click.command()
@click.argument("index")
@options.together(options.shard_rows, options.compute, options.reported)
def compact(index: str, shard_rows: int | None, compute: Compute, report: Report) -> None:
    """Merge small segments and drop deleted rows."""
    from distimvh.index.compact import compact

    with compute.opened(index) as handle:
        outcome = compact(handle, shard_rows)
    finish(
        report,
        handle,
        outcome,
        f"wrote {outcome.shards_done} shards without {outcome.rows:,} deleted rows",
        "already compact",
    )


@click.command()
@click.argument("index")
@click.option(
    "--older-than", default="7d", show_default=True, metavar="AGE", help="Keep what readers and jobs this old may need."
)
@options.together(options.compute, options.reported)
def vacuum(index: str, older_than: str, compute: Compute, report: Report) -> None:
    """Free the files of old versions and abandoned jobs."""
    from distimvh.index.vacuum import vacuum

    with compute.opened(index) as handle:
        freed = vacuum(handle, older_than)
    report.finish(
        {"index": index, "version": handle.manifest.version, "bytes_freed": freed}, f"{index}: freed {freed:,} bytes"
    )


@click.command()
@click.argument("index")
@click.argument("sources", nargs=-1, required=True)
@options.together(options.reading, options.compute, options.reported)
def relink(index: str, sources: tuple[str, ...], reading: Reading, compute: Compute, report: Report) -> None:
    """Record where source files have moved to."""
    from distimvh.index.changes import relink
    from distimvh.index.links import open_like

    with compute.opened(index) as handle:
        outcome = relink(handle, [open_like(handle.manifest.settings, reading.open(path)) for path in sources])
    finish(report, handle, outcome, f"linked {outcome.rows:,} rows", "already linked")


@click.command()
@click.argument("index")
@click.option("--repair", is_flag=True, help="Encode damaged shards again from their sources.")
@options.together(options.compute, options.reported)
def verify(index: str, repair: bool, compute: Compute, report: Report) -> None:
    """Check every file of an index, and name any that is damaged."""
    from distimvh.index.verify import verify

    with compute.opened(index) as handle:
        result = verify(handle, repair)
    version = handle.manifest.version
    report.finish(
        {"index": index, "version": version} | asdict(result),
        f"{index}: version {version} is whole ({result.files:,} files)"
        + "".join(f"\nrepaired {file}" for file in result.repaired),
    )
