"""mAP beside the published figures and beside the real search's precision@10, and the cost of training IMVH."""

import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pyarrow import parquet

from benchmarks.common import against, best_times, folder_from, in_process, peak_gib, show, timed
from distimvh import IMVH, Index, compare, evaluate
from distimvh.metrics.protocols import PROTOCOLS
from distimvh.sources.tables.label_files import as_labels
from tests.public_data import DataSet, cross_modal, load_set, single_view

TABLE_1 = {24: (0.2504, 0.1948), 48: (0.2715, 0.2084), 64: (0.2719, 0.2168)}
POSTER = {  # CIFAR-10, by bits: k-means anchors, then random ones.
    "imh-le": {32: (0.1748, 0.1620), 64: (0.1820, 0.1698), 96: (0.1856, 0.1702)},
    "imh-tsne": {32: (0.1838, 0.1726), 64: (0.1904, 0.1693), 96: (0.1941, 0.1721)},
}


def pair(values: Any) -> str | None:
    return None if values is None else " / ".join(f"{value:.3f}" for value in values)


def load_labelled(name: str) -> DataSet:
    """A public data set, or the glosses with their categories."""
    if name != "glosses":
        return load_set(name)
    folder = folder_from("DISTIMVH_EMBEDDINGS")
    categories = parquet.read_table(folder / "glosses.parquet")["category"].to_pylist()
    return {"X": np.load(folder / "glosses.npy")}, as_labels(categories, len(categories), name)


def _cross(method: str, bits: int, name: str, protocol: str, published: Any, floor: Any) -> dict[str, Any]:
    scores = cross_modal(method, bits, load_set(name), protocol)
    row = {"method": method, "bits": bits, "data": name, "protocol": protocol, "published": pair(published)}
    return row | {
        "measured": pair(scores),
        "floor": pair(floor),
        "met": floor and ("yes" if all(scores >= floor) else "NO"),
    }


def paper() -> None:
    rows = [
        _cross("imvh-paper", bits, "wiki", "imvh-paper", p, (p[0] - 0.015, p[1] - 0.015)) for bits, p in TABLE_1.items()
    ]
    show("imvh-paper, image→text / text→image", [*rows, _cross("imvh-paper", 64, "wiki", "held-out", None, None)])


def imh() -> None:
    sets = {name: load_set(name) for name in ("mnist", "cifar10_gist")}
    cases: list[Any] = [("imh", 64, "mnist", "kmeans", None, 0.83), ("imh", 64, "cifar10_gist", "kmeans", None, 0.195)]
    cases += [("imh-le", 64, "mnist", "kmeans", None, 0.40), ("imh-tsne", 64, "mnist", "kmeans", None, 0.70)]
    for method, table in POSTER.items():
        for bits, (kmeans, random) in table.items():
            cases += [(method, bits, "cifar10_gist", "kmeans", kmeans, kmeans - 0.012)]
            cases += [(method, bits, "cifar10_gist", "random", random, None)]
    rows = [
        {"method": method, "bits": bits, "data": name, "anchors": anchors, "published": published}
        | against(single_view(method, bits, sets[name], anchors=anchors), floor)
        for method, bits, name, anchors, published, floor in cases
    ]
    show("IMH protocol", rows)


def nearest(names: Sequence[str] = ("mnist", "cifar10_gist", "glosses")) -> None:
    """What `imh` is up against: the precision by class of the default index's first ten hits."""
    rows = []
    for name in names:
        views, labels = load_labelled(name)
        split = PROTOCOLS["imh"](len(labels), 0)
        known: dict[str, Any] = {"labels": labels.take(split.database), "query_labels": labels.take(split.queries)}
        with TemporaryDirectory() as folder:
            index = Index.build(views["X"][split.database], Path(folder, "index"))
            scores = evaluate(index, views["X"][split.queries], k=10, **known)
        rows.append({"data": name, "precision@10": scores.search_precision_at_10})
    show("nearest by class, imh protocol, seed 0", rows)


def two_views() -> None:
    """Both ends of the ranking by class across views, where `nearest` cannot search."""
    rows = []
    for name in ("wiki", "corel5k"):
        views, labels = load_set(name)
        for row in compare(views, labels=labels, methods=["cca-itq", "imvh"], n_bits=64, seeds=0).summary():
            if len(set(row["direction"].split("→"))) == 2:
                case = {"data": name, "direction": row["direction"], "method": row["method"]}
                rows.append(case | {"mAP": row["map"], "precision@10": row["search_precision_at_10"]})
    show("By class, held-out protocol, seed 0", rows)


def generated_pairs(n: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The shape of the paper's Flickr set: 500 and 1,000 dimensions, and ten overlapping labels."""
    rng = np.random.default_rng(0)
    labels = (rng.random((n, 10)) < 0.1) | np.eye(10, dtype=bool)[rng.integers(0, 10, n)]
    views = {name: rng.standard_normal((n, dim), np.float32) for name, dim in (("image", 500), ("text", 1000))}
    for X in views.values():
        X += labels.astype(np.float32) @ (0.15 * rng.standard_normal((10, X.shape[1]), np.float32))
    return views, labels


def train_generated(n: int) -> tuple[float, float]:
    IMVH(64).fit(*generated_pairs(200))
    views, labels = generated_pairs(n)
    return timed(lambda: IMVH(64, random_state=0).fit(views, labels)), peak_gib()


def cost() -> None:
    views, labels = load_set("wiki")
    views, labels, A = (
        {name: X[:2000] for name, X in views.items()},
        labels.take(np.arange(2000)),
        np.ones((2000, 2000), "f4"),
    )
    B = A.copy()
    ours, products = best_times(
        lambda: IMVH(64, random_state=0).fit(views, labels), lambda: [A @ B is A for _ in range(50)], repeats=2
    )
    (tenth, _), (whole, peak) = (in_process(__spec__.name, "train_generated", n) for n in (18_658, 186_577))
    rows = [
        {"what": f"2,000 Wiki pairs ({ours:.2f} s) over 50 products ({products:.2f} s)"}
        | against(ours / products, ceiling=1),
        {"what": f"186,577 pairs ({whole:.1f} s) over a tenth ({tenth:.1f} s)"} | against(whole / tenth, ceiling=12),
        {"what": "peak GiB at 186,577 pairs, the data included"} | against(peak, ceiling=6),
    ]
    show("The cost of training imvh, 64 bits", rows)


if __name__ == "__main__":
    parts = {"paper": paper, "imh": imh, "nearest": nearest, "two-views": two_views, "cost": cost}
    for part in sys.argv[1:] or parts:
        parts[part]()
