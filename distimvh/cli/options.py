"""Options that several commands share, each declared once."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from distimvh.cli.display import Report
from distimvh.limits import MAX_NEAREST_BITS, MAX_SHARD_ROWS
from distimvh.progress import phase

if TYPE_CHECKING:
    from distimvh.api import Index
    from distimvh.sources.base import Options, Source
    from distimvh.sources.codes import CodeSource

Command = Callable[..., Any]
POSITIVE = click.IntRange(1)
SHARE = click.FloatRange(0, 1)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Combine several click options into one decorator. Help lists the options in the order given."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _bundled(name: str, kind: Any, *options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Pass several options to a command as one dataclass."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def bundling(**arguments: Any) -> Any:
            bundle = kind(*(arguments.pop(field.name) for field in fields(kind)))
            return command(**arguments, **{name: bundle})

        return together(*options)(bundling)

    return decorate


@dataclass(frozen=True)
class Compute:
    """The options that say where a command's work runs."""

    scheduler: str | None
    workers: int | None
    threads: int | None
    deadline: float

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.scheduler, self.workers, self.threads)) > 1:
            raise click.UsageError("choose one of --scheduler, --workers and --threads")

    @contextmanager
    def arguments(self) -> Iterator[dict[str, Any]]:
        """Yield the library's `client`, `n_threads` and `deadline`, keeping any cluster open meanwhile."""
        from distimvh.locations.retries import retrying_for

        with retrying_for(self.deadline), ExitStack() as stack:
            client = None
            if self.scheduler or self.workers:
                from distimvh.runners.connect import connect, local_cluster

                with phase("connect"):
                    opening = (
                        connect(self.scheduler, min(self.deadline, 30))
                        if self.scheduler
                        else local_cluster(self.workers or 1)
                    )
                    client = stack.enter_context(opening)
            yield {"client": client, "n_threads": self.threads, "deadline": self.deadline}

    @contextmanager
    def opened(self, path: str) -> Iterator["Index"]:
        """Yield the index at `path`, open on the chosen threads or cluster."""
        from distimvh.api import Index

        if self.scheduler or self.workers:
            Index.open(path, deadline=self.deadline)  # A wrong path fails before a cluster starts.
        with self.arguments() as arguments:
            yield Index.open(path, **arguments)


compute = _bundled(
    "compute",
    Compute,
    click.option("--scheduler", metavar="ADDRESS_OR_FILE", help="Run on an existing Dask cluster."),
    click.option("--workers", type=POSITIVE, metavar="N", help="Run on a local Dask cluster of N processes."),
    click.option("--threads", type=POSITIVE, metavar="N", help="Run on N threads.  [default: all allowed cores]"),
    click.option(
        "--deadline",
        type=click.FloatRange(0, min_open=True),
        default=600.0,
        metavar="SECONDS",
        help="Fail when storage is down, or a cluster finishes no task, for this long.  [default: 600]",
    ),
)


def in_encoding(context: click.Context, parameter: click.Parameter, path: str | None) -> Any:
    """Make an option's file be read in the command's --encoding. This is a click callback."""
    if not path or not (name := context.params.get("encoding")):
        return path
    from distimvh.sources import files

    return files.in_encoding(path, name)


encoding = click.option(  # Eager, so that `in_encoding` finds its value.
    "--encoding", is_eager=True, metavar="NAME", help="That of the text files, as cp1252 or utf-16.  [default: utf-8]"
)
items = click.option(
    "--items", metavar="TABLE", callback=in_encoding, help="One row per vector: an id column, other columns, or both."
)
query_items = click.option(
    "--query-items", metavar="TABLE", callback=in_encoding, help="One row per query: an id, other columns, or both."
)


@dataclass(frozen=True)
class Reading:
    """The options that say how a command reads its source files."""

    allow_missing_chunks: bool
    by_column: bool
    header: bool | None
    read_as: str | None
    skip_columns: tuple[str, ...]
    keep_column: tuple[str, ...]
    encoding: str | None

    @property
    def options(self) -> "Options":
        from distimvh.sources.vectors import reading_options

        return reading_options(
            by_column=self.by_column,
            header=self.header,
            allow_missing_chunks=self.allow_missing_chunks,
            format=self.read_as,
            skip_columns=self.skip_columns,
            keep_column=self.keep_column,
            encoding=self.encoding,
        )

    def open(self, path: str) -> "Source":
        from distimvh.sources.vectors import as_array

        return as_array(path, options=self.options)

    def codes(self, path: str, n_bits: int | None) -> "CodeSource":
        from distimvh.sources.codes import as_codes

        return as_codes(path, n_bits, options=self.options)

    def rows_for(self, index: "Index", path: str, *, packed: bool = False) -> "Source":
        """Open `path` as rows for `index`: as codes if `packed` or if the index has no model, and else as vectors."""
        from distimvh.index.originals.reading import codes_for, options_for
        from distimvh.sources.vectors import as_array

        snapshot = index._handle.snapshot
        if packed or not index.model:
            return codes_for(snapshot, path, self.options)
        return as_array(path, options=options_for(snapshot, self.options))


reading = _bundled(
    "reading",
    Reading,
    click.option("--by-column", is_flag=True, help="The files hold one vector per column."),
    click.option("--header/--no-header", default=None, help="Whether a CSV's first row of numbers is a header."),
    click.option("--allow-missing-chunks", is_flag=True, help="Read absent Zarr or HDF5 chunks as the fill value."),
    click.option(
        "--as",
        "read_as",
        metavar="FORMAT",
        help="The format, if the file's name does not give it; a reading of text: glove, bits, decimal, hex; or the "
        "type of numbers in bytes or base64, such as float32.",
    ),
    click.option(
        "--skip-column",
        "skip_columns",
        multiple=True,
        metavar="COLUMN",
        help="Leave this column out of the vectors: a heading, a number from 0 or a pattern. May be repeated.",
    ),
    click.option("--keep-column", multiple=True, metavar="COLUMN", help="Make this ambiguous column a dimension."),
    encoding,
)


def reported(command: Command) -> Command:
    """Add --json, and pass the command a `report`."""

    @click.option("--json", "as_json", is_flag=True, help="Print a machine-readable summary.")
    @wraps(command)
    def reporting(as_json: bool, **arguments: Any) -> Any:
        with Report(as_json).active() as report:
            return command(report=report, **arguments)

    return reporting


def pairs(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """Parse a repeatable NAME=VALUE option into a dict. This is a click callback."""
    found: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not name or not equals or name in found:
            raise click.BadParameter(f"{text!r}: write {parameter.metavar}, and each name once")
        found[name] = value
    return found


def setting(text: str) -> Any:
    """Parse an option's value as a number, a truth value, JSON, a comma-separated list, or else plain text."""
    try:
        return json.loads({"true": "true", "false": "false", "none": "null"}.get(text.lower(), text))
    except ValueError:
        return [setting(part) for part in text.split(",")] if "," in text else text


def values(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[Any]:
    """Parse an option that repeats, or takes a comma-separated list, into one list. This is a click callback."""
    return [setting(part.strip()) for text in texts for part in text.split(",")]


def settings_of(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    return {name: setting(text) for name, text in pairs(context, parameter, texts).items()}


overwrite = click.option("--overwrite", is_flag=True, help="Replace a different output that exists.")
seed = click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Seeds every random choice.")
labels = click.option("--labels", metavar="FILE", callback=in_encoding, help="The labels of each row.")
settings = click.option(
    "--set", "params", multiple=True, metavar="KEY=VALUE", callback=settings_of, help="A setting of the method."
)
views = click.option(
    "--view", "views", multiple=True, metavar="NAME=SOURCE", callback=pairs, help="One of several views."
)
metric = click.option(
    "--metric",
    type=click.Choice(["l2", "cosine", "ip"]),
    default="l2",
    show_default=True,
    help="The distance between vectors.",
)
shard_rows = click.option(
    "--shard-rows", type=click.IntRange(1, MAX_SHARD_ROWS), metavar="N", help="Rows per shard and task."
)
packed = click.option("--packed", is_flag=True, help="The rows are codes made elsewhere, not vectors.")
where = click.option(
    "--where",
    multiple=True,
    metavar="COL=VALUE",
    help="Take only rows that pass; also != < <= > >=, 'COL in A,B', 'LIST has A' and COL.FIELD=VALUE.",
)


def _split_names(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [name for names in given for name in names.split(",")]


_NAMES: dict[str, Any] = {"multiple": True, "metavar": "NAME[,NAME]", "callback": _split_names}
item_columns = click.option("--column", "--columns", "columns", help="Item columns to return.", **_NAMES)
query_columns = click.option("--query-columns", help="Columns of the query items to put beside the hits.", **_NAMES)


def _none_if_empty(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...] | None:
    return given or None


_COLUMNS: dict[str, Any] = {"multiple": True, "metavar": "COLUMN", "callback": _none_if_empty}
pair_conditions = together(
    click.option("--same", help="Take only rows that equal the query in this column.", **_COLUMNS),
    click.option("--different", help="Take only rows that differ from the query in this column.", **_COLUMNS),
)
query_view = click.option("--view", metavar="NAME", help="The view of the queries.  [default: the index's own]")
rerank = together(
    click.option(
        "--rerank",
        type=POSITIVE,
        metavar="N",
        help="Order the top N by true distance or, across views, by real values.",
    ),
    click.option(
        "--probes", type=POSITIVE, metavar="N", help="Inverted lists to probe (nprobe), or cells of imh-cells."
    ),
    click.option(
        "--recall",
        type=click.FloatRange(0, 1, min_open=True),
        metavar="SHARE",
        help="For nearest, the share of true neighbours to find.  [default: 0.95]",
    ),
)


@dataclass(frozen=True)
class TrainingOptions:
    """The options that say how a command trains a model."""

    bits: int | None
    sample: int | None
    labels: str | None
    seed: int
    params: dict[str, Any]

    def arguments(self, method: str | None) -> dict[str, Any]:
        """Return these options as keyword arguments of the library's `train`."""
        if method and self.params:
            from distimvh.hashers.methods import make_hasher

            make_hasher(method, **self.params)  # Refuses a --set that would pass for another argument.
        return {"n_bits": self.bits, "sample": self.sample, "labels": self.labels, "seed": self.seed} | self.params


training = _bundled(
    "training",
    TrainingOptions,
    click.option(
        "--bits",
        type=click.IntRange(1, MAX_NEAREST_BITS),
        help="The code length.  [default: 64; nearest and imh-cells by dimension]",
    ),
    click.option("--sample", type=click.IntRange(2), metavar="N", help="Rows to train on.  [default: by method]"),
    labels,
    seed,
    settings,
)


def source_or_views(source: str | None, views: dict[str, str], reading: Reading) -> Any:
    if bool(source) == bool(views):
        raise click.UsageError("give one SOURCE, or two or more --view NAME=SOURCE")
    return reading.open(source) if source else {name: reading.open(path) for name, path in views.items()}
