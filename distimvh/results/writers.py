"""Writing results a batch at a time, so that memory does not follow the number of queries."""

import json
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from math import isfinite
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from distimvh.errors import InputError
from distimvh.locations import Location, PathLike, locate
from distimvh.results.hits import Hits, Matches, other_columns
from distimvh.results.spool import Spool

if TYPE_CHECKING:
    import pyarrow as pa

Batches = Iterable[Hits | Matches]


def _tables(batches: Batches) -> Iterator["pa.Table"]:
    return (batch.to_table() for batch in batches)


def _write_csv(tables: Iterable["pa.Table"], out: IO[bytes]) -> None:
    from distimvh.results.spreadsheet import write_csv_tables

    write_csv_tables(tables, out)


def _write_jsonl(tables: Iterable["pa.Table"], out: IO[bytes]) -> None:
    encode = json.JSONEncoder(default=str).encode
    for table in tables:
        for part in table.to_batches(8192):
            out.write("".join(encode(row) + "\n" for row in json_rows(part)).encode())


def json_rows(table: "pa.Table | pa.RecordBatch") -> Iterator[dict[str, Any]]:
    """Yield each row of a table as a dict by column name, with None in place of NaN and infinity."""
    from distimvh.sources.tables.values import python_values

    names = table.schema.names
    columns = [map(_finite, python_values(column)) for column in table.columns]
    for row in zip(*columns, strict=True):
        yield dict(zip(names, row, strict=True))


def _finite(value: Any) -> Any:
    """Return `value` with None in place of NaN and infinity, which JSON lacks."""
    if isinstance(value, float):
        return value if isfinite(value) else None
    if isinstance(value, dict):
        return {name: _finite(member) for name, member in value.items()}
    return list(map(_finite, value)) if isinstance(value, list | tuple) else value


def _write_parquet(tables: Iterable["pa.Table"], out: IO[bytes]) -> None:
    from pyarrow import parquet

    with ExitStack() as stack:
        writer = None
        for table in tables:
            writer = writer or stack.enter_context(parquet.ParquetWriter(out, table.schema, compression="zstd"))
            if len(table):
                writer.write_table(table)


def _no_columns(batch: Hits | Matches, kind: str) -> None:
    if batch.query_items is not None or other_columns(batch.items):
        raise InputError(f"{kind} cannot hold item columns; write .parquet, .jsonl or .csv")


def _write_npz(batches: Batches, out: IO[bytes]) -> None:
    with ExitStack() as stack:
        spools: dict[str, Spool] = {}
        n_matches = 0
        for batch in batches:
            _no_columns(batch, ".npz")
            arrays = {name: getattr(batch, name) for name in ("rows", "hamming", "distances", "ids", "query_ids")}
            arrays["query_rows"] = batch.query_rows if batch._is_graph else None
            if isinstance(batch, Matches):
                arrays["offsets"] = n_matches + batch.offsets[bool(spools) :]
                n_matches += len(batch.rows)
            spools = spools or {name: stack.enter_context(Spool()) for name in arrays if arrays[name] is not None}
            for name, spool in spools.items():
                spool.append(arrays[name])
        archive = stack.enter_context(zipfile.ZipFile(out, "w"))
        for name, spool in spools.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                spool.write_npy(member)


def _write_ivecs(batches: Batches, out: IO[bytes]) -> None:
    """For each query, the number of hits and then their rows."""
    for batch in batches:
        _no_columns(batch, ".ivecs")
        if batch.rows.max(initial=0) >= 2**31:
            raise InputError(f".ivecs cannot hold row {batch.rows.max():,}; write .npz or .parquet")
        counts = batch._counts
        out.write(np.insert(batch.rows.ravel(), np.cumsum(counts) - counts, counts).astype("<i4").tobytes())


WRITERS: dict[str, Callable[[Batches, IO[bytes]], None]] = {
    "csv": lambda batches, out: _write_csv(_tables(batches), out),
    "jsonl": lambda batches, out: _write_jsonl(_tables(batches), out),
    "parquet": lambda batches, out: _write_parquet(_tables(batches), out),
    "npz": _write_npz,
    "ivecs": _write_ivecs,
}


def table_writer(location: Location) -> Callable[[Iterable["pa.Table"], IO[bytes]], None]:
    writers = {".csv": _write_csv, ".jsonl": _write_jsonl, ".parquet": _write_parquet}
    if location.suffix not in writers:
        raise InputError(f"{location}: unknown extension for a table; use one of {', '.join(writers)}, or a FOLDER/")
    return writers[location.suffix]


def write_table_file(tables: Iterable["pa.Table"], location: Location, overwrite: bool) -> None:
    """Write `tables` to one file, in the format of the file's extension, whole or not at all."""
    with location.writing(overwrite) as staged, staged.open("wb") as out:
        table_writer(location)(tables, out)


def results_writer(location: Location) -> Callable[[Batches, IO[bytes]], None]:
    if location.suffix[1:] not in WRITERS:
        raise InputError(f"{location}: unknown extension for results; use one of .{', .'.join(WRITERS)}, or a FOLDER/")
    return WRITERS[location.suffix[1:]]


def print_results(batches: Batches, kind: str) -> None:
    WRITERS[kind](batches, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def write_results(batches: Batches, path: PathLike, overwrite: bool) -> int:
    """Write a file in the format of its extension, whole or not at all. Returns the number of queries."""
    location, sizes = locate(path), []
    write = results_writer(location)

    def counted() -> Batches:
        for batch in batches:
            sizes.append(len(batch))
            yield batch

    with location.writing(overwrite) as staged, staged.open("wb") as out:
        write(counted(), out)
    return sum(sizes)
