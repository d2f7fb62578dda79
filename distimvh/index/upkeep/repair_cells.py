"""Making damaged cell files again. Nothing is written unless it has the digest that the index records."""

import numpy as np

from distimvh.digests import digest_bytes
from distimvh.errors import DamagedError, InputError, NotFoundError, SourceChangedError
from distimvh.index.handle import Handle
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.columns import shards_between
from distimvh.index.upkeep.repair import OTHER_CODES
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.storage.cell_files import CellFile, file_content, layer_file, read_layer, set_row_numbers
from distimvh.storage.manifest import LayerRef
from distimvh.storage.segment import BY_CELL


def _repair_cell_file(vectors: StoredVectors, layer: LayerRef, file: CellFile) -> str | None:
    """Encode again the layer's rows whose cells lie in the file's range. Returns why it could not be done."""
    try:
        rows = _rows_of(vectors, layer, file)
        pieces = [vectors.kind.encode_again(matrix) for _, matrix in vectors.in_blocks(rows)]
    except (DamagedError, InputError, NotFoundError, SourceChangedError) as error:
        return str(error)
    cells, records = (np.concatenate([piece[kind] for piece in pieces]) for kind in ("cells", BY_CELL))
    set_row_numbers(records, rows - layer.first_row)
    content = file_content(cells, records)
    if digest_bytes(*content) != file.digest:
        return OTHER_CODES
    (vectors.snapshot.root / file.path).write(*content)
    return None


def _rows_of(vectors: StoredVectors, layer: LayerRef, file: CellFile) -> np.ndarray:
    found = []
    for shard in shards_between(vectors.snapshot, layer.first_row, layer.stop_row):
        rows, cells = shard.rows(), shard.column("cells").astype(np.int64)
        in_layer = (layer.first_row <= rows) & (rows < layer.stop_row)
        found.append(rows[in_layer & (file.first_cell <= cells) & (cells < file.stop_cell)])
    return np.concatenate(found)


def repair_cells(handle: Handle, damaged: set[Location]) -> dict[Location, str]:
    """Repair what can be, and say why any file could not."""
    root, snapshot = handle.root, handle.snapshot
    if any(file.parent.name == "ledgers" or file.name == "segment.json" for file in damaged):
        return {}
    layers = [layer for layer in snapshot.layers if layer_file(root, layer) not in damaged]
    files = [(layer, file) for layer in layers for file in read_layer(root, layer) if root / file.path in damaged]
    if not files:
        return {}
    vectors = StoredVectors(snapshot, handle.kind, tuple(handle.originals.find(snapshot, handle.runner, prove=False)))
    runner = vectors.runner_for(handle.runner)
    with phase("repair", len(files), "files") as advance:
        outcomes = runner.run(
            _repair_cell_file, [(vectors, *each) for each in files], done=lambda number, _: advance(1)
        )
    return {root / file.path: why for (_, file), why in zip(files, outcomes, strict=True) if why}
