import json
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, run, summary, true_distances
from sklearn.metrics import average_precision_score

from distimvh import ITQ, Index, InputError, compare, evaluate, make_hasher, tune
from distimvh.sources.vectors import as_vectors
from distimvh.workflows.trials import Experiment, Trial, run_trial

(IMAGE, LABELS), (TEXT, _) = blobs(500, 20), blobs(500, 8, seed=1, spread=0.4)


def test_a_comparison_equals_the_steps_done_by_hand(path, compute):
    queries, rest = map(np.sort, np.split(np.random.default_rng(3).permutation(500), [100]))
    index = Index.build(IMAGE[rest], path, ITQ(8, random_state=3).fit(IMAGE[rest]))
    hashed, exact = compare(IMAGE, labels=LABELS, methods="itq", n_bits=8, seeds=3, **compute).summary()
    assert hashed["map"] == pytest.approx(
        evaluate(index, IMAGE[queries], labels=LABELS[rest], query_labels=LABELS[queries]).map
    )
    distances = true_distances(IMAGE[rest], IMAGE[queries], "l2")
    expected = np.mean(
        [average_precision_score(LABELS[rest] == LABELS[q], -d) for q, d in zip(queries, distances, strict=True)]
    )
    assert exact["map"] == pytest.approx(expected, abs=1e-5)
    hashed, exact = compare(IMAGE, methods="itq", n_bits=8, seeds=3, **compute).summary()
    assert (hashed["map"], exact["map"]) == pytest.approx((evaluate(index, IMAGE[queries]).map, 1))


def test_the_exact_scan_is_scored_and_not_assumed():
    experiment = Experiment({"default": as_vectors(IMAGE)}, None, "imh", 1000, "l2", 1)
    split = experiment.split(0)
    order = true_distances(IMAGE[split.database], IMAGE[split.queries], "l2").argsort(axis=1)
    for rank in (1, 4):  # The only relevant row is the nearest, or the fourth.
        result = run_trial(experiment, Trial("exact", None, 0, {}), split.database[order[:, rank - 1, None]])
        assert result["scores"][""]["map"] == pytest.approx(1 / rank)


def test_two_views_with_and_without_labels():
    views = {"image": IMAGE, "text": TEXT}
    rows = compare(views, labels=LABELS, methods=["imvh", "lsh"], n_bits=16, seeds=[0, 1]).summary()
    assert [row["method"] for row in rows if row["direction"] == "text→image"] == ["imvh"]
    assert [row["method"] for row in rows if row["direction"] == "text→text"] == ["imvh", "lsh", "exact"]
    paired = compare({"a": IMAGE, "b": IMAGE[:, ::-1]}, n_bits=16, seeds=0)
    assert "own pair" in paired.protocol and not paired.failures
    assert all((row["map"] > 0.5) == (row["method"] != "exact") for row in paired.summary())


def test_it_resumes_sweeps_plots_and_survives_a_failure(tmp_path, base):
    out, plots = tmp_path / "out", tmp_path / "plots"
    command = (
        "compare",
        base,
        "--methods",
        "pcah,agh",
        "--bits",
        "8,32",
        "--seeds",
        "0,1",
        "--sweep",
        "n_anchors=60,90",
        "-o",
        out,
    )
    first = run(*command, "--plots", plots, code=1)
    assert "pcah can supply at most 24 bits" in first.stderr and "n_anchors=90" in first.stdout
    table = pd.read_csv(out / "results.csv")
    assert table["method"].tolist() == ["pcah", *["agh"] * 4, "exact"] and table["map_spread"].notna().all()
    assert len(json.loads((out / "results.json").read_text())["runs"]) == 14
    assert {"map.png", "precision-recall-8.png", "recall-32.png", "sweep-n_anchors.png"} <= {
        file.name for file in plots.iterdir()
    }
    again = run(*command, code=1)
    assert "compare: 2/2 runs" in again.stderr and again.stdout == first.stdout
    np.save(base, np.load(base)[::-1])
    assert "compare: 14/14 runs" in run(*command, code=1).stderr
    with pytest.raises(InputError, match="has a setting 'colour'"):
        compare(base, methods="itq", sweep={"colour": [1]})


def test_evaluate_draws_its_curves(tmp_path, index, Q):
    evaluate(index, Q, plots=tmp_path / "plots")
    assert [file.read_bytes()[1:4] for file in (tmp_path / "plots").iterdir()] == [b"PNG"] * 4


def test_the_commands_that_tune_prints_reach_the_target_on_fresh_queries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = blobs(6500, 24)[0]
    np.save("my corpus.npy", X[:6000])
    np.save("q.npy", X[6000:])
    tuning = summary("tune", "my corpus.npy", "--recall", 0.8, "--bits", "32,64")
    assert {candidate["method"] for candidate in tuning["candidates"]} == {"nearest", "itq", "imh-cells"}
    building, searching = map(shlex.split, tuning["commands"])
    run(*building[1:])
    run(*(word.replace("QUERIES", "q.npy") for word in searching[1:]), "-o", "hits.npz")
    truth = true_distances(X[:6000], X[6000:], "l2").argsort(axis=1)[:, :10]
    assert 0.78 < (np.load("hits.npz")["rows"][:, :, None] == truth[:, None]).any(axis=2).mean() < 0.85


def test_a_target_out_of_reach_gives_the_best(tmp_path, base, Q, compute):
    tuning = tune(
        base, 0.99, queries=Q, methods="itq", n_bits=[4, 16], max_rerank=20, scratch=tmp_path / "scratch", **compute
    )
    assert not tuning.best.met and tuning.best.n_bits == 16 and not list((tmp_path / "scratch").iterdir())
    assert "Nothing reaches 0.99" in run("tune", base, "--recall", 0.99, "--bits", 4, "--max-rerank", 20, code=1).stdout


@pytest.mark.parametrize("method", ["imh", "nearest"])
def test_a_comparison_scores_the_hits_of_the_real_search(path, method):
    X, labels = blobs(500, 12, spread=3)
    queries, rest = map(np.sort, np.split(np.random.default_rng(0).permutation(500), [100]))
    bits = None if method == "nearest" else 8
    index = Index.build(X[rest], path, make_hasher(method, bits, random_state=0).fit(X[rest]))
    hashed, exact = compare(X, labels=labels, methods=method, n_bits=bits, seeds=0).summary()
    nearest_rows = true_distances(X[rest], X[queries], "l2").argsort(axis=1)[:, :10]
    slack = 0.01 if method == "nearest" else 1e-9  # Its probes are calibrated on the rows of each index.
    for row, hits in ((hashed, index.search(X[queries], 10).rows), (exact, nearest_rows)):
        expected = np.mean(labels[rest][hits] == labels[queries, None])
        assert row["search_precision_at_10"] == pytest.approx(expected, abs=slack)


def test_nearest_stands_beside_the_default_methods_within_each_view():
    comparison = compare({"image": IMAGE[:150], "text": TEXT[:150]}, labels=LABELS[:150], n_bits=4, seeds=0)
    rows = {row["direction"]: row for row in comparison.summary() if row["method"] == "nearest"}
    assert list(rows) == ["image→image", "text→text"] and "nearest: cannot search across views" in comparison.protocol
    assert rows["text→text"]["bits"] is None and rows["text→text"]["search_precision_at_10"] > 0.3


def test_inner_products_of_unequal_rows_are_compared():
    X = IMAGE * np.linspace(1, 5, 500, dtype=np.float32)[:, None]
    rows = compare(X, methods=["itq", "nearest"], n_bits=160, seeds=0, metric="ip").summary()
    short, nearest, exact = (row["search_precision_at_10"] for row in rows)
    assert short < 0.9 < nearest and exact == 1


def test_the_partner_is_sought_among_the_hits_of_the_real_search(path):
    hasher = make_hasher("cca-itq", 4, random_state=0).fit({"image": IMAGE, "text": TEXT})
    index = Index.build(IMAGE, path, hasher, view="image")
    found = (index.search(TEXT, 10, view="text").rows == np.arange(500)[:, None]).any(axis=1)
    scores = evaluate(index, TEXT, view="text", labels=LABELS, query_labels=LABELS)
    assert scores.search_partner_recall_at_10 == pytest.approx(found.mean())
