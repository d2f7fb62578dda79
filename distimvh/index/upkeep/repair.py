"""Making damaged files again. Nothing is written unless it has the digest that the index records."""

import numpy as np

from distimvh.digests import digest_bytes
from distimvh.errors import DamagedError, InputError, NotFoundError, SourceChangedError
from distimvh.index.handle import Handle
from distimvh.index.rows.vectors import open_like
from distimvh.index.spaces import Space
from distimvh.locations import Location, locate
from distimvh.progress import phase
from distimvh.runners import ThreadRunner
from distimvh.sources.base import Source
from distimvh.sources.files import open_file
from distimvh.storage.manifest import Batch
from distimvh.storage.segment import COLUMNS, StoredShard, chunk_bytes, write_metadata


def repair_shard(space: Space, shard: StoredShard, sources: list[tuple[Source, int]]) -> str | None:
    """Encode a shard again from `sources`, which come with their first rows. Returns why it could not be done."""
    try:
        rows = shard.rows() if shard.record.n_rows < shard.stop - shard.start else np.arange(shard.start, shard.stop)
        pieces = []
        for source, first in sources:
            wanted = rows[(rows >= first) & (rows < first + len(source))] - first
            if len(wanted):
                columns, _ = space.encode(source, int(wanted[0]), int(wanted[-1]) + 1)
                pieces.append({kind: values[wanted - wanted[0]] for kind, values in columns.items()})
    except (DamagedError, InputError) as error:
        return str(error)
    columns = {kind: np.concatenate([piece[kind] for piece in pieces]) for kind in pieces[0]}
    columns |= {"rows": rows - shard.start} if "rows" in shard.record.files else {}
    chunks = {shard.file(kind): chunk_bytes(shard.layout, kind, values) for kind, values in columns.items()}
    if any(digest_bytes(*parts) != digest for (_, digest), parts in chunks.items()):
        return "its source now gives other codes; use `distimvh relink` if the original is elsewhere"
    for (location, _), parts in chunks.items():
        location.write(*parts)
    return None


def _source(handle: Handle, batch: Batch) -> Source:
    """A source whose stamp has changed may still hold these rows, and the digests will tell."""
    if batch.source is None or handle.links.offered:
        return handle.links.resolve(batch, handle.runner).source
    source = open_like(
        handle.manifest.settings, open_file(locate(batch.source.url), batch.source.key, batch.source.options)
    )
    if len(source) != batch.n_rows:
        raise InputError(f"{source.name} now has {len(source):,} rows, not {batch.n_rows:,}")
    return source


def repair_files(handle: Handle, damaged: set[Location]) -> dict[Location, str]:
    """Repair what can be, and say why any shard could not."""
    snapshot, manifest, tasks = handle.snapshot, handle.manifest, []
    refusals: dict[Location, str] = {}
    for ref in manifest.segments:
        folder = snapshot.folder(ref)
        if folder / "segment.json" in damaged:
            continue
        for kind in COLUMNS:
            if folder / f"{kind}/zarr.json" in damaged:
                write_metadata(folder, snapshot.segment(ref).layout, kind, ref.n_rows)
        for shard in snapshot.shards_of(ref):
            if files := damaged & {shard.file(kind)[0] for kind in COLUMNS.keys() & shard.record.files.keys()}:
                batches = [b for b in manifest.batches if b.first_row < shard.stop and shard.start < b.stop_row]
                try:
                    sources = [(_source(handle, batch), batch.first_row) for batch in batches]
                    tasks.append((files, (handle.space, shard, sources)))
                except (NotFoundError, InputError, SourceChangedError) as error:
                    refusals |= dict.fromkeys(files, str(error))
    stored = all(source.origin for _, task in tasks for source, _ in task[2])
    runner = handle.runner if stored or not handle.runner.is_remote else ThreadRunner()
    with phase("repair", len(tasks), "shards") as advance:
        outcomes = runner.run(repair_shard, [task for _, task in tasks], done=lambda number, _: advance(1))
    return refusals | {file: why for (files, _), why in zip(tasks, outcomes, strict=True) if why for file in files}
