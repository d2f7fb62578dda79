"""What a build would take, found without training, encoding or writing."""

from typing import Any

from distimvh.encoding.model import Model
from distimvh.hashers.methods import make_hasher
from distimvh.index.build import model_settings, plan_build
from distimvh.locations import Location
from distimvh.sources.base import Source, WholeSource
from distimvh.sources.codes import CodeSource
from distimvh.storage.manifest import Settings
from distimvh.storage.segment import CELL_BYTES

_PROCESS_BYTES = 300 << 20  # An idle worker that has loaded Dask, numba and the kernels.


def estimate_build(
    source: Source,
    root: Location,
    model: Model | None,
    view: str | None,
    method: str | None,
    n_bits: int | None,
    items: Any,
    shard_rows: int | None,
) -> dict[str, Any]:
    if model:
        settings = model_settings(model, view, "l2", source)
    elif isinstance(source, CodeSource):
        settings = Settings(source.n_bits, None, None, None)
    else:
        settings = Settings(n_bits or make_hasher(str(method))._default_bits(source.dim), None, None, None)
    _, batch, plan = plan_build(source, root, settings, items, shard_rows)
    item_bytes = batch.table.nbytes + batch.entries.nbytes if batch else 0
    has_cells = model._encoder(view).n_cells if model else method == "imh-cells"
    shard_bytes = plan.layout.shard_rows * (settings.n_bytes + (CELL_BYTES if has_cells else 0))
    block_bytes = min(source.block_rows, plan.layout.shard_rows) * (2 * source.row_bytes + 4 * source.dim)
    thread_bytes = block_bytes + 2 * (shard_bytes + item_bytes // plan.n_shards)
    held = len(source) * source.row_bytes if isinstance(source, WholeSource) else 0
    return {
        "rows": len(source),
        "bits": settings.n_bits,
        "shards": plan.n_shards,
        "shard_rows": plan.layout.shard_rows,
        "source_bytes": len(source) * source.row_bytes,
        "index_bytes": plan.n_shards * shard_bytes + item_bytes,
        "memory_per_worker_bytes": _PROCESS_BYTES + held + (model.nbytes if model else 0) + thread_bytes,
        "memory_per_further_thread_bytes": thread_bytes,
    }
