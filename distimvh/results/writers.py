"""Writing results a batch at a time, so that memory does not follow the number of queries."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.results.hits import Hits

Writer = Callable[[Iterable[Hits], IO[bytes]], None]


def write_csv(batches: Iterable[Hits], out: IO[bytes]) -> None:
    from pyarrow import csv

    for number, batch in enumerate(batches):
        table = batch.to_table()
        if number == 0:
            out.write((",".join(table.column_names) + "\n").encode())
        csv.write_csv(table, out, csv.WriteOptions(include_header=False))


def write_jsonl(batches: Iterable[Hits], out: IO[bytes]) -> None:
    for batch in batches:
        for part in batch.to_table().to_batches(8192):
            out.write("".join(json.dumps(hit) + "\n" for hit in part.to_pylist()).encode())


def write_npz(batches: Iterable[Hits], out: IO[bytes]) -> None:
    """A member's header needs its final shape, so each field is spooled to a temporary file first."""
    with ExitStack() as stack:
        spools: dict[str, IO[bytes]] = {}
        headers: dict[str, tuple[int, tuple[int, ...], np.dtype]] = {}
        for batch in batches:
            for name in ("rows", "hamming", "distances"):
                if (array := getattr(batch, name)) is not None:
                    if name not in spools:
                        spools[name] = stack.enter_context(tempfile.TemporaryFile())
                    spools[name].write(array.tobytes())
                    headers[name] = headers.get(name, (0,))[0] + len(array), array.shape[1:], array.dtype
        archive = stack.enter_context(zipfile.ZipFile(out, "w"))
        for name, (length, rest, dtype) in headers.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": dtype.str, "fortran_order": False, "shape": (length, *rest)}
                npy_format.write_array_header_1_0(member, header)
                spools[name].seek(0)
                shutil.copyfileobj(spools[name], member, 1 << 20)


WRITERS: dict[str, Writer] = {"csv": write_csv, "jsonl": write_jsonl, "npz": write_npz}


def write_results(batches: Iterable[Hits], location: Location, overwrite: bool, kind: str | None = None) -> None:
    kind = kind or location.suffix[1:]
    if kind not in WRITERS:
        raise InputError(f"{location}: unknown extension for results; use one of .{', .'.join(WRITERS)}")
    with location.writing(overwrite) as staged, staged.open("wb") as out:
        WRITERS[kind](batches, out)
