"""Corpora and queries made from real rows, on which rows taken as queries would misjudge the recall."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from distimvh import Index

N_ROWS, N_QUERIES, N_REGIONS = 36_000, 600, 20


@dataclass(frozen=True)
class Case:
    """A search with no settings but `options`. Only the `eligible` rows are right answers."""

    name: str
    index: Index
    rows: np.ndarray
    queries: np.ndarray
    eligible: np.ndarray | None = None
    options: dict[str, Any] = field(default_factory=dict)


def distances(rows: np.ndarray, queries: np.ndarray, metric: str) -> np.ndarray:
    """[query, row] in float64, as the index reports them."""
    rows, queries = rows.astype(np.float64), queries.astype(np.float64)
    if metric == "cosine":
        rows, queries = (each / np.linalg.norm(each, axis=1, keepdims=True).clip(1e-300) for each in (rows, queries))
    products = queries @ rows.T
    if metric != "l2":
        return (metric == "cosine") - products
    return np.sqrt((np.square(queries).sum(axis=1)[:, None] + np.square(rows).sum(axis=1) - 2 * products).clip(0))


def hard_cases(base: np.ndarray, queries: np.ndarray, metric: str, folder: Path, seed: int = 0) -> Iterator[Case]:
    rng = np.random.default_rng(seed)
    base, fresh = base[rng.permutation(len(base))[:N_ROWS]].astype(np.float32), queries[:N_QUERIES].astype(np.float32)
    usual = np.median(np.partition(distances(base, base[:200], "l2"), 1, axis=1)[:, 1])  # To a row's nearest other.

    def shaken(rows: np.ndarray, share: float) -> np.ndarray:
        return (rows + rng.normal(0, share * usual / rows.shape[1] ** 0.5, rows.shape)).astype(np.float32)

    def build(rows: np.ndarray, **options: Any) -> Index:
        name = f"{metric}-{len(list(folder.iterdir()))}"
        np.save(source := folder / f"{name}.npy", rows)
        return Index.build(source, folder / name, metric=metric, **options)

    regions = distances(base[:N_REGIONS], base, "cosine").argmin(axis=1)
    index = build(base, items={"id": np.arange(len(base)), "region": regions})
    yield Case("new queries", index, base, fresh)
    yield Case("queries near rows", index, base, shaken(base[:N_QUERIES], 0.5))
    yield Case("queries midway between rows", index, base, (base[:N_QUERIES] + base[-N_QUERIES:]) / 2)
    yield Case("queries with heavy noise", index, base, shaken(fresh, 2))
    inside, outside = queries[distances(base[:N_REGIONS], queries, "cosine").argmin(axis=1) < 6], regions >= 6
    inside, where = inside[:N_QUERIES].astype(np.float32), {"where": "region>=6"}
    yield Case("own region filtered out", index, base, inside, outside, where)
    yield Case("the same with --rerank 400", index, base, inside, outside, where | {"rerank": 400})
    yield Case("one other region kept", index, base, inside, regions == 6, {"where": "region=6"})
    index.delete(where="region<6")
    yield Case("own region deleted", index, base, inside, outside)

    index, rows = build(base[outside]), np.vstack([base[outside], base[~outside]])
    index.add(base[~outside])
    yield Case("own region added later", index, rows, inside)

    rows = shaken(np.repeat(base[: len(base) // 12], 12, axis=0), 0.2)
    yield Case("families of 12", build(rows), rows, fresh)

    rows = np.vstack([base[: len(base) // 2], base[: len(base) * 9 // 20]])
    yield Case("exact copies", index := build(rows), rows, fresh)
    index.delete(rows=np.arange(len(base) // 2, len(rows)))
    index.compact()
    yield Case("exact copies deleted", index, rows, fresh, np.arange(len(rows)) < len(base) // 2)

    rows = shaken(np.repeat(base[: len(base) // 8], 8, axis=0), 0.01)
    yield Case("families finer than the codes", index := build(rows), rows, fresh)
    yield Case("queries in those families", index, rows, shaken(rows[: 8 * N_QUERIES : 8], 0.01))

    rows = np.vstack([base[300:], shaken(np.tile(base[0], (300, 1)), 0.01)])
    yield Case("queries in one small crowd", build(rows), rows, shaken(np.tile(base[0], (N_QUERIES, 1)), 0.01))
