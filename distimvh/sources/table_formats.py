"""Folders that Delta Lake, Iceberg and the like manage.

Their logs say which files and rows are current. Read as plain parts, deleted rows come back and rewritten ones
appear twice.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from distimvh.errors import InputError, StorageError, TransientStorageError
from distimvh.locations import Location
from distimvh.sources.fetching import for_each

_DATA_SUFFIXES = (".parquet", ".pq", ".orc", ".avro", ".lance", "")  # Hive and Trino give their files none.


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


def _visible_names(folder: Location) -> list[str]:
    try:
        return folder.children()
    except TransientStorageError:
        raise
    except StorageError:
        return []  # A user need not be allowed to see what surrounds their data.


def _logs_in(folders: list[Location], listed: Mapping[Location, Collection[str]]) -> list[tuple[_Format, Location]]:
    """Each log that these folders may have, with its format.

    A prefix that has not been listed may hold millions of objects, so it is asked for each log by name.
    """
    logs: list[tuple[_Format, Location]] = []
    for folder in folders:
        names = listed.get(folder) or (_visible_names(folder) if folder.is_local else None)
        logs += [(kind, folder / kind.log) for kind in _FORMATS if kind.log and (names is None or kind.log in names)]
    return logs


def _is_log(kind: _Format, log: Location, names: list[str]) -> bool:
    if kind.log_entry:
        return any(re.fullmatch(kind.log_entry, name) for name in names)
    return bool(names) or log.is_local


def _refusal(location: Location, kind: _Format, where: Location) -> InputError:
    return InputError(
        f"{location}: holds files of {kind.name} ({where}), and only its log says which of their rows are current; "
        f"export it to plain Parquet in another folder, as with {kind.export}"
    )


def refuse_table_formats(location: Location, parts: list[Location], listed: Mapping[Location, Collection[str]]) -> None:
    """Refuse a folder or a glob whose parts belong to a managed table. One file, named itself, is just a file.

    `listed` has the names in the folders that were listed to find the parts.
    """
    data_files = [part for part in parts if part.suffix in _DATA_SUFFIXES and part != location and part not in listed]
    for kind in _FORMATS:
        if kind.data_path and (file := next((f for f in data_files if re.search(kind.data_path, f.url)), None)):
            raise _refusal(location, kind, file.parent)
    folders = list(dict.fromkeys(folder for file in data_files for folder in _folders_above(file)))
    logs = _logs_in(folders, listed)
    for (kind, log), names in zip(logs, for_each(_visible_names, [log for _, log in logs]), strict=True):
        if _is_log(kind, log, names):
            raise _refusal(location, kind, log.parent)
