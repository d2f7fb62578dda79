"""The command that cleans a corpus."""

from typing import Any

import click

from distimvh.cli import options
from distimvh.cli.corpus import best_copy
from distimvh.cli.display import Report
from distimvh.cli.options import Compute, Reading

_REASONS = {"filter": "fail --where", "against": "lie near --against", "duplicate": "are duplicates"}


@click.command()
@click.argument("source")
@click.argument("output", metavar="FOLDER/")
@click.option("--max-distance", type=float, required=True, metavar="D", help="Rows this near are duplicates.")
@options.metric
@click.option(
    "--against",
    metavar="SOURCE",
    callback=options.in_encoding,
    help="Also drop the rows that lie that near any of these vectors.",
)
@options.together(best_copy, options.where)
@options.items
@options.together(options.overwrite, options.reading, options.compute, options.reported)
def clean(source: str, output: str, reading: Reading, compute: Compute, report: Report, **chosen: Any) -> None:
    """Copy SOURCE without duplicates or leaked rows.

    FOLDER/ gets Parquet parts, and FOLDER.dropped.parquet lists the dropped rows. Run it again to resume.
    """
    from distimvh import cleaning
    from distimvh.index.write.given_items import vectors_beside

    rows = vectors_beside(source, chosen["items"], reading.options)
    with compute.arguments() as runner:
        counts = cleaning.clean(rows, output, **chosen, **runner)
    dropped = cleaning.dropped_file_of(output).name
    lines = [f"{output}: kept {counts['kept']:,} of {counts['rows']:,} rows; {dropped} lists the others"]
    lines += [f"  {counts[reason]:,} {text}" for reason, text in _REASONS.items() if counts[reason]]
    report.finish({"output": output} | counts, "\n".join(lines))
