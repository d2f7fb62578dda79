"""Build and search from Zarr on Dask workers with memory_limit="1GiB": time per row, and memory."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import in_process, peak_gib, show, timed
from distimvh import Index, train
from distimvh.runners.connect import local_cluster
from distimvh.sources.zarr_arrays import array_metadata

DIM, CHUNK = 128, 131_072


def generate(path: Path, n_rows: int) -> None:
    """Random uint8 rows, in the layout that `convert` writes."""
    rng = np.random.default_rng(0)
    for number in range(-(-n_rows // CHUNK)):
        (path / f"c/{number}").mkdir(parents=True)
        rng.bit_generator.random_raw(CHUNK * DIM // 8).tofile(path / f"c/{number}/0")
    (path / "zarr.json").write_text(json.dumps(array_metadata((n_rows, DIM), (CHUNK, DIM), np.dtype("u1"), [])))


def watch(client: Any) -> Any:
    """Returns a function that checks that no worker was paused or replaced, and gives their peak memory."""
    workers = set(client.nthreads())

    def check() -> float:
        logs = [message for entries in client.get_worker_logs().values() for _, message in entries]
        changes = [event for _, event in client.get_events("all") if event.get("action") == "remove-worker"]
        assert set(client.nthreads()) == workers and not changes and not any("Pausing" in line for line in logs)
        return max(client.run(peak_gib).values())

    return check


def measure(folder: str, n_rows: int, n_workers: int) -> dict[str, Any]:
    corpus, queries = Path(folder, "corpus.zarr"), np.random.default_rng(1).integers(0, 256, (1024, DIM), np.uint8)
    with (
        local_cluster(n_workers, "1GiB", threads_per_worker=1) as client,
        tempfile.TemporaryDirectory(dir=folder) as out,
    ):
        check = watch(client)
        Index.build(queries, f"{out}/warm", f"{folder}/model.npz", shard_rows=64, client=client).search(queries)
        build = timed(lambda: Index.build(corpus, f"{out}/index", f"{folder}/model.npz", client=client))
        index = Index.open(f"{out}/index", client=client)
        search = timed(lambda: index.search(queries, 100))
        hits = index.search(queries[:64], 10, rerank=200)
        row = {"rows": n_rows, "workers": n_workers, "build_s": build, "search_s": search}
        row |= {"ns_per_row": 1e9 * (build + search) / n_rows, "worker_GiB": check(), "driver_GiB": peak_gib()}
        assert np.array_equal(hits.rows, Index.open(f"{out}/index").search(queries[:64], 10, rerank=200).rows)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "millions", type=int, nargs="*", default=[1, 10, 100], help="corpus sizes; each million takes 128 MB"
    )
    rows = []
    for millions in parser.parse_args().millions:
        with tempfile.TemporaryDirectory() as folder:
            generate(Path(folder, "corpus.zarr"), millions * 10**6)
            train(f"{folder}/corpus.zarr", "itq", 64, sample=2000, output=f"{folder}/model.npz")
            rows.append(in_process(__spec__.name, "measure", folder, millions * 10**6, 2))
    show("ITQ, 64 bits, d=128 uint8; 1,024 queries, k=100; no worker was paused or killed", rows)


if __name__ == "__main__":
    main()
