"""`clean` keeps the rule's rows as they were, says why it dropped the others, and resumes."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import run
from pyarrow import parquet
from scipy.spatial.distance import cdist

from distimvh import InputError, clean, cleaning
from distimvh.results.folder import PartsFolder

N, OPTIONS = 400, {"max_distance": 0.05, "metric": "cosine", "keep_highest": "quality", "same": "lang"}


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 24))[rng.integers(100, size=N)] + 0.02 * rng.normal(size=(N, 24))
    columns = {"quality": rng.integers(9, size=N, dtype="i1"), "lang": rng.choice(["de", "en"], N), "emb": list(X)}
    table = pa.table({"ID": np.arange(N, dtype="i4")} | columns)
    (tmp_path / "corpus").mkdir()
    for start in (0, 200):
        parquet.write_table(table[start : start + 200], f"corpus/{start:03}.parquet", row_group_size=70)
    parquet.write_table(pa.table({"emb": list(X[:5] + 0.01)}), "eval.parquet")
    return parquet.read_table("corpus")


def reasons(table, rows=range(N)):
    """Return each row's fate by brute force."""
    X, quality, lang = np.stack(table["emb"].to_numpy()), table["quality"].to_numpy(), table["lang"].to_numpy()
    is_near, fates = (cdist(X, X, "cosine") <= 0.05) & (lang[:, None] == lang), np.full(N, "filter", object)
    for row in sorted(rows, key=lambda row: -quality[row]):
        is_leaked = (cdist(X[row : row + 1], X[:5] + 0.01, "cosine") <= 0.05).any()
        fates[row] = "against" if is_leaked else "duplicate" if is_near[row, fates == "kept"].any() else "kept"
    return fates


def check(table, fates):
    assert parquet.read_table("out").equals(table.filter(fates == "kept"))
    dropped = parquet.read_table("out.dropped.parquet").to_pydict()
    assert dropped["row"] == np.flatnonzero(fates != "kept").tolist()
    assert dropped["reason"] == fates[fates != "kept"].tolist()
    for reason, kept, against in zip(dropped["reason"], dropped["kept_row"], dropped["against_row"], strict=True):
        assert (kept is not None and fates[kept] == "kept") == (reason == "duplicate")
        assert (against is not None) == (reason == "against")


def test_the_command_keeps_the_rules_rows_unchanged(table):
    options = "--metric cosine --max-distance 0.05 --keep-highest quality --same lang --against eval.parquet"
    run("clean", "corpus/", "out/", *options.split(), "--where", "quality>0", "--columns", "lang")
    check(table, reasons(table, np.flatnonzero(table["quality"].to_numpy())))
    for wrong in ({"keep_lowest": "score"}, {"where": ["lang=de", "score>1"]}):
        with pytest.raises(InputError, match="no column 'score'"):
            clean("corpus/", "out/", max_distance=0.1, overwrite=True, **wrong)
    assert len(parquet.read_table("out"))
    with pytest.raises(InputError, match="overlaps"):
        clean("out/", "out/", max_distance=0.1, overwrite=True)
    with pytest.raises(InputError, match="overlaps"):
        clean("corpus/", "corpus/clean/", max_distance=0.1)


def test_a_table_without_ids_is_cleaned_on_a_cluster(table, client, tmp_path):
    parquet.write_table(table.drop_columns("ID"), "plain.parquet")
    clean("plain.parquet", "out/", against="eval.parquet", client=client, **OPTIONS)
    check(table.drop_columns("ID"), reasons(table))


def test_the_columns_of_json_without_ids_are_kept_and_filtered(table):
    rows = [{"meta": {"lang": row["lang"]}, "emb": row["emb"]} for row in table.slice(0, 60).to_pylist()]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    clean("rows.jsonl", "out/", max_distance=1e-6, where="meta.lang=de")
    assert parquet.read_table("out").to_pylist() == [row for row in rows if row["meta"]["lang"] == "de"]
    parquet.write_table(pa.Table.from_pylist(rows), "rows.parquet")
    with pytest.raises(InputError, match="'meta' has no field 'size'; its fields are lang"):
        clean("rows.parquet", "out/", max_distance=1e-6, where=["meta.lang in de", "meta.size>1"], overwrite=True)
    assert len(parquet.read_table("out"))


@pytest.mark.parametrize("heading", ["ID", "number"])
def test_hive_partitions_become_columns(table, heading):
    table = table.rename_columns({"ID": heading})
    parquet.write_to_dataset(table, "hive", partition_cols=["lang"])
    clean("hive/", "out/", against="eval.parquet", **OPTIONS)
    written = parquet.read_table("out").sort_by(heading).select(table.column_names)
    assert written.to_pydict() == table.filter(reasons(table) == "kept").to_pydict()


def test_a_run_that_is_stopped_at_each_step_resumes(table, monkeypatch):
    def stop_after(owner, name):
        def stopping(*arguments):
            step(*arguments)
            raise KeyboardInterrupt

        step = getattr(owner, name)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(owner, name, stopping)
            clean("corpus/", "out/", against="eval.parquet", **OPTIONS)

    for owner, name in ((cleaning, "drop_rows"), (PartsFolder, "finish"), (cleaning, "write_parts")):
        stop_after(owner, name)
    counts = clean("corpus/", "out/", against="eval.parquet", **OPTIONS)
    check(table, reasons(table))
    assert counts == clean("corpus/", "out/", against="eval.parquet", **OPTIONS)
    assert counts["kept"] == (reasons(table) == "kept").sum()


def test_an_array_gets_a_column_of_vectors_even_if_no_row_is_kept(table):
    X = np.stack(table["emb"].to_numpy())
    counts = clean(X, "out/", max_distance=0.5)
    kept = np.setdiff1d(np.arange(N), parquet.read_table("out.dropped.parquet")["row"])
    assert counts["duplicate"] > 250 and np.array_equal(
        np.stack(parquet.read_table("out")["vector"].to_numpy()), X[kept]
    )
    assert clean(X, "out/", max_distance=0.5, against=X, overwrite=True)["against"] == N
    assert len(parquet.read_table("out")) == 0


def test_copies_of_a_row_may_share_its_id(table):
    parquet.write_table(pa.concat_tables([table, table[:90]]), "twice.parquet")
    assert clean("twice.parquet", "out/", max_distance=1e-6)["duplicate"] == 90
    assert parquet.read_table("out").equals(table)
    dropped = parquet.read_table("out.dropped.parquet")
    assert dropped["id"].to_pylist() == dropped["kept_id"].to_pylist() == list(map(str, range(90)))


@pytest.mark.parametrize("form", ["bytes", "columns"])
def test_the_other_set_is_read_as_the_source_is(table, form):
    X = np.stack(table["emb"].to_numpy())[:60].astype(np.float32)
    if form == "bytes":
        rows, flags = pa.table({"emb": [row.tobytes() for row in X]}), ["--as", "float32"]
    else:
        rows = pa.table(dict(zip(["a", "b", "c"], X.T, strict=False)) | {"doc_id": np.arange(60)})
        flags = ["--skip-column", "doc_id"]
    parquet.write_table(rows, "rows.parquet")
    parquet.write_table(rows[:7], "held.parquet")
    run("clean", "rows.parquet", "out/", "--max-distance", "1e-6", "--against", "held.parquet", *flags)
    assert parquet.read_table("out").equals(rows[7:])
