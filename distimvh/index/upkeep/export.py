"""Writing an index's live codes and ids, a shard at a time and in row order."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.rows.fetch import fetch_records
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.results.records import Records
from distimvh.results.spool import Spool


def _records(handle: Handle) -> Iterator[Records]:
    """Yield the live rows with their codes and items, a shard at a time."""
    snapshot, kind, none = handle.snapshot, handle.kind, np.empty(0, np.int64)
    yield fetch_records(snapshot, none, kind.fetch(snapshot, none))  # Gives the types, even if there are no rows.
    with snapshot.reading(), phase("export", snapshot.manifest.n_rows) as advance:
        for part in handle.parts:
            yield (records := fetch_records(snapshot, part.rows(), kind.fetch(snapshot, part.rows())))
            advance(len(records))


def _publish(spools: dict[Location, Spool], codes: Location, overwrite: bool) -> None:
    """Write the files so that an interruption never leaves codes beside the ids or rows of other codes.

    Old codes are removed first, and new codes are written last. Existing codes that may not be replaced are compared
    before anything is written.
    """
    beside = [file for file in spools if file != codes]
    are_kept = not overwrite and codes.is_file() and codes.size() > 0
    in_order = [codes, *beside] if are_kept else [*beside, codes]
    with ExitStack() as stack:  # The stack publishes the files as it unwinds, in reverse.
        for file in reversed(in_order):
            with stack.enter_context(file.writing(overwrite)).open("wb") as out:
                spools[file].write_npy(out)
        if overwrite and beside:
            codes.delete()


def export(handle: Handle, output: Location, overwrite: bool) -> list[Location]:
    """Write the live rows, and return the files. A .npy holds one array, so ids and row numbers go beside it."""
    manifest = handle.manifest
    if output.suffix == ".parquet":
        from distimvh.results.writers import write_table_file

        write_table_file((records.to_table() for records in _records(handle)), output, overwrite)
        return [output]
    if output.suffix != ".npy":
        raise InputError(f"{output}: unknown extension for codes; use .npy or .parquet")
    handle.kind.allow_bare_codes("a .npy of codes, unlike Parquet with their cells,")
    wanted = {"ids": handle.snapshot.has_ids, "rows": manifest.n_rows < manifest.next_row}
    beside = {name: output.parent / f"{output.name[:-4]}.{name}.npy" for name in wanted}
    files = {name: beside[name] for name in wanted if wanted[name] or beside[name].is_file()} | {"codes": output}
    if "ids" in files and not wanted["ids"]:
        raise InputError(f"{files['ids']} would be taken for the ids of these codes; remove it, or choose another name")
    with ExitStack() as stack:
        spools = {name: stack.enter_context(Spool()) for name in files}
        for records in _records(handle):
            for name, spool in spools.items():
                spool.append(getattr(records, name))
        _publish({files[name]: spool for name, spool in spools.items()}, output, overwrite)
    return list(files.values())[::-1]
