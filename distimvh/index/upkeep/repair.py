"""Making damaged files again. Nothing is written unless it has the digest that the index records."""

from collections.abc import Sequence

import numpy as np

from distimvh.digests import digest_bytes
from distimvh.errors import DamagedError, InputError, NotFoundError, SourceChangedError
from distimvh.index.handle import Handle
from distimvh.index.links.link import Link
from distimvh.index.spaces import Space
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.runners import ThreadRunner
from distimvh.storage.segment import COLUMNS, StoredShard, chunk_bytes, write_metadata

OTHER_CODES = "its source now gives other codes; use `distimvh relink` if the original is elsewhere"


def _encode_again(space: Space, rows: np.ndarray, links: Sequence[Link]) -> dict[str, np.ndarray]:
    pieces = []
    for link in links:
        wanted = rows[(rows >= link.first_row) & (rows < link.first_row + link.n_rows)] - link.first_row
        if len(wanted):
            link.close()
            columns, _ = space.encode(link.open(space.settings).source, int(wanted[0]), int(wanted[-1]) + 1)
            pieces.append({kind: values[wanted - wanted[0]] for kind, values in columns.items()})
    return {kind: np.concatenate([piece[kind] for piece in pieces]) for kind in pieces[0]}


def _repair_shard(space: Space, shard: StoredShard, links: Sequence[Link], digests_from: int) -> str | None:
    """Encode a shard again from the sources of its rows. Returns why it could not be done."""
    try:
        rows = shard.rows() if shard.record.n_rows < shard.stop - shard.start else np.arange(shard.start, shard.stop)
        columns = _encode_again(space, rows, links) | {"rows": rows - shard.start}
    except (DamagedError, InputError, NotFoundError, SourceChangedError) as error:
        return str(error)
    if "digests" in columns:
        columns["digests"][rows < digests_from] = 0
    kinds = columns.keys() & shard.record.files.keys()
    chunks = {shard.file(kind): chunk_bytes(shard.layout, kind, columns[kind]) for kind in kinds}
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
    links = list(handle.links.find(snapshot, handle.runner, prove=False)) if shards else []
    tasks = []
    for shard, _ in shards:
        own = [link for link in links if link.first_row < shard.stop and shard.start < link.first_row + link.n_rows]
        tasks.append((handle.space, shard, own, snapshot.manifest.digests_from))
    runner = ThreadRunner() if handle.runner.is_remote and any(link.held for link in links) else handle.runner
    with phase("repair", len(tasks), "shards") as advance:
        outcomes = runner.run(_repair_shard, tasks, done=lambda number, _: advance(1))
    return {file: why for (_, files), why in zip(shards, outcomes, strict=True) if why for file in files}
