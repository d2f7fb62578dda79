"""What a build would take, found without training, encoding or touching the index."""

from typing import Any

from distimvh.encoding.model import as_model
from distimvh.hashers.methods import METHODS, make_hasher
from distimvh.index.kinds import kind_of_method, make_kind
from distimvh.index.write.build import choose_settings, existing
from distimvh.index.write.encode import NewRows
from distimvh.index.write.given_items import chosen_items, first_items, first_vectors
from distimvh.locations import PathLike, locate
from distimvh.locations.temporary import private_folder
from distimvh.runners import ThreadRunner
from distimvh.sources.base import Source, WholeSource
from distimvh.storage.manifest import Settings

_PROCESS_BYTES = 300 << 20  # An idle worker that has loaded Dask, numba and the kernels.
_SAMPLE_ITEMS = 1 << 16
_ID_TABLE_BYTES, _DIGEST_BYTES = 16, 4  # For each row.


def estimate_build(
    source: Source,
    path: PathLike,
    *,
    model: Any,
    view: str | None,
    method: str | None,
    n_bits: int | None,
    metric: str,
    items: Any,
    no_items: bool,
    shard_rows: int | None,
) -> dict[str, Any]:
    root, model = locate(path), as_model(model) if model else None
    source = first_vectors(source, items, model, view) if model or method else source
    items = chosen_items(source, items, no_items=no_items)
    existing(root)  # Refuses a folder that is not an index.
    if method:
        hasher = make_hasher(method)
        settings = Settings(n_bits or hasher._default_bits(source.dim), None, None, None, hasher._fine_bits())
        kind = kind_of_method(method)(root, settings)
    else:
        settings = choose_settings(source, model, view, metric)
        kind = make_kind(root, settings, model)
    item_bytes = 0
    with private_folder() as scratch, first_items(items, source, ThreadRunner(), scratch) as prepared:
        rows = NewRows(kind, source, prepared, shard_rows)
        if prepared:
            some = prepared.table.slice(0, min(len(source), _SAMPLE_ITEMS)).read()
            item_bytes = len(source) * (some.nbytes + _ID_TABLE_BYTES * len(some)) // len(some)
    plan, n_shards = rows.producer, len(rows.stretches)
    shard_bytes = plan.layout.shard_rows * (kind.storage.row_bytes + (_DIGEST_BYTES if model or method else 0))
    block_bytes = min(source.block_rows, plan.layout.shard_rows) * (2 * source.row_bytes + 4 * source.dim)
    thread_bytes = block_bytes + 2 * (shard_bytes + item_bytes // n_shards)
    held = len(source) * source.row_bytes if isinstance(source, WholeSource) else 0
    facts: dict[str, Any] = {
        "rows": len(source),
        "bits": settings.n_bits,
        "shards": n_shards,
        "shard_rows": plan.layout.shard_rows,
        "source_bytes": len(source) * source.row_bytes,
        "index_bytes": n_shards * shard_bytes + item_bytes,
        "memory_per_worker_bytes": _PROCESS_BYTES + held + (model.nbytes if model else 0) + thread_bytes,
        "memory_per_further_thread_bytes": thread_bytes,
    }
    if (name := model.method if model else method) in METHODS:
        hasher = make_hasher(name, **({"n_bits": n_bits} if n_bits else {}))
        hasher._metric = metric
        extra_bytes, estimates = hasher._costs(source, model._encoder(settings.view) if model else None)
        facts["index_bytes"] += extra_bytes
        facts |= {"estimated": estimates} if estimates else {}
    return facts
