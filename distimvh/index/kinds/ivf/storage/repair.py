"""Making damaged list files again. Nothing is written unless it has the digest that the index records."""

from collections.abc import Callable

import numpy as np

from distimvh.digests import digest_bytes
from distimvh.errors import DamagedError, InputError, NotFoundError, SourceChangedError
from distimvh.index.kinds.base import Kind
from distimvh.index.kinds.ivf.storage.list_files import ListFile, file_content, layer_path, read_layer
from distimvh.index.kinds.ivf.storage.record_layout import set_row_numbers
from distimvh.index.kinds.storage import OTHER_CODES, CodedRows, SourceVectors
from distimvh.index.rows.columns import shards_between
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.runners import Runner
from distimvh.storage.manifest import SidecarRef
from distimvh.storage.snapshot import Snapshot


def _rows_of(snapshot: Snapshot, layer: SidecarRef, file: ListFile) -> np.ndarray:
    """Return the rows that a list file holds, as the shards' column of list numbers tells."""
    found = []
    for shard in shards_between(snapshot, layer.first_row, layer.stop_row):
        rows, lists = shard.rows(), shard.column("cells").astype(np.int64)
        in_layer = (layer.first_row <= rows) & (rows < layer.stop_row)
        found.append(rows[in_layer & (file.first_cell <= lists) & (lists < file.stop_cell)])
    return np.concatenate(found)


def _repair_file(
    kind: Kind, snapshot: Snapshot, vectors: SourceVectors, layer: SidecarRef, file: ListFile
) -> str | None:
    """Encode a list file's rows again and store the file. Return the reason if that cannot be done."""
    try:
        rows = _rows_of(snapshot, layer, file)
        coded = CodedRows.joined([kind.encode_again(matrix) for _, matrix in vectors.in_blocks(rows)])
    except (DamagedError, InputError, NotFoundError, SourceChangedError) as error:
        return str(error)
    assert coded.payload is not None
    set_row_numbers(coded.payload, rows - layer.first_row)
    content = file_content(coded.columns["cells"], coded.payload)
    if digest_bytes(*content) != file.digest:
        return OTHER_CODES
    (snapshot.root / file.path).write(*content)
    return None


def repair_list_files(
    kind: Kind, snapshot: Snapshot, damaged: set[Location], runner: Runner, find_vectors: Callable[[], SourceVectors]
) -> dict[Location, str]:
    """Repair the list files among `damaged`, and return the reason for each that cannot be repaired."""
    root = snapshot.root
    layers = [layer for layer in snapshot.sidecars if root / layer_path(layer.name) not in damaged]
    files = [(layer, file) for layer in layers for file in read_layer(root, layer) if root / file.path in damaged]
    if not files:
        return {}
    vectors = find_vectors()
    tasks = [(kind, snapshot, vectors, layer, file) for layer, file in files]
    with phase("repair", len(files), "files") as advance:
        reasons = vectors.runner_for(runner).run(_repair_file, tasks, done=lambda number, _: advance(1))
    return {root / file.path: reason for (_, file), reason in zip(files, reasons, strict=True) if reason}
