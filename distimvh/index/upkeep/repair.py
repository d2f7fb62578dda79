"""Making damaged files again. Nothing is written unless it has the digest that the index records."""

from collections.abc import Sequence

import numpy as np

from distimvh.digests import digest_bytes
from distimvh.errors import DamagedError, InputError, NotFoundError, SourceChangedError
from distimvh.index.handle import Handle
from distimvh.index.kinds import Kind
from distimvh.index.originals.original import Original
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.runners import ThreadRunner
from distimvh.storage.segment import COLUMNS, StoredShard, chunk_bytes, write_metadata

OTHER_CODES = "its source now gives other codes; use `distimvh relink` if the original is elsewhere"


def _encode_again(kind: Kind, rows: np.ndarray, originals: Sequence[Original]) -> dict[str, np.ndarray]:
    pieces = []
    for original in originals:
        wanted = rows[(rows >= original.first_row) & (rows < original.first_row + original.n_rows)] - original.first_row
        if len(wanted):
            original.close()
            columns, _ = kind.encode(original.open(kind.settings).source, int(wanted[0]), int(wanted[-1]) + 1)
            pieces.append({name: values[wanted - wanted[0]] for name, values in columns.items()})
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _repair_shard(kind: Kind, shard: StoredShard, originals: Sequence[Original], digests_from: int) -> str | None:
    """Encode a shard again from the sources of its rows. Returns why it could not be done."""
    try:
        rows = shard.rows() if shard.record.n_rows < shard.stop - shard.start else np.arange(shard.start, shard.stop)
        columns = _encode_again(kind, rows, originals) | {"rows": rows - shard.start}
    except (DamagedError, InputError, NotFoundError, SourceChangedError) as error:
        return str(error)
    if "digests" in columns:
        columns["digests"][rows < digests_from] = 0
    names = columns.keys() & shard.record.files.keys()
    chunks = {shard.file(name): chunk_bytes(shard.layout, name, columns[name]) for name in names}
    if any(digest_bytes(*parts) != digest for (_, digest), parts in chunks.items()):
        return OTHER_CODES
    for (location, _), parts in chunks.items():
        location.write(*parts)
    return None


def repair_files(handle: Handle, damaged: set[Location]) -> dict[Location, str]:
    """Repair what can be, and say why any shard could not."""
    snapshot, shards = handle.snapshot, []
    if any(file.parent.name == "ledgers" for file in damaged):
        return {}
    for ref in snapshot.segments:
        folder = snapshot.folder(ref)
        if folder / "segment.json" in damaged:
            continue
        for kind in COLUMNS:
            if folder / f"{kind}/zarr.json" in damaged:
                write_metadata(folder, snapshot.segment(ref).layout, kind, snapshot.segment(ref).n_rows)
                folder.flush_names()
        for shard in snapshot.shards_of(ref):
            if files := damaged & {shard.file(kind)[0] for kind in COLUMNS.keys() & shard.record.files.keys()}:
                shards.append((shard, files))
    originals = list(handle.originals.find(snapshot, handle.runner, prove=False)) if shards else []
    tasks = []
    for shard, _ in shards:
        own = [
            original
            for original in originals
            if original.first_row < shard.stop and shard.start < original.first_row + original.n_rows
        ]
        tasks.append((handle.kind, shard, own, snapshot.manifest.digests_from))
    runner = (
        ThreadRunner()
        if not handle.runner.shares_memory and any(original.held for original in originals)
        else handle.runner
    )
    with phase("repair", len(tasks), "shards") as advance:
        outcomes = runner.run(_repair_shard, tasks, done=lambda number, _: advance(1))
    return {file: why for (_, files), why in zip(shards, outcomes, strict=True) if why for file in files}
