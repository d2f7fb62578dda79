"""Every job on generated rows, on two workers of 2 GiB: none may be paused, and the driver's memory must be flat.

Each step runs on a tenth of the rows and then on all, each time with a new driver and new workers, and its result is
checked. With --folder, the inputs, the indexes and the figures stay there, and a rerun skips the finished steps. That
needs about 350 bytes of disk a row, and 2,000 during `clean`.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

import distimvh
from benchmarks.common import against, in_process, show
from benchmarks.corpus import COPY_DISTANCE, planted, read_rows
from benchmarks.nearest_at_scale import Rows, parts, prepared, run_step
from benchmarks.scale import CHUNK
from distimvh import Index

_N_TENANTS, _N_QUERIES, _N_LEAKED, _N_CHECKED = 500, 5000, 1000, 200
_K, _COMMUNITY_DISTANCE, _MIN_SIZE, _N_SAMPLED, _MARGIN = 1000, 80.0, 3, 10_000, 30.0


def vectors_of(folder: Path, rows: np.ndarray) -> np.ndarray:
    return np.vstack([read_rows(folder / "corpus.zarr", row, 1) for row in rows.tolist()])


def query_rows(n_rows: int) -> np.ndarray:
    """The rows that the queries are noisy copies of. The first of them are also leaked."""
    return np.random.default_rng(4).choice(n_rows, _N_QUERIES, replace=False)


def with_items(folder: Path, n_rows: int) -> Path:
    """Write the corpus, its items, the queries and the leaked rows, unless they are there.

    A row's id is its number, and its label says whether its first value is high. So neighbours mostly share a label.
    """
    if (prepared(folder, n_rows) / "inputs-written").exists():
        return folder
    rng, asked = np.random.default_rng(5), query_rows(n_rows)
    (folder / "items").mkdir(exist_ok=True)
    for start in range(0, n_rows, CHUNK):
        block = read_rows(folder / "corpus.zarr", start, min(CHUNK, n_rows - start))
        rows, labels = start + np.arange(len(block)), np.where(block[:, 0] > 128, "high", "low")
        items = {"id": rows, "label": labels, "tenant": rows % _N_TENANTS, "quality": rng.random(len(rows))}
        parquet.write_table(pa.table(items), folder / f"items/{start:012d}.parquet")
    originals = vectors_of(folder, asked)
    np.save(folder / "asked.npy", (originals + rng.normal(0, 8, originals.shape)).astype(np.float32))
    np.save(folder / "leaked.npy", (originals + rng.normal(0, 1, originals.shape))[:_N_LEAKED].astype(np.float32))
    asked_items = {"id": np.arange(_N_QUERIES), "tenant": asked % _N_TENANTS, "answer": asked}
    parquet.write_table(pa.table(asked_items), folder / "asked.parquet")
    (folder / "inputs-written").touch()
    return folder


def opened(folder: Path, client: Any) -> Index:
    return Index.open(folder / "index", client=client)


def written(folder: Path, *columns: str) -> list[np.ndarray]:
    """Return some columns of the last step's output."""
    return [column.to_numpy() for column in parquet.read_table(folder / "out", columns=list(columns)).columns]


def has_every_row(folder: Path, n_rows: int) -> bool:
    return np.array_equal(np.sort(written(folder, "row")[0]), np.arange(n_rows))


def build(folder: Path, client: Any) -> None:
    Index.build(folder / "corpus.zarr", folder / "index", items=folder / "items", client=client)


def check_build(folder: Path, n_rows: int) -> None:
    assert len(opened(folder, None)) == n_rows


def kmeans(folder: Path, client: Any) -> None:
    opened(folder, client).cluster(_K, centroids=folder / "out/_centroids.npy", output=folder / "out")


def check_kmeans(folder: Path, n_rows: int) -> None:
    """Some rows lie in the cluster of their nearest centroid."""
    assert has_every_row(folder, n_rows)
    rows, centroids = query_rows(n_rows)[:_N_CHECKED], np.load(folder / "out/_centroids.npy")
    distances = np.array([np.linalg.norm(centroids - vector, axis=1) for vector in vectors_of(folder, rows)])
    own = distances[np.arange(len(rows)), written(folder, "cluster")[0][rows]]
    np.testing.assert_allclose(own, distances.min(axis=1), rtol=1e-4, atol=1e-3)


def communities(folder: Path, client: Any) -> None:
    opened(folder, client).cluster(max_distance=_COMMUNITY_DISTANCE, min_size=_MIN_SIZE, output=folder / "out")


def check_communities(folder: Path, n_rows: int) -> None:
    assert has_every_row(folder, n_rows)
    members = parquet.read_table(folder / "out", columns=["cluster", "distance"]).drop_null()
    sizes = np.bincount(members["cluster"])
    assert sizes.min() >= _MIN_SIZE and (np.diff(sizes) <= 0).all()
    assert members["distance"].to_numpy().max() <= _COMMUNITY_DISTANCE


def sample(folder: Path, client: Any) -> None:
    opened(folder, client).sample(_N_SAMPLED, output=folder / "out")


def check_sample(folder: Path, n_rows: int) -> None:
    (rows,) = written(folder, "row")
    assert len(rows) == len(np.unique(rows)) == _N_SAMPLED


def outliers(folder: Path, client: Any) -> None:
    opened(folder, client).outliers(output=folder / "out")


def check_outliers(folder: Path, n_rows: int) -> None:
    """A row that lies far from the corpus's mean tends to lie far from its neighbours."""
    assert has_every_row(folder, n_rows)
    rows, scores = written(folder, "row", "score")
    places = query_rows(n_rows)
    lengths = np.linalg.norm(vectors_of(folder, rows[places]) - 128.0, axis=1)
    assert (scores > 0).all() and np.corrcoef(lengths, scores[places])[0, 1] > 0.05


def classify(folder: Path, client: Any) -> None:
    opened(folder, client).classify(label="label", output=folder / "out")


def check_classify(folder: Path, n_rows: int) -> None:
    assert has_every_row(folder, n_rows)
    votes = parquet.read_table(folder / "out", columns=["label", "predicted"])
    assert compute.equal(votes["label"], votes["predicted"]).to_numpy().mean() > 0.75


def export(folder: Path, client: Any) -> None:
    opened(folder, client).export(folder / "out", vectors=True)


def check_export(folder: Path, n_rows: int) -> None:
    assert _n_lines(folder) == n_rows
    _check_last_vectors(folder)


def clean(folder: Path, client: Any) -> None:
    options: dict[str, Any] = {"keep_highest": "quality", "same": "label", "against": folder / "leaked.npy"}
    options |= {"max_distance": COPY_DISTANCE, "items": folder / "items", "client": client}
    distimvh.clean(folder / "corpus.zarr", folder / "out", **options)


def check_clean(folder: Path, n_rows: int) -> None:
    """The leaked rows go, and so does one row for each planted copy, but for the few copies whose label differs."""
    dropped = parquet.read_table(folder / "out.dropped.parquet", columns=["row", "reason"])
    rows, reasons = (column.to_numpy() for column in dropped.columns)
    assert np.isin(query_rows(n_rows)[:_N_LEAKED], rows[reasons == "against"]).mean() >= 0.99
    assert 0.95 * len(planted(n_rows)) <= (reasons == "duplicate").sum() <= 1.01 * len(planted(n_rows))
    assert _n_lines(folder) + len(dropped) == n_rows
    _check_last_vectors(folder)


def _n_lines(folder: Path) -> int:
    return sum(parquet.read_metadata(part).num_rows for part in parts(folder / "out"))


def _check_last_vectors(folder: Path) -> None:
    lines = parquet.read_table(max(parts(folder / "out")))[-_N_CHECKED:]
    expected = vectors_of(folder, lines["id"].cast(pa.int64()).to_numpy())
    assert np.array_equal(np.stack(lines["vector"].to_numpy()), expected)


def _search(folder: Path, client: Any, k: int, **options: Any) -> None:
    index = opened(folder, client)
    index.search(folder / "asked.npy", k, query_items=folder / "asked.parquet", output=folder / "out", **options)


def same(folder: Path, client: Any) -> None:
    _search(folder, client, 10, same="tenant")


def check_same(folder: Path, n_rows: int) -> None:
    """Every hit is of its query's tenant, and the row that a query was made from is nearly always one."""
    queries, rows = written(folder, "query", "row")
    originals = query_rows(n_rows)[queries]
    assert len(rows) == 10 * _N_QUERIES and np.array_equal(rows % _N_TENANTS, originals % _N_TENANTS)
    assert (rows == originals).sum() >= 0.93 * _N_QUERIES


def negatives(folder: Path, client: Any) -> None:
    _search(folder, client, 5, positive="answer", margin=_MARGIN)


def check_negatives(folder: Path, n_rows: int) -> None:
    queries, rows = written(folder, "query", "row")
    assert len(rows) == 5 * _N_QUERIES
    asked, some = np.load(folder / "asked.npy")[queries], slice(5 * _N_CHECKED)
    floors = np.linalg.norm(asked[some] - vectors_of(folder, query_rows(n_rows)[queries[some]]), axis=1) + _MARGIN
    assert (np.linalg.norm(asked[some] - vectors_of(folder, rows[some]), axis=1) > floors - 1e-3).all()


class Step(NamedTuple):
    run: Callable[[Path, Any], None]
    check: Callable[[Path, int], None]


STEPS = {
    "build": Step(build, check_build),
    "kmeans": Step(kmeans, check_kmeans),
    "communities": Step(communities, check_communities),
    "sample": Step(sample, check_sample),
    "outliers": Step(outliers, check_outliers),
    "classify": Step(classify, check_classify),
    "export": Step(export, check_export),
    "clean": Step(clean, check_clean),
    "same": Step(same, check_same),
    "negatives": Step(negatives, check_negatives),
}


def run_job(step: str, folder: str) -> dict[str, float]:
    return run_step(step, folder, 2, False, {step: STEPS[step].run})


def measured(step: str, folder: Path, n_rows: int) -> dict[str, float]:
    """Run a step from its start with a driver of its own, check and remove its results, and print its figures."""
    shutil.rmtree(folder / ("index" if step == "build" else "out"), ignore_errors=True)
    figures = in_process(__spec__.name, "run_job", step, folder)
    print(f"{step}, {n_rows:,} rows:", ", ".join(f"{name} {value:.4g}" for name, value in figures.items()), flush=True)
    STEPS[step].check(folder, n_rows)
    shutil.rmtree(folder / "out", ignore_errors=True)
    return figures


def jobs(folder: Path, n_rows: int, steps: Sequence[str]) -> Rows:
    """Measure the `steps` that the folder's figures lack. All but `clean` need the index of `build`."""
    few, log = n_rows // 10, folder / "figures.json"
    figures = json.loads(log.read_text()) if log.exists() else {}
    for step in dict.fromkeys(["build", *steps] if set(steps) - {"clean"} else steps):
        for size in (size for size in (few, n_rows) if f"{step} {size}" not in figures):
            figures[f"{step} {size}"] = measured(step, with_items(folder / str(size), size), size)
            log.write_text(json.dumps(figures, indent=1))
        small, own = figures[f"{step} {few}"], figures[f"{step} {n_rows}"]
        line = {"step": step, **{name: own[name] for name in ("cpu_s", "worker_GiB", "driver_GiB")}}
        yield line | against(own["driver_GiB"] / small["driver_GiB"], ceiling=1.2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["jobs"])
    parser.add_argument("rows", nargs="?", type=float, default=10**7)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--folder", type=Path, help="where to work, in place of a temporary folder")
    arguments = parser.parse_args()
    if arguments.rows < 20 * _N_SAMPLED:
        parser.error(f"give at least {20 * _N_SAMPLED:,} rows")
    with tempfile.TemporaryDirectory() as name:
        n_rows, folder = int(arguments.rows), (arguments.folder or Path(name)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        title = f"jobs: {n_rows:,} rows. Measured is the driver's peak over that at a tenth of the rows"
        show(title, list(jobs(folder, n_rows, arguments.steps)))
