"""Copying any source into the Zarr layout that is best for encoding and re-ranking: chunks of whole rows."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from distimvh.digests import digest_json
from distimvh.errors import ExistsError, InputError, NotFoundError, SourceChangedError
from distimvh.index.originals.content import read_content
from distimvh.locations import Location, PathLike, locate
from distimvh.locations.local import LocalPath
from distimvh.progress import phase
from distimvh.ranges import in_steps
from distimvh.runners import Runner, make_runner
from distimvh.runners.deadline import obeys_deadline
from distimvh.sources.base import BLOCK_BYTES, Source, version_of
from distimvh.sources.formats.zarr_arrays import array_metadata
from distimvh.sources.formats.zarr_chunks import chunk_listing
from distimvh.sources.vectors import as_vectors
from distimvh.storage.checked_json import plain

_MARKER = ".converting"
_ZSTD = {"name": "zstd", "configuration": {"level": 3, "checksum": True}}


def _convert_chunks(folder: Location, source: Source, start: int, stop: int, rows: int, compress: bool) -> None:
    """Write the chunks that hold these rows."""
    (folder / _MARKER).stat()  # Fails on a worker without our disk, and after the job has ended.
    buffer = np.empty((rows, source.dim), source.dtype.newbyteorder("<"))
    for first, block in source.blocks(start, stop):
        source.check_block(first, block)
        while len(block):
            at = first % rows
            n = min(rows - at, len(block))
            buffer[at : at + n], block, first = block[:n], block[n:], first + n
            if at + n == rows or first == stop:
                buffer[at + n :] = 0
                (folder / f"c/{(first - 1) // rows}/0").write(_compressed(buffer) if compress else buffer)


def _compressed(chunk: np.ndarray) -> bytes:
    from numcodecs import Zstd

    return Zstd(**_ZSTD["configuration"]).encode(chunk)  # type: ignore[arg-type]


def _is_done(output: Location, source: Source, made_from: str | None, compress: bool, runner: Runner) -> bool:
    """Whether `output` is this conversion, still whole."""
    with suppress(NotFoundError, InputError, ValueError, KeyError):
        theirs, existing = json.loads((output / "zarr.json").read())["attributes"]["distimvh"], as_vectors(output)
        if (theirs["compressed"], existing.dtype) != (compress, source.dtype.newbyteorder("<")):
            return False
        if made_from and (theirs["made_from"], theirs["stamp"]) == (made_from, existing.version()):
            return True
        return existing.shape == source.shape and read_content(existing, runner) == read_content(source, runner)
    return False


@contextmanager
def _staging(output: Location, source: Source, runner: Runner) -> Iterator[Location]:
    """A folder to fill, which becomes `output` on success. An array that it replaces survives bad input."""
    folder = output.partial("new") if isinstance(output, LocalPath) else output
    if folder == output and output.exists():
        read_content(source, runner)  # An object store cannot rename, so check the values before deleting anything.
    folder.delete()
    (folder / _MARKER).write(b"", durable=False)
    try:
        yield folder
    except BaseException:
        folder.delete()
        raise
    (folder / _MARKER).delete()
    if isinstance(output, LocalPath):
        old = output.partial("old")
        if output.exists():
            old.delete()
            old.replace_with(output.url)
        output.replace_with(folder.url)
        old.delete()


def _check_replaceable(output: Location, source: Source, overwrite: bool) -> None:
    names = set(output.children())
    if source.origin and f"{source.origin.url}/".startswith(f"{output.url}/"):
        raise InputError(f"{output} holds the source itself; choose another name")
    if _MARKER in names or not output.exists():
        return
    is_array = ".zarray" in names or ("zarr.json" in names and b'"array"' in (output / "zarr.json").read())
    if not is_array:
        raise ExistsError(f"{output} already exists and is not a Zarr array; choose another name, or remove it")
    if not overwrite:
        raise output.in_the_way()


def _convert(source: Source, output: Location, compress: bool, overwrite: bool, runner: Runner) -> bool:
    version = source.version()
    made_from = digest_json(plain(source.origin), version) if source.origin else None
    if _is_done(output, source, made_from, compress, runner):
        if isinstance(output, LocalPath):
            output.partial("old").delete()  # The array that it replaced, if the last run stopped before removing that.
        return False
    _check_replaceable(output, source, overwrite)
    # A power of two, so that shards and chunks line up; smaller if compressed, since re-ranking decodes whole chunks.
    fitting = max(1, BLOCK_BYTES // (4 if compress else 1) // source.row_bytes)
    rows = min(len(source), 1 << fitting.bit_length() - 1)
    # A task writes whole chunks, from a few blocks or from a chunk of the source, if that leaves eight tasks.
    source_chunk = min(source.chunks[0] if source.chunks else 0, len(source) // 8)
    step = rows * -(-max(4 * source.block_rows, source_chunk) // rows)
    ranges = in_steps(0, len(source), step)
    with _staging(output, source, runner) as folder, phase("convert", len(source)) as advance:
        runner.check_reach([folder / _MARKER], source)
        tasks = [(folder, runner.portion(source, *span), *span, rows, compress) for span in ranges]
        runner.run(_convert_chunks, tasks, done=lambda i, _: advance(ranges[i][1] - ranges[i][0]))
        if source.version() != version:
            raise SourceChangedError(f"{source.name} changed while it was being read; run the command again")
        metadata = array_metadata(source.shape, (rows, source.dim), source.dtype, [_ZSTD] if compress else [])
        ours = {"made_from": made_from, "compressed": compress, "stamp": version_of(chunk_listing(folder))}
        (folder / "zarr.json").write(json.dumps(metadata | {"attributes": {"distimvh": ours}}).encode())
    return True


@obeys_deadline
def convert(
    source: Any,
    output: PathLike,
    *,
    compress: bool = False,
    overwrite: bool = False,
    client: Any = None,
    n_threads: int | None = None,
    deadline: float | None = None,
) -> bool:
    """Write `source` as a Zarr v3 array in its own type. Uncompressed chunks are re-ranked far faster.

    The same conversion again does nothing, and returns False. A different array at `output` is an error unless
    `overwrite`.
    """
    return _convert(as_vectors(source), locate(output), compress, overwrite, make_runner(client, n_threads, deadline))
