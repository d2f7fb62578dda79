"""Writing an index's live codes and ids, a shard at a time and in row order."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from distimvh.errors import InputError
from distimvh.index.parts import shard_parts
from distimvh.index.records import fetch_records
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.results.records import Records
from distimvh.results.spool import Spool
from distimvh.storage.snapshot import Snapshot


def _records(snapshot: Snapshot) -> Iterator[Records]:
    yield fetch_records(snapshot, np.empty(0, np.int64))  # Gives the types, even if there are no rows.
    with snapshot.reading(), phase("export", snapshot.manifest.n_rows) as advance:
        for part in shard_parts(snapshot):
            yield (records := fetch_records(snapshot, part.shard.rows()[part.in_row_order()]))
            advance(len(records))


def export(snapshot: Snapshot, output: Location, overwrite: bool) -> list[Location]:
    """Returns the files written. A .npy holds one array, so ids and row numbers go in files beside it."""
    manifest = snapshot.manifest
    if output.suffix == ".parquet":
        from distimvh.results.writers import write_tables

        with output.writing(overwrite) as staged, staged.open("wb") as out:
            write_tables((records.to_table() for records in _records(snapshot)), out)
        return [output]
    if output.suffix != ".npy":
        raise InputError(f"{output}: unknown extension for codes; use .npy or .parquet")
    snapshot.need_one_space("a .npy of codes, unlike Parquet with their cells,")
    wanted = {"ids": bool(manifest.schema), "rows": manifest.n_rows < manifest.next_row}
    beside = {name: output.parent / f"{output.name[:-4]}.{name}.npy" for name in wanted}
    files = {name: beside[name] for name in wanted if wanted[name] or beside[name].is_file()} | {"codes": output}
    if "ids" in files and not manifest.schema:
        raise InputError(f"{files['ids']} would be taken for the ids of these codes; remove it, or choose another name")
    with ExitStack() as stack:
        spools = {name: stack.enter_context(Spool()) for name in files}
        for records in _records(snapshot):
            for name, spool in spools.items():
                spool.append(getattr(records, name))
        for name, spool in spools.items():
            with stack.enter_context(files[name].writing(overwrite)).open("wb") as out:
                spool.write_npy(out)
    return list(files.values())[::-1]
