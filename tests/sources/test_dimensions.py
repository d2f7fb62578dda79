"""Which of a table's columns are its vectors: the same in every format, and never a wrong guess."""

import base64

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import run

from distimvh import Index, InputError, load_model, make_hasher, open_vectors, train

V = np.random.default_rng(0).normal(size=(40, 12)).round(4)
PRICES = np.random.default_rng(1).lognormal(5, 1, 40).round(2)
IDS = [f"doc-{row}" for row in range(40)]
NAMED = {f"f_{letter}": column for letter, column in zip("mlkjihgfedcb", V.T, strict=True)}
NUMBERED = {f"e{number}": column for number, column in enumerate(V.T)}
SIZES = {"width": 200 + np.arange(40), "height": 500 - np.arange(40)}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(columns, form="parquet", name="t", rows=slice(None)):
    """A file of this format, or a table of this library."""
    frame = pd.DataFrame(columns)[rows].reset_index(drop=True)
    if form in ("pandas", "polars", "arrow"):
        return {"pandas": pd.DataFrame, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}[form](frame)
    if form == "jsonl":
        frame.to_json(f"{name}.jsonl", orient="records", lines=True)
    else:
        getattr(frame, f"to_{form}")(f"{name}.{form}", index=False)
    return f"{name}.{form}"


def backwards(columns):
    return dict(reversed(columns.items()))


def assert_finds(index, queries, rows=range(40)):
    hits = index.search(queries, 1, rerank=len(index))
    assert hits.rows.ravel().tolist() == list(rows) and hits.distances.max() < 1e-3


each_form = pytest.mark.parametrize("form", ["csv", "parquet", "jsonl", "pandas", "polars", "arrow"])


@each_form
@pytest.mark.parametrize("pattern", ["e{}", "{}", "w2v_{}", "emb[{}]"])
def test_numbered_headings_alone_are_the_vector_in_their_numbers_order(form, pattern):
    numbered = sorted((pattern.format(number), column) for number, column in enumerate(V.T))
    source = table({"id": IDS, "price": PRICES} | dict(numbered) | {"pm25": PRICES, "doc_id": range(40)}, form)
    np.testing.assert_array_equal(open_vectors(source, header=True).load(), V)
    np.testing.assert_array_equal(open_vectors(source, header=True, keep_column="price").load(), np.c_[PRICES, V])


@each_form
@pytest.mark.parametrize(
    ("name", "values"),
    [("seen", 1_700_000_000 + np.arange(40)), ("cost", PRICES), ("price", V[:, 0]), ("stars", np.arange(40) % 3)],
    ids=["a time", "far larger", "by its heading", "whole numbers"],
)
def test_a_column_unlike_the_rest_is_refused_until_it_is_skipped_or_kept(form, name, values):
    source = table(NAMED | {name: values}, form)
    with pytest.raises(InputError, match=f"--skip-column {name} .* --keep-column {name} "):
        Index.build(source, "i")
    np.testing.assert_array_equal(open_vectors(source, skip_columns=name).load(), V)
    for kept in (name, "*"):
        np.testing.assert_array_equal(open_vectors(source, keep_column=kept).load(), np.c_[V, values])


@each_form
def test_two_series_of_headings_need_a_choice(form):
    source = table({f"{kind}_{n}": sign * V[:, n] for kind, sign in (("a", -1), ("b", 1)) for n in range(12)}, form)
    with pytest.raises(InputError, match=r"'b_0'.* and 7 more"):
        Index.build(source, "i", make_hasher("lsh", 8).fit(V))
    assert_finds(Index.build(open_vectors(source, skip_columns="a_*"), "i"), source)


def test_a_spoilt_or_unfit_dimension_is_named():
    source = table(NUMBERED | {"e3": ["failed"] * 40}, "csv")
    with pytest.raises(InputError, match="'e3' is headed like a dimension"):
        open_vectors(source)
    with pytest.raises(InputError, match="'e3' does not hold one number"):
        open_vectors(source, keep_column="e3")


UNREAD = {
    "bytes": ([row.tobytes() for row in V], ["parquet", "pandas", "polars", "csv"]),
    "base64": ([base64.b64encode(row.astype("f4").tobytes()).decode() for row in V], ["csv", "jsonl", "arrow"]),
    "struct": ([{"values": row.tolist()} for row in V], ["parquet", "jsonl", "pandas", "csv"]),
    "bars": (["|".join(map(str, row)) for row in V], ["csv", "parquet"]),
}


@pytest.mark.parametrize(("kind", "form"), [(kind, form) for kind, (_, forms) in UNREAD.items() for form in forms])
def test_numbers_beside_a_vector_that_is_not_read_are_no_vectors(kind, form):
    source = table({"id": IDS, "data": UNREAD[kind][0]} | SIZES, form)
    with pytest.raises(InputError, match="'data' may hold the vectors"):
        Index.build(source, "i")
    assert open_vectors(source, skip_columns="data").dim == 2


@each_form
def test_dates_and_prose_are_not_taken_for_a_hidden_vector(form):
    others = {"when": "2024-01-31 10:20:30.5", "title": "Part 1 of 3, pages 10 to 20", "host": "v10.20.30.40"}
    np.testing.assert_array_equal(open_vectors(table(others | {"a": V[:, 0], "b": V[:, 1]}, form)).load(), V[:, :2])


@pytest.mark.parametrize("form", ["csv", "parquet", "pandas"])
def test_a_short_list_is_not_taken_for_the_vectors(form):
    box = {"box": V[:, :4].tolist()}
    np.testing.assert_array_equal(open_vectors(table(box | NUMBERED, form)).load(), V)
    with pytest.raises(InputError, match="--skip-column box"):
        open_vectors(table(box | NAMED, form))
    with pytest.raises(InputError, match="'embedding' may hold the vectors"):
        open_vectors(table(box | {"embedding": UNREAD["base64"][0]}, form))
    assert open_vectors(table(box | NAMED) + ":box").dim == 4


@pytest.mark.parametrize("form", ["csv", "pandas"])
def test_a_row_of_totals_is_refused(form):
    with pytest.raises(InputError, match="looks like totals"):
        Index.build(table({name: [*column, column.sum()] for name, column in NUMBERED.items()}, form), "i")


def test_an_export_is_no_source_of_vectors():
    index = Index.build(V, "i", method="itq", n_bits=8, items=IDS)
    index.export("out.parquet")
    for source in ("out.parquet", index.get(rows=range(40)).to_table()):
        with pytest.raises(InputError, match="codes that `distimvh export` wrote"):
            Index.build(source, "again")
    assert Index.from_codes("out.parquet", "again").get(rows=[3]).ids.tolist() == ["doc-3"]


@each_form
def test_queries_and_new_rows_are_matched_by_name(form):
    index = Index.build(table(NAMED, form, rows=slice(30)), "i")
    shuffled = {name.upper(): column for name, column in backwards(NAMED).items()} | {"seen": range(40)}
    index.add(table(shuffled, form, "more", slice(30, 40)))
    for _ in ("as built", "retrained"):
        assert_finds(index, V)
        assert_finds(index, table(shuffled, form, "queries"))
        index.retrain(seed=1)
    with pytest.raises(InputError, match="no column of numbers for 'f_m'"):
        index.search(table({name.replace("f_m", "f_x"): column for name, column in NAMED.items()}, form, "other"))


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_parts_are_matched_by_name_and_reopen_so(tmp_path, form):
    (tmp_path / "parts").mkdir()
    table(NAMED, form, "parts/0", slice(20))
    table(backwards(NAMED), form, "parts/1", slice(20, 30))
    index = Index.build("parts", "i")
    (tmp_path / f"parts/0.{form}").rename(f"parts/9.{form}")
    table(backwards(NAMED), form, "parts/2", slice(30, 40))
    assert index.add("parts") == 10 and index.add("parts") == 0
    assert_finds(Index.open("i"), V)
    (tmp_path / "parts").rename("moved")
    assert_finds(Index.open("i", sources="moved"), V)
    run("relink", "i", "moved")
    assert_finds(Index.open("i"), V)


def test_a_dask_frame_follows_the_same_rules():
    def lazy(columns):
        return dd.from_pandas(pd.DataFrame(columns), npartitions=2)

    np.testing.assert_array_equal(open_vectors(lazy(backwards(NUMBERED) | {"price": PRICES})).load(), V)
    with pytest.raises(InputError, match="--skip-column price"):
        open_vectors(lazy(NAMED | {"price": PRICES}))
    assert_finds(Index.build(lazy(NAMED), "i"), lazy(backwards(NAMED)))


def test_a_model_keeps_the_names_that_it_was_trained_on():
    train(table(NAMED), "itq", 8, output="m.npz")
    reversed_table = table(backwards(NAMED), name="reversed")
    for model in (load_model("m.npz"), make_hasher("itq", 8).fit(table(NAMED, "pandas"))):
        np.testing.assert_array_equal(model.encode(reversed_table), model.encode(V))
    index = Index.build(reversed_table, "i", "m.npz")
    assert_finds(index, V)
    with pytest.raises(InputError, match="trained on the columns 'f_b'"):
        index.retrain(train(reversed_table, "itq", 8))


def test_an_index_keeps_the_names_though_its_model_has_none():
    Index.build(table(NAMED), "i", make_hasher("lsh", 8).fit(V))
    assert_finds(Index.open("i"), table(backwards(NAMED), "csv"))
    assert_finds(Index.open("i"), pd.DataFrame(V))


def test_each_view_is_matched_by_its_own_names():
    texts = {f"t_{letter}": column for letter, column in zip("abcdefgh", V.T[::-1], strict=False)}
    model = train({"image": table(NAMED), "text": table(texts, name="texts")}, "cca-itq", 4)
    index = Index.build("t.parquet", "i", model, view="image")
    found = [index.search(table(columns, name="q"), 3, view="text").rows for columns in (texts, backwards(texts))]
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("header", [True, False])
def test_a_kept_column_need_not_be_named_again(header):
    pd.DataFrame(NAMED | {"stars": np.arange(40) % 3}).to_csv("t.csv", header=header, index=False)
    run("build", "t.csv", "i", "--keep-column", 12)
    assert len(run("search", "i", "t.csv", "-k", 1, "--format", "csv").stdout.splitlines()) == 41
    assert_finds(Index.open("i"), "t.csv")


@each_form
@pytest.mark.parametrize("vectors", [NUMBERED, {"embedding": V.tolist()}], ids=["dimensions", "lists"])
def test_ids_and_columns_come_along_whatever_the_method(form, vectors):
    columns = {"id": IDS, "price": PRICES} | vectors
    first, more = table(columns, form, rows=slice(30)), table(columns, form, "more", slice(30, 40))
    for name, options in {"a": {"method": "itq", "n_bits": 8}, "b": {"model": make_hasher("lsh", 8).fit(V)}}.items():
        index = Index.build(first, name, **options)
        index.add(more)
        assert index.get(rows=range(40)).items.to_pydict() == {"id": IDS, "price": PRICES.tolist()}
    assert Index.build(first, "c", no_items=True).get(rows=[0]).ids is None


def test_ids_come_from_a_frames_index_and_with_codes():
    assert Index.build(pd.DataFrame(V, IDS), "a").search(V[3], 1).ids.item() == "doc-3"
    run("build", table({"id": IDS, "hash": [f"ab{row:02x}" for row in range(40)]}, "csv"), "b", "--packed")
    assert Index.open("b").get(rows=[3]).ids.item() == "doc-3"


def test_items_that_nobody_asked_for_can_be_left_behind():
    source = table({"id": ["same"] * 40} | NUMBERED)
    assert "--no-items" in run("build", source, "i", code=1).stderr
    run("build", source, "i", "--no-items")
    with pytest.raises(InputError, match=r"cannot be read as a table.*--no-items"):
        Index.build(pd.DataFrame({"id": IDS, "mixed": [1, "a"] * 20} | NUMBERED), "j")
    with pytest.raises(InputError, match="not both"):
        Index.build(source, "j", items=IDS, no_items=True)


@pytest.mark.parametrize(("stored", "given"), [("{}", "{}.0"), ("{}.0", "{}"), ("{}00000", "{}e+05")])
def test_an_upsert_of_respelled_ids_is_refused(stored, given):
    index = Index.build(V, "i", items=[stored.format(row + 1) for row in range(40)])
    with pytest.raises(InputError, match=r"is new, but .* has"):
        index.add(V[:2], items=[given.format(row + 1) for row in range(2)], upsert=True)
    assert index.add(V[:2], items=[given.format(1), "1.5"], upsert=True) == 2
