"""`duplicates` in a column's order and within equal keys, against its rule by brute force."""

import json

import numpy as np
import pyarrow as pa
import pytest
from helpers import run
from pyarrow import parquet
from scipy.spatial.distance import cdist

from distimvh import DistimvhError, Index, InputError
from distimvh.jobs.duplicates import pairs, stages, undecided
from distimvh.sources import base as sources

N, DIM, LIMIT = 900, 24, 20


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pairs, "_MOST_RANGE_ROWS", 350)
    monkeypatch.setattr(sources, "BLOCK_BYTES", 150 * 4 * DIM)
    monkeypatch.setattr(undecided, "_BATCH_ROWS", 200)


def make_items(rng):
    quality = rng.integers(40, size=N).astype(float)
    quality[rng.random(N) < 0.1] = np.nan
    lang = pa.array(rng.choice(["de", "en", "fr"], N), mask=rng.random(N) < 0.05)
    ids = [f"r{row}" for row in range(N)]
    return pa.table({"id": ids, "quality": pa.array(quality, mask=rng.random(N) < 0.1), "lang": lang})


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """A chain, a crowd, and many exact copies of a few rows."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("best")
    chain, crowd = np.cumsum(rng.normal(size=(500, DIM)), axis=0), 100 + rng.normal(size=(200, DIM))
    X = np.vstack([chain, crowd, 50 * rng.normal(size=(5, DIM))[rng.integers(5, size=200)]]).astype(np.float32)
    np.save(folder / "X.npy", X)
    items = make_items(rng)
    Index.build(folder / "X.npy", folder / "idx", items=items, shard_rows=400)
    return folder / "idx", cdist(X, X) <= LIMIT, items


def by_the_rule(is_near, items, sign=0, same=False, rows=range(N), since=0):
    """Return each dropped row's best kept row."""
    quality, lang = (
        np.nan_to_num(sign * items["quality"].to_numpy(), nan=np.inf if sign else 0),
        items["lang"].to_pylist(),
    )
    kept, dropped = [], {}
    for row in sorted(rows, key=lambda row: (row >= since, quality[row], row)):
        near = [other for other in kept if is_near[row, other] and (not same or lang[other] == lang[row] is not None)]
        if near and row >= since:
            dropped[row] = near[0]
        else:
            kept.append(row)
    return dict(sorted(dropped.items()))


@pytest.mark.parametrize(
    ("options", "sign"),
    [({"keep_lowest": "quality"}, 1), ({"same": "lang"}, 0), ({"keep_highest": "Quality", "same": "lang"}, -1)],
)
def test_the_rule_holds_on_chains_crowds_and_copies(corpus, options, sign):
    path, is_near, items = corpus
    found = Index.open(path).duplicates(LIMIT, columns="lang", **options).to_pydict()
    assert found["row"] == list(by_the_rule(is_near, items, sign, "same" in options))
    assert is_near[found["row"], found["kept_row"]].all() and not set(found["row"]) & set(found["kept_row"])
    assert found["kept_id"] == [f"r{row}" for row in found["kept_row"]]
    assert found["kept_lang"] == items["lang"].take(found["kept_row"]).to_pylist()
    assert (found["lang"] == found["kept_lang"]) == ("same" in options)


def test_the_filtered_rows_are_written_to_a_folder(corpus, tmp_path):
    path, is_near, items = corpus
    Index.open(path).duplicates(LIMIT, keep_highest="quality", where="lang=de", output=tmp_path / "out")
    rows = [row for row, lang in enumerate(items["lang"].to_pylist()) if lang == "de"]
    assert parquet.read_table(tmp_path / "out")["row"].to_pylist() == list(by_the_rule(is_near, items, -1, rows=rows))


def test_codes_keep_the_best_copy_and_all_older_rows(tmp_path):
    rng = np.random.default_rng(1)
    bits, items = (rng.random((30, 64)) < 0.5)[rng.integers(30, size=N)] ^ (rng.random((N, 64)) < 0.02), make_items(rng)
    index = Index.from_codes(bits[:100], tmp_path / "idx", items=items[:100])
    index.add(bits[100:], items=items[100:])
    found = index.duplicates(radius=2, keep_highest="quality", same="lang", since=1).to_pydict()
    expected = by_the_rule(cdist(bits, bits, "hamming") * 64 < 2.5, items, -1, same=True, since=100)
    assert dict(zip(found["row"], found["kept_row"], strict=True)) == expected
    index.duplicates(radius=2, keep_highest="quality", same="lang", since=1, delete=True, max_drop=1)
    assert index.get(where="id!=x").rows.tolist() == sorted(set(range(N)) - set(expected))


@pytest.mark.parametrize("radius", [2, 12], ids=["by sorting", "by lookup"])
def test_codes_pair_within_any_number_of_keys_in_a_few_tasks(tmp_path, radius, monkeypatch):
    rng, calls, find = np.random.default_rng(2), [], pairs.find_pairs
    bits = (rng.random((4, 64)) < 0.5)[rng.integers(4, size=N)] ^ (rng.random((N, 64)) < radius / 150)
    keys = pa.array(rng.integers(100, size=N).astype(str), mask=rng.random(N) < 0.1)
    items = make_items(rng).set_column(2, "lang", keys)
    index = Index.from_codes(bits[:500], tmp_path / "idx", items=items[:500])
    index.add(bits[500:], items=items[500:])
    index.delete(rows=range(20))
    monkeypatch.setattr(stages, "find_pairs", lambda *arguments: calls.append(find(*arguments)))
    found = index.duplicates(radius=radius, same="lang").to_pydict()
    expected = by_the_rule(cdist(bits, bits, "hamming") * 64 < radius + 0.5, items, same=True, rows=range(20, N))
    assert dict(zip(found["row"], found["kept_row"], strict=True)) == expected and len(expected) > 200
    assert len(calls) <= 3


def test_bad_columns_are_refused_and_no_rows_give_an_empty_table(corpus):
    index = Index.open(corpus[0])
    for option in ("keep_highest", "same", "columns"):
        with pytest.raises(InputError, match="no column 'score'"):
            index.duplicates(1, **{option: "score"})
    with pytest.raises(DistimvhError, match="not both"):
        index.duplicates(1, keep_highest="quality", keep_lowest="quality")
    assert len(index.duplicates(1, keep_highest="quality", where="lang=xx")) == 0


def test_without_a_threshold_pairs_at_several_distances_are_shown(corpus):
    shown = json.loads(run("duplicates", corpus[0], "--same", "lang", "--columns", "lang", "--json").stdout)["pairs"]
    assert len({pair["distance"] for pair in shown}) > 3
    assert all(pair["row"]["lang"] == pair["nearest"]["lang"] is not None for pair in shown)
    assert "--max-distance" in run("duplicates", corpus[0]).stdout.splitlines()[-1]
    run("duplicates", corpus[0], "--delete", code=2)
