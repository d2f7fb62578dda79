"""Writing an index's live codes and ids, a shard at a time and in row order."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.index.parts import shard_parts
from distimvh.index.records import item_schema
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.results.records import Records
from distimvh.results.spool import Spool
from distimvh.storage.items import read_items
from distimvh.storage.snapshot import Snapshot


def _records(snapshot: Snapshot, fields: list[pa.Field]) -> Iterator[Records]:
    empty = np.empty((0, snapshot.manifest.settings.n_bytes), np.uint8)
    yield Records(np.empty(0, np.int64), empty, pa.schema(fields).empty_table() if fields else None)
    with snapshot.reading(), phase("export", snapshot.manifest.n_rows) as advance:
        for part in shard_parts(snapshot):
            shard, at = part.shard, part.in_row_order()
            yield Records(
                shard.rows()[at], shard.column("codes")[at], read_items(shard, fields, at) if fields else None
            )
            advance(len(at))


def export(snapshot: Snapshot, output: Location, overwrite: bool) -> list[Location]:
    """Returns the files written. A .npy holds one array, so ids and row numbers go in files beside it."""
    manifest = snapshot.manifest
    fields = list(item_schema(snapshot)) if manifest.schema else []
    if output.suffix == ".parquet":
        from distimvh.results.writers import write_tables

        with output.writing(overwrite) as staged, staged.open("wb") as out:
            write_tables((records.to_table() for records in _records(snapshot, fields)), out)
        return [output]
    if output.suffix != ".npy":
        raise InputError(f"{output}: unknown extension for codes; use .npy or .parquet")
    wanted = {"ids": bool(fields), "rows": manifest.n_rows < manifest.next_row}
    beside = {name: output.parent / f"{output.name[:-4]}.{name}.npy" for name in wanted}
    files = {name: beside[name] for name in wanted if wanted[name] or beside[name].is_file()} | {"codes": output}
    if "ids" in files and not fields:
        raise InputError(f"{files['ids']} would be taken for the ids of these codes; remove it, or choose another name")
    with ExitStack() as stack:
        spools = {name: stack.enter_context(Spool()) for name in files}
        for records in _records(snapshot, fields[:1]):
            for name, spool in spools.items():
                spool.append(getattr(records, name))
        for name, spool in spools.items():
            with stack.enter_context(files[name].writing(overwrite)).open("wb") as out:
                spool.write_npy(out)
    return list(files.values())[::-1]
