"""Indexes as the first release wrote them, with sources that a test can change."""

import json
import shutil

from distimvh import Index
from distimvh.digests import digest_bytes, digest_json
from distimvh.index.originals.original import reopen
from distimvh.index.rows.columns import count_live
from distimvh.locations import locate
from distimvh.storage.checked_json import plain


def _write(file, body, number=1):
    body = body | {"format": number}
    data = json.dumps(body | {"checksum": digest_json(body)}).encode()
    file.write_bytes(data)
    return digest_bytes(data)


def _segment(path, snapshot, ref):
    """A copy without digests, under a name that no later write will choose."""
    name = f"0-{digest_json(ref.name, ref.first_row)}"
    folder = path / "segments" / name
    shutil.copytree(path / "segments" / ref.name, folder, ignore=shutil.ignore_patterns("digests", "receipts"))
    body = plain(snapshot.segment(ref))
    body["files"] = {file: digest for file, digest in body["files"].items() if file != "digests/zarr.json"}
    for shard in body["shards"]:
        shard["files"] = {kind: digest for kind, digest in shard["files"].items() if kind != "digests"}
    rows = {"first_row": ref.first_row, "stop_row": ref.stop_row, "n_rows": ref.n_rows}
    return rows | {"name": name, "digest": _write(folder / "segment.json", body)}


def _batch(snapshot, batch):
    body = {name: plain(getattr(batch, name)) for name in ("first_row", "n_rows", "content", "items", "source", "key")}
    if source := body["source"]:
        source["options"] = {name: source["options"][name] for name in ("allow_missing_chunks", "by_column", "header")}
    stamp = batch.source and reopen(batch.source, snapshot.manifest.settings).stamp()
    return body | {"stamp": stamp, "n_deleted": batch.n_rows - count_live(snapshot, batch.first_row, batch.stop_row)}


def _tombstones(path, snapshot):
    rows = snapshot.deleted.between(0, snapshot.manifest.next_row).astype("<i8")
    if not len(rows):
        return None
    digest = digest_bytes(rows)
    locate(path / f"tombstones/0-{digest}").write(rows)
    return {"name": f"0-{digest}", "digest": digest, "n_rows": len(rows)}


def in_format(number, path, **options):
    """Open a local index that has only had builds, adds and deletes. For format 1, it is first rewritten."""
    if number == 1:
        snapshot = Index.open(path)._handle.snapshot
        manifest = plain(snapshot.manifest)
        body = {name: manifest[name] for name in ("settings", "lineage", "schema", "next_row", "operation", "time")}
        body |= {
            "segments": [_segment(path, snapshot, ref) for ref in snapshot.segments],
            "batches": [_batch(snapshot, batch) for batch in snapshot.batches],
            "tombstones": _tombstones(path, snapshot),
            "version": 1,
            "commit": "0" * 32,
        }
        for old in ("latest", "manifests", "ledgers", *(f"segments/{ref.name}" for ref in snapshot.segments)):
            locate(path / old).delete()
        (path / "manifests").mkdir()
        _write(path / "manifests/00000001.json", body)
    return Index.open(path, **options)


def _without_later_options(record):
    if source := record["source"]:
        kept = "allow_missing_chunks", "by_column", "header", "format", "skip_columns", "first_release"
        source["options"]["first_release"] = source["options"].get("layout_rules") == 1
        source["options"] = {name: value for name, value in source["options"].items() if name in kept}


def as_format_2(path):
    """Rewrite the newest manifest of an index of Hamming codes as the release of format 2 would have written it."""
    snapshot = Index.open(path)._handle.snapshot
    body = plain(snapshot.manifest) | {"batch_pages": [], "latest_batches": plain(tuple(snapshot.batches))}
    body["curve"] = body.pop("calibration")
    del body["dropped"], body["row_length"]
    for batch in body["latest_batches"]:
        del batch["reading"]
        for record in (batch, *batch["parts"]):
            _without_later_options(record)
    _write(path / f"manifests/{body['version']:08d}.json", body, 2)
