"""Folders that Delta Lake, Iceberg and the like manage.

Their logs say which files and rows are current. Read as plain parts, deleted rows come back and rewritten ones
appear twice.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from distimvh.errors import InputError, StorageError, TransientStorageError
from distimvh.locations import Location

_DATA_SUFFIXES = (".parquet", ".pq", ".orc", ".avro", ".lance")


class _Format(NamedTuple):
    name: str
    export: str
    log: str = ""  # A folder in the table's root.
    log_entry: str = ""  # A pattern for a name in it, where the folder's own name proves nothing.
    data_path: str = ""  # A pattern for a data file's path, where the log is kept in a database.


def _with_spark(name: str) -> str:
    return f'spark.read.format("{name}").load(TABLE).write.parquet(OUT)'


_FORMATS = (
    _Format(
        "a Delta Lake table",
        "pyarrow.parquet.write_table(deltalake.DeltaTable(TABLE).to_pyarrow_table(), OUT)",
        log="_delta_log",
    ),
    _Format(
        "an Apache Iceberg table",
        "pyarrow.parquet.write_table(catalog.load_table(NAME).scan().to_arrow(), OUT) in PyIceberg",
        log="metadata",
        log_entry=r"v?\d.*\.metadata\.json(\.gz)?|version-hint\.text",
    ),
    _Format("an Apache Hudi table", _with_spark("hudi"), log=".hoodie"),
    _Format("an Apache Paimon table", _with_spark("paimon"), log="snapshot", log_entry=r"snapshot-\d+"),
    _Format(
        "a Lance table",
        "pyarrow.parquet.write_table(lance.dataset(TABLE).to_table(), OUT)",
        log="_versions",
        log_entry=r"\d+\.manifest",
    ),
    _Format("a Spark streaming table", _with_spark("parquet"), log="_spark_metadata"),
    _Format("a DuckLake table", "COPY NAME TO 'OUT.parquet' in DuckDB", data_path=r"/ducklake-[0-9a-f-]{36}[^/]*$"),
    _Format(
        "a transactional Hive table",
        "INSERT OVERWRITE DIRECTORY 'OUT' STORED AS PARQUET SELECT * FROM NAME",
        data_path=r"/(delete_)?delta_\d{7}_\d{7}[^/]*/[^/]+$",
    ),
)


def _folders_above(location: Location) -> Iterator[Location]:
    """Upwards, as far as the bucket or the root of the disk."""
    while "/" in location.url.split("://")[-1].rstrip("/"):
        location = location.parent
        yield location


def _format_rooted_at(folder: Location, may_list: bool) -> _Format | None:
    logged = [kind for kind in _FORMATS if kind.log]
    names = folder.children() if may_list else [kind.log for kind in logged if (folder / kind.log).children()]
    for kind in logged:
        if kind.log in names and (not kind.log_entry or _holds(folder / kind.log, kind.log_entry)):
            return kind
    return None


def _holds(folder: Location, pattern: str) -> bool:
    return any(re.fullmatch(pattern, name) for name in folder.children())


def _refusal(location: Location, kind: _Format, where: Location) -> InputError:
    return InputError(
        f"{location}: holds files of {kind.name} ({where}), and only its log says which of their rows are current; "
        f"export it to plain Parquet in another folder, as with {kind.export}"
    )


def refuse_table_formats(location: Location, parts: list[Location]) -> None:
    """Refuse a folder or a glob whose parts belong to a managed table. One file, named itself, is just a file."""
    data_files = [part for part in parts if part.suffix in _DATA_SUFFIXES and part != location]
    for kind in _FORMATS:
        if kind.data_path and (file := next((f for f in data_files if re.search(kind.data_path, f.url)), None)):
            raise _refusal(location, kind, file.parent)
    above = set(_folders_above(location))
    for folder in dict.fromkeys(folder for file in data_files for folder in _folders_above(file)):
        try:
            # A prefix above the source may hold millions of objects, so it is asked for each log by name.
            found = _format_rooted_at(folder, may_list=folder.is_local or folder not in above)
        except TransientStorageError:
            raise
        except StorageError:
            continue  # A user need not be allowed to see what surrounds their data.
        if found:
            raise _refusal(location, found, folder)
