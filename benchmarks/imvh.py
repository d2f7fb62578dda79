"""`imvh` with labels, with pairs and with both: tie-aware mAP, partners, what the cuts add, and encoding speed."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import against, best_times, folder_from, show
from benchmarks.quality import load_labelled, pair
from distimvh import IMVH, make_hasher
from distimvh.encoding.encoder import Encoder
from distimvh.encoding.model import Model
from distimvh.hashers.imvh.classifier import fit_classifier
from distimvh.metrics.protocols import PROTOCOLS
from distimvh.metrics.relevance import label_counts, mean_average_precision
from distimvh.sources.tables.labels import Labels
from tests.public_data import DataSet, load_set

SEEDS = {"held-out": (0, 1, 2), "imvh-paper": (0, 1, 2), "supervised": (0,)}
CASES = [  # Data, protocol, whether labels are given, and the floor.
    ("wiki", "held-out", False, (0.250, 0.203)),
    ("corel5k", "held-out", False, (0.168, 0.138)),
    ("glosses", "supervised", True, (0.44,)),
    ("mnist", "supervised", True, (0.935,)),
    ("wiki", "held-out", True, (0.299, 0.228)),
    ("corel5k", "held-out", True, (0.261, 0.203)),
    ("wiki", "imvh-paper", True, (0.30, 0.45)),
]


def _by_hamming(asked: np.ndarray, stored: np.ndarray, asked_labels: Labels, stored_labels: Labels) -> float:
    codes = np.packbits(asked > 0, axis=1), np.packbits(stored > 0, axis=1)
    return mean_average_precision(label_counts(codes[1], stored_labels, codes[0], asked_labels))


def _by_product(asked: np.ndarray, stored: np.ndarray, asked_labels: Labels, stored_labels: Labels) -> float:
    shared = (asked_labels.matrix() @ stored_labels.matrix().T).toarray() > 0
    relevant = np.take_along_axis(shared, np.argsort(-asked @ stored.T), axis=1)[shared.any(axis=1)]
    precision = np.cumsum(relevant, axis=1) / np.arange(1, len(stored) + 1)
    return float(np.mean(np.sum(precision, axis=1, where=relevant) / relevant.sum(axis=1)))


def scores(data: DataSet, protocol: str, has_labels: bool, **params: Any) -> np.ndarray:
    """The mAP of the codes and of the real values, (2, directions), as a mean over the protocol's seeds."""
    (views, labels), found = data, []
    for seed in SEEDS[protocol]:
        split = PROTOCOLS[protocol](len(labels), seed)
        training = {name: X[split.training] for name, X in views.items()}
        hasher = IMVH(64, random_state=seed, **params).fit(
            training, labels.take(split.training) if has_labels else None
        )
        asked, stored = (
            [hasher.embed(X[rows], name) for name, X in views.items()] for rows in (split.queries, split.database)
        )
        known = labels.take(split.queries), labels.take(split.database)
        rankings: list[Callable[..., float]] = [_by_hamming, _by_product]
        found.append([[rank(a, b, *known) for a, b in zip(asked, stored[::-1], strict=True)] for rank in rankings])
    return np.mean(found, axis=0)


def quality() -> None:
    rows = []
    for name, protocol, has_labels, floor in CASES:
        data = load_labelled(name)
        codes, reranked = scores(data, protocol, has_labels)
        gain = codes - scores(data, protocol, has_labels, n_inner=0)[0] if has_labels else None
        case = {"data": name, "protocol": protocol, "labels": has_labels}
        figures = {"mAP": codes, "re-ranked": reranked, "cuts add": gain, "floor": floor}
        rows.append(case | {key: pair(value) for key, value in figures.items()} | {"met": all(codes >= floor)})
    show("imvh at 64 bits; with two views, image→text / text→image", rows)


def control() -> None:
    """What a learnt code must beat: a random balanced word for each class, summed by `imvh`'s own logits."""
    rows = []
    for name in ("wiki", "corel5k"):
        (views, labels), found = load_set(name), []
        for seed in SEEDS["held-out"]:
            split, rng = PROTOCOLS["held-out"](len(labels), seed), np.random.default_rng(seed)
            targets = labels.take(split.training).matrix().toarray()
            words = rng.permuted(np.resize([1.0, -1.0], (64, targets.shape[1])), axis=1).T
            values = []
            for X in (X.astype(np.float32) for X in views.values()):
                classifier = fit_classifier(X[split.training], targets, np.arange(len(targets)), "auto", False, rng)
                values.append(classifier.logits(X) @ words)
            known = labels.take(split.queries), labels.take(split.database)
            found.append([_by_hamming(a[split.queries], b[split.database], *known) for a, b in (values, values[::-1])])
        rows.append({"data": name, "mAP": pair(np.mean(found, axis=0))})
    show("Random class codewords, held-out", rows)


def _top_10(products: np.ndarray, partners: np.ndarray) -> float:
    """The share of queries whose partner is in the top 10, over all orders of ties."""
    own = products[np.arange(len(products)), partners][:, None]
    return float(np.mean(np.clip((10 - np.sum(products > own, axis=1)) / np.sum(products == own, axis=1), 0, 1)))


def partners() -> None:
    """Each held-out headword seeks its own gloss among all the held-out ones."""
    folder = folder_from("DISTIMVH_EMBEDDINGS")
    words = np.load(folder / "headwords.npy")
    glosses = np.load(folder / "glosses.npy")[: len(words)]
    split = PROTOCOLS["held-out"](len(words), 0)
    asked, stored = words[split.queries], glosses[np.r_[split.queries, split.database]]
    own = np.arange(len(asked))
    rows: list[dict[str, Any]] = []
    for method in ("imvh", "cca-itq"):
        for n_bits in (64, 384):
            hasher = make_hasher(method, n_bits, random_state=0)
            hasher.fit({"word": words[split.training], "gloss": glosses[split.training]})
            U, V = hasher.embed(asked, "word"), hasher.embed(stored, "gloss")
            found = {"codes": _top_10(np.sign(U) @ np.sign(V).T, own), "re-ranked": _top_10(U @ V.T, own)}
            rows.append({"method": method, "bits": n_bits} | found)
    show(
        "Headword→gloss partner in the top 10",
        [*rows, {"method": "cosine", "re-ranked": _top_10(asked @ stored.T, own)}],
    )


def encoding() -> None:
    """Beside a kernel on 1,500 anchors in all 960 dimensions."""
    rng = np.random.default_rng(0)
    labels, centres = rng.integers(0, 20, 50_000), rng.standard_normal((20, 960), np.float32)
    X = centres[labels] + 3 * rng.standard_normal((len(labels), 960), np.float32)
    text = centres[labels, :32] + rng.standard_normal((len(labels), 32), np.float32)
    whole = Encoder(X.mean(axis=0), rng.standard_normal((1500, 64)), features="rbf", anchors=X[:1500], gamma=1e-4)
    rows, unprojected = [], Model({"image": whole}, "benchmark", {})
    for known in (labels[:5000], None):
        model = IMVH(features="kernel", random_state=0).fit({"image": X[:5000], "text": text[:5000]}, known).model_
        with threadpool_limits(1):
            ours, theirs = best_times(*(lambda m=m: m.encode(X, "image") for m in (model, unprojected)), repeats=3)
        rows.append({"labels": known is not None, "rows/s": len(X) / ours} | against(theirs / ours, 2))
    show("Encoding d=960, over an unprojected kernel", rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("quality", "control", "partners", "encoding"):
        {"quality": quality, "control": control, "partners": partners, "encoding": encoding}[part]()
