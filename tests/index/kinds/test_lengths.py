"""An index refuses, or warns once, where its model cannot serve its metric. Any other warning fails a test."""

import numpy as np
import pytest
from format_1 import in_format
from helpers import run

from distimvh import DistimvhWarning, Index, InputError, evaluate, train

METHODS = ["itq", "imh-cells"]


def unit(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def uneven(X):
    return unit(X) * np.random.default_rng(0).uniform(1, 3, (len(X), 1)).astype(np.float32)


@pytest.fixture(scope="module")
def models(X):
    return {method: train(unit(X), method) for method in METHODS}


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize("method", METHODS)
def test_unit_rows_and_queries_are_well(path, X, Q, models, method, metric):
    index = Index.build(unit(X), path, models[method], metric=metric)
    assert index.add(unit(Q[::6])) == 12  # All of one class.
    for queries in (unit(Q), -unit(Q), unit(Q)[0], np.zeros(24)):
        assert Index.open(path).search(queries).rows.shape[1] == 10


@pytest.mark.parametrize("length", [0.01, 500])
@pytest.mark.parametrize("method", METHODS)
def test_any_one_length_is_well_for_cosine(path, X, Q, method, length):
    rows, queries = length * unit(X + 1), length * unit(Q + 1)
    Index.build(rows, path, train(rows, method), metric="cosine")
    for some in (queries, *queries[:20]):
        assert Index.open(path).search(some).rows.shape[1] == 10


@pytest.mark.parametrize("method", METHODS)
def test_rows_of_unequal_length_are_refused_under_ip(tmp_path, path, X, Q, method):
    a_few_long = unit(X) * np.where(np.arange(len(X)) % 40, 1, 3)[:, None]
    for rows in (uneven(X), a_few_long):
        with pytest.raises(InputError, match=r"lengths from.*--method nearest"):
            Index.build(rows, path, method=method, metric="ip")
        assert not path.exists()
    index = Index.build(unit(X), path, method=method, metric="ip")
    for rows in (uneven(Q), 2 * unit(Q)):
        with pytest.raises(InputError, match="--method nearest"):
            index.add(rows)
    index.retrain(method="nearest")
    assert index.add(uneven(Q)) == len(Q)
    with pytest.raises(InputError, match="lengths from"):
        index.retrain(method=method)
    assert index.model.method == "nearest"


@pytest.mark.parametrize("method", METHODS)
def test_queries_of_any_length_find_the_largest_products(path, X, Q, method):
    rows, queries = 5 * unit(X), 100 * uneven(Q)
    found = Index.build(rows, path, method=method, metric="ip").search(queries, rerank=150).rows
    assert (found[:, :, None] == np.argsort(-queries @ rows.T)[:, None, :10]).any(axis=2).mean() > 0.85


def test_an_index_that_an_earlier_release_built_for_ip_answers_and_grows(path, X, Q, models, any_lengths):
    with pytest.warns(DistimvhWarning):
        Index.build(uneven(X), path, models["itq"], metric="ip")
    index = in_format(1, path)
    assert index.search(unit(Q)).rows.shape == (len(Q), 10)
    with pytest.warns(DistimvhWarning, match="the rows have lengths from.*--method nearest"):
        assert index.add(uneven(Q)) == len(Q)


@pytest.mark.parametrize("method", METHODS)
def test_rows_of_unequal_length_warn_once(tmp_path, X, Q, models, method):
    metric, remedy = "cosine", "train --metric cosine"
    with pytest.warns(DistimvhWarning, match=f"the rows have lengths from.*{remedy}") as caught:
        index = Index.build(uneven(X), tmp_path / "uneven", models[method], metric=metric)
    assert len(caught) == 1
    assert index.add(uneven(Q)) == len(Q)
    Index.build(unit(X), tmp_path / "unit", models[method], metric=metric)
    with pytest.warns(DistimvhWarning, match="the rows have length"):
        Index.open(tmp_path / "unit").add(100 * unit(Q))


@pytest.mark.parametrize("scale", [uneven, lambda Q: 100 * unit(Q), lambda Q: unit(Q) / 100, lambda Q: unit(Q)[0] / 9])
@pytest.mark.parametrize("method", METHODS)
def test_queries_of_other_lengths_warn_once(path, X, Q, models, method, scale):
    Index.build(unit(X), path, models[method], metric="cosine")
    index = Index.open(path)
    with pytest.warns(DistimvhWarning, match=f"the queries have length.*distimvh retrain {path}") as caught:
        index.search(scale(Q))
    assert len(caught) == 1
    index.delete(rows=[0])
    index.search(scale(Q))


def test_unit_queries_warn_among_long_rows(path, X, Q):
    rows = 100 * unit(X)
    Index.build(rows, path, train(rows, "itq"), metric="cosine")
    with pytest.warns(DistimvhWarning, match="length 1, unlike the rows"):
        Index.open(path).within(unit(Q))


def test_one_long_query_warns_where_the_mean_tells_the_length(path, X, Q):
    rows, query = 500 * unit(np.abs(X) + 2), 500 * unit(np.abs(Q) + 2)[0]
    Index.build(rows, path, train(rows, "itq"), metric="cosine")
    Index.open(path).search(query)
    with pytest.warns(DistimvhWarning, match="unlike the rows that the model was trained on"):
        Index.open(path).search(100 * query)


def test_a_query_is_compared_with_earlier_ones(path, X, Q, models):
    Index.build(unit(X), path, models["itq"], metric="cosine")
    index = Index.open(path)
    index.search(unit(Q)[0])
    with pytest.warns(DistimvhWarning, match="length 2, where earlier vectors had 1"):
        index.search(2 * unit(Q)[1])


def test_evaluate_warns_too(path, X, Q, models):
    index = Index.build(unit(X), path, models["itq"], metric="cosine")
    with pytest.warns(DistimvhWarning, match="the queries have lengths"):
        evaluate(index, uneven(Q))


def test_ip_in_cells_needs_unit_length(path, X):
    with pytest.warns(DistimvhWarning, match="length 5, not 1.*ip"):
        Index.build(5 * unit(X), path, train(5 * unit(X), "imh-cells"), metric="ip")


def test_a_model_for_cosine_warns_under_l2(path, X):
    with pytest.warns(DistimvhWarning, match="ignores length.*build with --metric cosine"):
        Index.build(uneven(X), path, train(X, "itq", metric="cosine"))


def test_rows_are_judged_beyond_the_first_part(tmp_path, path, X, models):
    (tmp_path / "parts").mkdir()
    for number, rows in enumerate(np.split(unit(X), 10)):
        np.save(tmp_path / f"parts/{number}.npy", rows * (1 + number // 7))
    with pytest.warns(DistimvhWarning, match="lengths from 1 to 2"):
        Index.build(tmp_path / "parts", path, models["itq"], metric="cosine")


@pytest.mark.filterwarnings("always::distimvh.DistimvhWarning")
def test_the_command_line_warns_on_standard_error(tmp_path, base, path, X, models):
    models["itq"].save(tmp_path / "m.npz")
    np.save(base, uneven(X))
    built = run("build", base, path, "--model", tmp_path / "m.npz", "--metric", "cosine")
    for result in (built, run("search", path, base)):
        assert result.stderr.count("distimvh retrain") == 1
        assert "retrain" not in result.stdout
