"""`clean`: build an index, drop the rows near another set and the duplicates, and write the rest."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import pyarrow as pa
from pyarrow import compute

from distimvh.api import Index
from distimvh.errors import InputError, SourceChangedError
from distimvh.hashers.methods import DEFAULT_METHOD
from distimvh.index.handle import Handle
from distimvh.index.originals.content import read_content
from distimvh.index.rows.conditions import leading_name, read_condition
from distimvh.index.rows.pair_keys import KeyColumns
from distimvh.index.rows.value_paths import ValuePath
from distimvh.index.write.build import build
from distimvh.index.write.given_items import first_vectors, items_in_source
from distimvh.jobs.dropped import drop_rows, dropped_tables
from distimvh.jobs.duplicates.ranked import Preference
from distimvh.jobs.duplicates.rule import item_columns
from distimvh.jobs.export_vectors import check_apart, vector_parts
from distimvh.jobs.map_reduce import describe_filter, write_parts
from distimvh.jobs.parquet_rows import copied_parts, row_groups
from distimvh.jobs.shuffle import StageFiles
from distimvh.jobs.source_vectors import source_vectors
from distimvh.limits import distance_limit
from distimvh.locations import Location, PathLike, locate
from distimvh.results.folder import PartsFolder
from distimvh.results.writers import write_table_file
from distimvh.runners import Runner, make_runner
from distimvh.runners.deadline import obeys_deadline
from distimvh.sources.base import Options, Source, stamp_of
from distimvh.sources.files import in_encoding, is_path, split_key
from distimvh.sources.folders import is_pattern
from distimvh.sources.matching import matched, number_type_of
from distimvh.sources.memory import DaskFrameSource, FrameSource
from distimvh.sources.tables.own_ids import own_columns
from distimvh.sources.vectors import as_array, as_vectors
from distimvh.workflows.train import draw_sample, train_for_index

_SUMMARY = "_summary-"  # An empty file, whose name goes on with the `_COUNTS`.
_COUNTS = "rows", "kept", "filter", "against", "duplicate", "parts"


@obeys_deadline
def clean(
    source: Any,
    output: PathLike,
    *,
    max_distance: float,
    metric: str = "l2",
    against: Any = None,
    keep_highest: str | None = None,
    keep_lowest: str | None = None,
    same: str | Sequence[str] | None = None,
    where: Any = None,
    columns: str | Sequence[str] | None = None,
    items: Any = None,
    overwrite: bool = False,
    client: Any = None,
    n_threads: int | None = None,
    deadline: float | None = None,
    encoding: str | None = None,
) -> dict[str, int]:
    """Write the rows of `source` to the folder `output` as Parquet parts, without duplicates and leaked rows.

    First the rows that fail `where` are dropped, then those within `max_distance` of any vector of `against`, and then
    the duplicates among the rest. Beside the folder, `output`.dropped.parquet says why each row went, and for which
    row. `metric` and `items` are as in `Index.build`, and the other options as in `Index.duplicates`. An interrupted
    call resumes.

    Returns the numbers of the source's `rows`, of those `kept`, of those dropped for each reason (`filter`, `against`
    and `duplicate`), and of the `parts`.
    """
    source = in_encoding(source, encoding)
    items = in_encoding(items, encoding)
    against = in_encoding(against, encoding)
    if metric not in ("l2", "cosine"):
        raise InputError(f"duplicates need a distance, so the metric must be l2 or cosine, not {metric!r}")
    max_distance, runner = distance_limit(max_distance, metric), make_runner(client, n_threads, deadline)
    vectors = first_vectors(source, items, None, None)
    held_out = None if against is None else _open_held_out(against, vectors)
    inputs = [locate(each.origin.url) for each in (vectors, held_out) if each is not None and each.origin]
    inputs += [locate(file.origin.url) for file in vectors.files() if file.origin]
    inputs += split_key(items)[:1] if is_path(items) else ()
    check_apart(locate(output), inputs)
    dropped_file = _free_dropped_file(locate(output), inputs, overwrite)

    choice: dict[str, Any] = {"keep_highest": keep_highest, "keep_lowest": keep_lowest, "same": same}
    runs = row_groups(vectors) if items is None else []
    if runs and not _has_partitions(vectors):
        _check_names(vectors, runs[0].schema(), [keep_highest, keep_lowest, same, columns], where)
    record = {"command": "clean", "max_distance": max_distance, "metric": metric, **choice, "columns": columns}
    record = {
        name: [value] if name in ("same", "columns") and isinstance(value, str) else value or None
        for name, value in record.items()
    }
    record |= {"where": describe_filter(where) or None, "items": _items_identity(items)}
    record |= {"source": _identity(vectors, runner), "against": _identity(held_out, runner)}
    folder, version = PartsFolder.claim(output, record, overwrite), vectors.version()

    if (summary := _finished_summary(folder, dropped_file)) is None:
        dropped_file.delete()
        folder.make_work_private()
        needs_columns = any([keep_highest, keep_lowest, same, columns, record["where"]])
        are_copied = runs and not _has_partitions(vectors)  # Straight from the files, without the index.
        items = items_in_source(vectors) if items is None else items
        if items is None and (needs_columns or not are_copied):
            items = own_columns(vectors)
        handle = _build_index(vectors, items, metric, folder.work / "index", runner)
        index = Index(handle)
        shown = _checked_columns(handle, columns, **choice)
        leaked = None
        if held_out is not None and len(held_out):
            join = partial(index.within, held_out, max_distance=max_distance, where=where)
            leaked = _drop(handle, join, "query", folder.work / "against")
        search = partial(index.duplicates, max_distance, where=where, **choice)
        duplicates = _drop(handle, search, "kept_row", folder.work / "duplicates")
        pieces = copied_parts(handle, runs, where) if runs else vector_parts(handle, where)
        write_parts(handle, source_vectors(handle).runner_for(runner), folder, pieces)
        if vectors.version() != version:
            raise SourceChangedError(f"{vectors.name} changed while it was being read; clean again with --overwrite")
        dropped = dropped_tables(handle, shown, where, leaked, duplicates, folder.work / "dropped")
        counts = _write_dropped(dropped, dropped_file)
        summary = {"rows": len(vectors), "kept": len(vectors) - sum(counts.values()), **counts, "parts": len(pieces)}
        (folder.location / (_SUMMARY + "-".join(str(summary[name]) for name in _COUNTS))).write(b"")
    folder.finish()
    return summary


def dropped_file_of(output: PathLike) -> Location:
    """Return the table of dropped rows. It lies beside the folder, since readers would take it for one of the parts."""
    folder = locate(output)
    if not folder.is_local and folder.url.count("/") < 3:
        raise InputError(
            f"{folder} is a whole bucket, so the table of dropped rows has no place beside it; add a folder"
        )
    return folder.parent / f"{folder.name}.dropped.parquet"


def _free_dropped_file(output: Location, inputs: list[Location], overwrite: bool) -> Location:
    """Return the file for the dropped rows. It must be no input, and one that exists must go with the folder."""
    file = dropped_file_of(output)
    check_apart(file, inputs)
    if pattern := next((each for each in inputs if is_pattern(each) and fnmatchcase(file.url, each.url)), None):
        raise InputError(f"the table of dropped rows, {file}, would match {pattern}; choose another folder")
    if file.exists() and not (file.is_file() and (overwrite or output.children())):
        raise file.in_the_way()
    return file


def _open_held_out(against: Any, vectors: Source) -> Source:
    """Open `against` as queries of `vectors` would be opened: with their named dimensions, and their type of number."""
    opened = as_array(against, options=Options(format=number_type_of(vectors)))
    held_out = as_vectors(matched(opened, vectors.dimensions, vectors.dim), allow_empty=True)
    if len(held_out) and held_out.dim != vectors.dim:
        raise InputError(f"{held_out.name} has {held_out.dim} dimensions, but {vectors.name} has {vectors.dim}")
    return held_out


def _build_index(vectors: Source, items: Any, metric: str, root: Location, runner: Runner) -> Handle:
    """Build the default index, or open that of an earlier run. Copies of a row may share its id."""
    root.check_commits()
    defaults: dict[str, Any] = {"n_bits": None, "labels": None, "sample": None, "seed": 0, "params": {}}
    model = train_for_index(draw_sample(vectors, DEFAULT_METHOD, metric=metric, runner=runner, **defaults), root, False)
    return build(vectors, root, model, runner, metric=metric, items=items, may_repeat_ids=True)[0]


def _has_partitions(source: Source) -> bool:
    """Whether some of a source's files lie in subfolders that are named COLUMN=VALUE."""
    root = source.origin.url if source.origin else ""
    paths = (file.origin.url.removeprefix(root) for file in source.files() if file.origin)
    return any("=" in path.rpartition("/")[0] for path in paths)


def _check_names(source: Source, schema: pa.Schema, options: list[Any], where: Any) -> None:
    """Refuse an option that names none of a table's columns, before any work and before an old output is removed."""
    conditions, names = where if isinstance(where, list | tuple) else [where], ["id", *schema.names]
    filtered_on = [read_condition(each, names).column for each in conditions if isinstance(each, str)]
    nested = [name for name in filtered_on if (start := leading_name(name, names)) and start[1]]
    for option in [*options, [name for name in filtered_on if name not in nested]]:
        for name in [option] if isinstance(option, str) else option or []:
            if str(name).casefold() not in map(str.casefold, names):
                raise InputError(f"{source.name} has no column {name!r}; it has {', '.join(schema.names):.200}")
    for name in nested:
        ValuePath.named(schema, name)


def _identity(source: Source | None, runner: Runner) -> Any:
    """Return what tells a source from any other. A data frame's columns have no checksum, so it never resumes."""
    if source is None:
        return None
    if source.origin:
        return [repr(source.origin), source.stamp()]
    return os.urandom(8).hex() if isinstance(source, FrameSource | DaskFrameSource) else read_content(source, runner)


def _items_identity(items: Any) -> Any:
    if not is_path(items):
        return None if items is None else os.urandom(8).hex()
    table, key = split_key(items)
    return [table.url, key, table.encoding, stamp_of({"": table.stat()} if table.is_file() else table.files())]


def _finished_summary(folder: PartsFolder, dropped_file: Location) -> dict[str, int] | None:
    """Return the summary of an earlier run if all its output is there. It is written before the work is removed."""
    if not (name := next((name for name in folder.location.children() if name.startswith(_SUMMARY)), None)):
        return None
    file, summary = folder.location / name, dict(zip(_COUNTS, map(int, name.split("-")[1:]), strict=True))
    if not folder.missing(summary["parts"]) and dropped_file.is_file():
        return summary
    folder.work.delete()
    file.delete()
    return None


def _checked_columns(handle: Handle, columns: Any, keep_highest: Any, keep_lowest: Any, same: Any) -> tuple[str, ...]:
    """Refuse a wrong column before any search, and return the names of the columns to show."""
    Preference.named(handle.snapshot, keep_highest, keep_lowest)
    KeyColumns.named(handle.snapshot, same, "same")
    return item_columns(handle.snapshot, columns)


def _drop(handle: Handle, search: Any, other: str, work: Location) -> StageFiles:
    """Run a search into a folder, unless an earlier run has finished it, and delete the rows that it found."""
    if not (found := PartsFolder(work / "found")).is_finished:
        search(output=f"{found.location.url}/")
    return drop_rows(handle, found, other, work / "by-row")


def _write_dropped(tables: Iterator[pa.Table], file: Location) -> dict[str, int]:
    """Write the table of dropped rows, and return how many have each reason."""
    counts = Counter({"filter": 0, "against": 0, "duplicate": 0})

    def counted(table: pa.Table) -> pa.Table:
        counts.update({each["values"]: each["counts"] for each in compute.value_counts(table["reason"]).to_pylist()})
        return table

    write_table_file(map(counted, tables), file, overwrite=True)
    return dict(counts)
