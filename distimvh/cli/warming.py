"""The command that compiles ahead of use."""

from dataclasses import asdict

import click

from distimvh.cli import options
from distimvh.cli.display import Report


@click.command()
@options.reported
def warm(report: Report) -> None:
    """Compile every kernel now, so that no later command has to."""
    from distimvh.index.kinds.warm import warm

    result = warm()
    summary = f"{result.folder}: holds all {result.kernels} kernels; compiled {result.compiled} now"
    report.finish(asdict(result), summary)
