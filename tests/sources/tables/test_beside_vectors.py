import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import as_items, run

from distimvh import Index, InputError, open_vectors
from distimvh.sources.tables.own_ids import own_items

N = 6
IDS = [str(500 + 3 * row) for row in range(N)]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(index):
    return index.refresh().get(rows=range(len(index))).items.to_pydict()


def save(frame, name):
    if ".csv" in name:
        frame.to_csv(name, index=False)
    elif ".jsonl" in name:
        frame.to_json(name, orient="records", lines=True, double_precision=15)
    else:
        frame.to_parquet(name, index=False)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.jsonl"])
@pytest.mark.parametrize("form", ["wide", "list", "text"])
def test_neither_the_ids_are_a_dimension_nor_the_vector_an_item(X, hasher, caplog, name, form):
    cells = {"list": X[:N].tolist(), "text": list(map(str, X[:N].tolist()))}
    frame = pd.DataFrame(X[:N].astype(float)).add_prefix("x") if form == "wide" else pd.DataFrame({"v": cells[form]})
    frame.insert(0, "doc", list(map(int, IDS)))
    save(frame.assign(note="seen"), name)
    Index.build(name, "i", hasher, items=f"{name}:doc")
    index = Index.open("i")
    assert stored(index) == {"id": IDS, "note": ["seen"] * N}
    np.testing.assert_array_equal(index.get(ids=IDS).codes, hasher.encode(X[:N]))
    assert index.search(X[2], 1, rerank=N).distances[0, 0] < 1e-5 and "--skip-column" not in caplog.text


@pytest.mark.parametrize("header", ["", "doc", None])
def test_ids_that_are_named_by_number_are_no_dimension(X, hasher, header):
    frame = pd.DataFrame(X[:N], pd.Index(list(map(int, IDS)), name=header))
    for name, rows in (("a.txt", frame[:4]), ("b.txt", frame[4:])):
        rows.to_csv(name, header=header is not None, sep=" " if header is None else ",")
    hasher.save("m.npz")
    run("build", "a.txt", "i", "--model", "m.npz", "--items", "a.txt:0")
    run("add", "i", "b.txt", "--items", "b.txt:0")
    index = Index.open("i")
    assert stored(index) == {"id": IDS}
    np.testing.assert_array_equal(index.get(ids=IDS).codes, hasher.encode(X[:N]))


def test_an_opened_source_loses_the_column_too(X, hasher):
    pd.DataFrame(X[:N], pd.Index(list(map(int, IDS)), name="doc")).add_prefix("x").to_csv("t.csv")
    assert stored(Index.build(open_vectors("t.csv"), "i", hasher, items="t.csv:doc")) == {"id": IDS}


def test_an_index_that_has_the_dimensions_as_items_goes_on_taking_them(X, hasher):
    frame = pd.DataFrame(X[:N].astype(float)).add_prefix("x").assign(id=IDS)
    index = Index.build(X[:4], "i", hasher, items=frame[:4])
    save(frame[4:], "t.csv")
    index.add("t.csv")
    assert stored(index)["x3"] == X[:N, 3].tolist()


def test_only_a_list_as_long_as_the_vectors_is_taken_for_one(X):
    save(pd.DataFrame({"id": IDS, "box": "[1, 2, 3, 4]", "v": X[:N].tolist()}), "t.csv")
    assert as_items("t.csv", open_vectors(X[:N])).column_names == ["id", "box"]


@pytest.mark.parametrize(("name", "counts"), [("w.txt", False), ("w.txt", True), ("w.vec", True), ("w.txt.gz", False)])
def test_words_are_the_ids_of_their_vectors(X, name, counts):
    words = ["of", ",", '"', "id", "4", "at home"]
    lines = [f"{N} 24"] * counts + [" ".join([word, *map(str, row)]) for word, row in zip(words, X, strict=False)]
    with (gzip.open if name.endswith("gz") else open)(name, "wt") as file:
        file.write("\n".join(lines))
    source = open_vectors(name)
    assert as_items(own_items(source), source).to_pydict() == {"id": words}
    assert as_items(name, open_vectors(X[:N]))["id"].to_pylist() == words


def test_a_source_brings_ids_unless_they_may_only_count_its_rows(X):
    frame = pd.DataFrame({"v": X[:3].tolist()})
    for index, expected in (([0, 1, 2], False), ([7, 2, 4], False), (["a", "b", "c"], True)):
        frame.set_axis(index).to_csv("t.csv")
        frame.set_axis(index).to_parquet("t.parquet")
        assert [bool(own_items(open_vectors(name))) for name in ("t.csv", "t.parquet")] == [expected] * 2


def partitioned(X, rows, **partitions):
    table = pa.table({"id": [IDS[row] for row in rows], "v": list(X[rows])} | partitions)
    pq.write_to_dataset(table, "t", partition_cols=list(partitions))


def test_partitions_are_columns(X, hasher):
    partitioned(X, [0, 1, 2], year=[2020, 2021, 2021], place=["a/b c", None, "007"])
    index = Index.build("t", "i", hasher, items="t")
    partitioned(X, [3], year=[2022], place=["5"])
    assert index.add("t") == 1
    partitioned(X, [4], year=[2023], place=["6"])
    assert index.add("t/year=2023") == 1 and index.add("t") == 0
    assert sorted(zip(*stored(index).values(), strict=True)) == list(
        zip(IDS, [2020, 2021, 2021, 2022, 2023], ["a/b c", None, "007", "5", "6"], strict=False)
    )


def test_an_index_without_the_partitions_still_knows_their_files(X, hasher, caplog):
    partitioned(X, [0, 1], year=[2020, 2021])
    index = Index.build("t", "i", hasher, items=IDS[:2])
    partitioned(X, [2], year=[2022])
    assert index.add("t") == 1 and "without the partition column 'year'" in caplog.text


def test_a_saved_dataset_gives_its_items(tmp_path, X, hasher):
    table = pa.table({"id": IDS, "v": list(X[:N])})
    (tmp_path / "t").mkdir()
    for number in range(2):
        with pa.ipc.new_stream(f"t/data-0000{number}-of-00002.arrow", table.schema) as writer:
            writer.write_table(table.slice(3 * number, 3))
    for name in ("dataset_info.json", "state.json"):
        (tmp_path / "t" / name).write_text("{}")
    assert stored(Index.build("t", "i", hasher, items="t")) == {"id": IDS}


def test_files_that_pair_by_name_must_agree_in_length(X):
    def paired(cut):
        for number in range(2):
            np.save(f"vectors_{number}.npy", X[3 * number : 3 * number + 3])
            pq.write_table(pa.table({"id": IDS[cut:] if number else IDS[:cut]}), f"meta_0{number}.parquet")
        return as_items("*.parquet", open_vectors("*.npy"))["id"].to_pylist()

    assert paired(3) == IDS
    with pytest.raises(InputError, match=r"vectors_0\.npy has 3 rows, but .* has 4"):
        paired(4)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string())),
        (pa.array(["a"], pa.string_view()), pa.array(["b"])),
        (pa.array([["a"]]), pa.array([["b"]], pa.large_list(pa.string_view()))),
        (pa.array([1], pa.int8()), pa.array([2], pa.uint32())),
        (pa.array([-1]), pa.array([2**63], pa.uint64())),
        (pa.array([b"ab"], pa.binary(2)), pa.array([b"c"], pa.binary_view())),
        (pa.array([1], pa.timestamp("s", "UTC")), pa.array([2], pa.timestamp("us", "Asia/Tokyo"))),
        (pa.nulls(1), pa.array([{"a": 1}])),
    ],
    ids=lambda column: str(column.type),
)
def test_parts_may_store_a_column_differently(X, hasher, first, second):
    for number, column in enumerate((first, second)):
        table = pa.table({"id": [number], "value": column})
        with pa.ipc.new_file(f"{number}.arrow", table.schema) as writer:
            writer.write_table(table)
    index = Index.build(X[:2], "i", hasher, items="*.arrow")
    assert stored(index) == {"id": ["0", "1"], "value": first.to_pylist() + second.to_pylist()}
