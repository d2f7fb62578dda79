"""Making damaged files again. Nothing is written unless it has the digest that the index records."""

from collections.abc import Sequence

import numpy as np

from distimvh.digests import digest_bytes
from distimvh.errors import DamagedError, InputError, NotFoundError, SourceChangedError
from distimvh.index.handle import Handle
from distimvh.index.kinds import Kind, storage_of
from distimvh.index.kinds.storage import OTHER_CODES
from distimvh.index.originals.original import Original
from distimvh.index.originals.vectors import StoredVectors
from distimvh.locations import Location
from distimvh.migrate.manifests import lacks_digests
from distimvh.progress import phase
from distimvh.storage.manifest import Manifest
from distimvh.storage.segment import COLUMNS, StoredShard, chunk_bytes, write_metadata


def _encode_again(kind: Kind, rows: np.ndarray, originals: Sequence[Original]) -> dict[str, np.ndarray]:
    """Return the columns of ascending `rows`, encoded from the source files that hold the rows."""
    pieces = []
    for original in originals:
        wanted = rows[(rows >= original.first_row) & (rows < original.first_row + original.n_rows)] - original.first_row
        if len(wanted):
            original.close()
            columns = kind.encode(original.open(kind.settings).source, int(wanted[0]), int(wanted[-1]) + 1).columns
            pieces.append({name: values[wanted - wanted[0]] for name, values in columns.items()})
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _repair_shard(kind: Kind, shard: StoredShard, originals: Sequence[Original], manifest: Manifest) -> str | None:
    """Encode a shard again from the sources of its rows. Return the reason if that cannot be done."""
    try:
        rows = shard.rows() if shard.record.n_rows < shard.stop - shard.start else np.arange(shard.start, shard.stop)
        columns = _encode_again(kind, rows, originals) | {"rows": rows - shard.start}
    except (DamagedError, InputError, NotFoundError, SourceChangedError) as error:
        return str(error)
    if "digests" in columns:
        columns["digests"][lacks_digests(manifest, rows)] = 0
    names = columns.keys() & shard.record.files.keys()
    chunks = {shard.file(name): chunk_bytes(shard.layout, name, columns[name]) for name in names}
    if any(digest_bytes(*parts) != digest for (_, digest), parts in chunks.items()):
        return OTHER_CODES
    for (location, _), parts in chunks.items():
        location.write(*parts)
    return None


def _repair_segments(handle: Handle, damaged: set[Location]) -> dict[Location, str]:
    """Repair the columns of segments, and return the reason for each damaged chunk that cannot be repaired."""
    snapshot, shards = handle.snapshot, []
    for ref in snapshot.segments:
        folder = snapshot.folder(ref)
        if folder / "segment.json" in damaged:
            continue
        for name in COLUMNS:
            if folder / f"{name}/zarr.json" in damaged:
                write_metadata(folder, snapshot.segment(ref).layout, name, snapshot.segment(ref).n_rows)
                folder.flush_names()
        for shard in snapshot.shards_of(ref):
            if files := damaged & {shard.file(name)[0] for name in COLUMNS.keys() & shard.record.files.keys()}:
                shards.append((shard, files))
    originals = list(handle.originals.find(snapshot, handle.runner, for_repair=True)) if shards else []
    tasks = []
    for shard, _ in shards:
        own = [
            original
            for original in originals
            if original.first_row < shard.stop and shard.start < original.first_row + original.n_rows
        ]
        tasks.append((handle.kind, shard, own, snapshot.manifest))
    runner = handle.runner.in_process() if any(original.held for original in originals) else handle.runner
    with phase("repair", len(tasks), "shards") as advance:
        outcomes = runner.run(_repair_shard, tasks, done=lambda number, _: advance(1))
    return {file: why for (_, files), why in zip(shards, outcomes, strict=True) if why for file in files}


def repair_files(handle: Handle, damaged: set[Location]) -> dict[Location, str]:
    """Repair the damaged files that the sources can give again, and return the reason for each that fails."""
    snapshot = handle.snapshot
    if any(file.parent.name == "ledgers" for file in damaged):
        return {}
    reasons = _repair_segments(handle, damaged)  # First, since a kind finds a sidecar's rows by the columns.
    if any(file.name == "segment.json" for file in damaged):
        return reasons

    def find_vectors() -> StoredVectors:
        originals = handle.originals.find(snapshot, handle.runner, for_repair=True)
        return StoredVectors(snapshot, handle.kind, tuple(originals))

    return reasons | storage_of(snapshot).repair(snapshot, damaged, handle.runner, find_vectors)
