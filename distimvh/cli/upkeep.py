"""The commands that keep an index in order."""

from dataclasses import asdict

import click

from distimvh.cli import options
from distimvh.cli.display import Report
from distimvh.cli.indexing import finish
from distimvh.cli.options import SHARE, Compute, Reading


@click.command()
@click.argument("index")
@click.option(
    "--min-deleted", type=SHARE, default=0.0, metavar="SHARE", help="Keep shards with less than this share deleted."
)
@options.together(options.shard_rows, options.compute, options.reported)
def compact(index: str, shard_rows: int | None, min_deleted: float, compute: Compute, report: Report) -> None:
    """Drop deleted rows and merge small shards."""
    with compute.opened(index) as opened:
        opened.compact(shard_rows=shard_rows, min_deleted=min_deleted)
    finish(report, index, opened, "wrote {shards_done} shards without {rows:,} deleted rows", "already compact")


@click.command()
@click.argument("index")
@click.argument("version", type=int)
@options.together(options.compute, options.reported)
def restore(index: str, version: int, compute: Compute, report: Report) -> None:
    """Undo every change after a version.

    `info` lists the versions. The restore is a new version, so it can be undone too.
    """
    with compute.opened(index) as opened:
        opened.restore(version)
    finish(report, index, opened, f"restored version {version}", f"already as at version {version}")


@click.command()
@click.argument("index")
@click.option(
    "--older-than", default="7d", show_default=True, metavar="AGE", help="Keep what readers and jobs this old may need."
)
@options.together(options.compute, options.reported)
def vacuum(index: str, older_than: str, compute: Compute, report: Report) -> None:
    """Free the files of old versions and abandoned jobs."""
    with compute.opened(index) as opened:
        freed = opened.vacuum(older_than)
    report.finish({"index": index, "version": opened.version, "bytes_freed": freed}, f"{index}: freed {freed:,} bytes")


@click.command()
@click.argument("index")
@click.argument("sources", nargs=-1, required=True)
@options.together(options.reading, options.compute, options.reported)
def relink(index: str, sources: tuple[str, ...], reading: Reading, compute: Compute, report: Report) -> None:
    """Record where source files have moved to."""
    with compute.opened(index) as opened:
        opened.relink(*(reading.rows_for(opened, source) for source in sources))
    finish(report, index, opened, "linked {rows:,} rows", "already linked")


@click.command()
@click.argument("index")
@click.option("--repair", is_flag=True, help="Encode damaged shards again from their sources.")
@options.together(options.compute, options.reported)
def verify(index: str, repair: bool, compute: Compute, report: Report) -> None:
    """Check every file of an index, and name any that is damaged."""
    with compute.opened(index) as opened:
        result = opened.verify(repair=repair)
    version = opened.version
    report.finish(
        {"index": index, "version": version} | asdict(result),
        f"{index}: version {version} is whole ({result.files:,} files)"
        + "".join(f"\nrepaired {file}" for file in result.repaired),
    )
