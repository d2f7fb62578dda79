import gzip
import json
import random
from contextlib import suppress
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import as_items

from distimvh import DistimvhError, InputError
from distimvh.sources.tables.items import read_ids
from distimvh.sources.vectors import as_vectors

UUIDS = [UUID(int=7), UUID(int=2**128 - 2)]


def items(data, n_rows):
    return as_items(data, as_vectors(np.ones((n_rows, 3)))).to_pydict()


def written(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    return str(tmp_path / name)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([each.bytes for each in UUIDS], pa.uuid()), list(map(str, UUIDS))),
        (pa.array([3, 2**64 - 1], pa.uint64()), ["3", "18446744073709551615"]),
        (pa.array([Decimal(10), Decimal(10**30)], pa.decimal128(38)), ["10", "1" + "0" * 30]),
        (pa.array([Decimal("10.00"), Decimal("2.50")], pa.decimal128(9, 2)), ["10", "2.5"]),
        (pa.array([4.0, -1.0]), ["4", "-1"]),
        (pa.array(["b", "a"]).dictionary_encode(), ["b", "a"]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_an_id_is_the_same_text_from_a_file_and_from_python(tmp_path, column, expected):
    pq.write_table(pa.table({"id": column}), tmp_path / "t.parquet")
    assert read_ids(tmp_path / "t.parquet").to_pylist() == read_ids(column.to_pylist()).to_pylist() == expected


def test_an_array_of_ids_may_pass_int64_at_any_row(tmp_path):
    np.save(tmp_path / "ids.npy", np.array([1, 2**63 + 5], ">u8"))
    assert read_ids(tmp_path / "ids.npy").to_pylist() == ["1", str(2**63 + 5)]


@pytest.mark.parametrize(("ids", "message"), [([1.5], "no whole number"), (np.float32([2**24]), "lost digits")])
def test_floats_that_name_no_one_integer_are_refused(ids, message):
    with pytest.raises(InputError, match=message):
        read_ids(ids)


@pytest.mark.parametrize("spelled", ["12.0", "1.200000000000000000e+01"])
def test_whole_numbers_written_as_floats_are_kept_with_a_warning(tmp_path, caplog, spelled):
    assert read_ids(written(tmp_path, "ids.csv", f"id\n{spelled}\n")).to_pylist() == [spelled]
    assert "is not the id '12'" in caplog.text


@pytest.mark.parametrize(
    "index",
    [pd.Index(["p", "q", "r"]), pd.Index([9, 4, 6], name="doc"), pd.RangeIndex(5, 11, 2), pd.RangeIndex(3, name="id")],
    ids=str,
)
def test_a_data_frames_index_gives_the_ids(tmp_path, index):
    frame = pd.DataFrame({"size": [1, 2, 3]}, index)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_feather(tmp_path / "t.feather")
    frame.to_csv(tmp_path / "t.csv")
    for data in (frame, tmp_path / "t.parquet", tmp_path / "t.feather", f"{tmp_path}/t.csv:{index.name or 0}"):
        assert items(data, 3) == {"id": list(map(str, index)), "size": [1, 2, 3]}


def test_an_index_that_counts_the_rows_gives_no_ids(tmp_path):
    pd.DataFrame({"size": [1, 2]}).to_parquet(tmp_path / "t.parquet")
    assert items(tmp_path / "t.parquet", 2) == {"size": [1, 2]}
    with pytest.raises(InputError, match="no id column among size"):
        read_ids(tmp_path / "t.parquet")


def test_an_id_spelled_id_among_numbers_is_no_header(tmp_path):
    assert read_ids(written(tmp_path, "ids.txt", "12\n13\nID\n14")).to_pylist() == ["12", "13", "ID", "14"]


@pytest.mark.parametrize("title", ["Withdrawn in May\n", "Withdrawn\n\n", "Withdrawn\n", "Old rows\nv2\n", "# x\n"])
def test_a_title_above_a_list_is_skipped(tmp_path, title):
    assert read_ids(written(tmp_path, "ids.txt", f"{title}id\n4\n5\n")).to_pylist() == ["4", "5"]


def test_a_heading_above_numbers_shows_the_header(tmp_path):
    assert read_ids(written(tmp_path, "t.csv", "Sent,Monday\nid,size\na,1\n")).to_pylist() == ["a"]


def test_a_header_may_be_a_comment(tmp_path):
    np.savetxt(tmp_path / "t.csv", [[4, 7]], "%d", ",", header="id,size")
    assert items(tmp_path / "t.csv", 1) == {"id": ["4"], "size": [7]}


def test_ids_that_end_in_numbers_are_no_word_vectors(tmp_path):
    file = written(tmp_path, "ids.txt", "Room 4 12\nRoom 5 12\n")
    assert read_ids(file).to_pylist() == items(file, 2)["id"] == ["Room 4 12", "Room 5 12"]


@pytest.mark.parametrize(
    "content", ["fr\nid\nit\n", "fr,\nid,Indonesian\nit,\n", "fr,French\nid,Indonesian\nit,Italian\n"]
)
def test_a_table_with_id_among_its_rows_needs_a_key(tmp_path, content):
    file = written(tmp_path, "t.csv", content)
    with pytest.raises(InputError, match=r"line 2 holds a heading.*t\.csv:id.*t\.csv:0"):
        read_ids(file)
    assert read_ids(f"{file}:0").to_pylist() == ["fr", "id", "it"]
    assert read_ids(f"{file}:id").to_pylist() == ["it"]


def test_a_number_counts_columns_whatever_the_first_row_holds(tmp_path):
    assert read_ids(written(tmp_path, "t.csv", "a,0\nb,1\n") + ":0").to_pylist() == ["a", "b"]


def test_an_unnamed_header_is_never_answered_with_the_key_that_was_given(tmp_path):
    with pytest.raises(InputError, match="head the column of ids with id"):
        items(written(tmp_path, "t.csv", "0,1\na,x\n") + ":0", 1)


@pytest.mark.parametrize("texts", [['"Open', "b", "c"], ['"Well" he said', "b", "c"], ['"one', "b", '"two']], ids=str)
def test_a_tsv_that_quotes_nothing_keeps_its_quotes(tmp_path, caplog, texts):
    file = written(tmp_path, "t.tsv", "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts)))
    assert items(file, 3)["text"] == texts and "line 2" in caplog.text


def test_a_tsv_with_proper_quotes_loses_them(tmp_path):
    assert items(written(tmp_path, "t.tsv", 'id\ttext\n1\t"a\tb\n""c"""\n'), 1)["text"] == ['a\tb\n"c"']


def test_an_open_quote_in_a_csv_is_named(tmp_path):
    with pytest.raises(InputError, match="line 3 starts with a quote"):
        items(written(tmp_path, "t.csv", 'id,text\n1,a\n2,"b\n3,c\n'), 3)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.jsonl"])
def test_a_text_may_be_longer_than_a_block(tmp_path, name):
    frame = pd.DataFrame({"id": ["a", "b"], "text": ['word, "word" ' * 200_000, "short"]})
    if name.endswith("jsonl"):
        frame.to_json(tmp_path / name, orient="records", lines=True)
    else:
        frame.to_csv(tmp_path / name, index=False, sep="," if name == "t.csv" else "\t")
    assert items(tmp_path / name, 2) == frame.to_dict("list")


def test_json_lines_give_a_column_for_every_key(tmp_path):
    rows = [{"id": 1, "meta": {}, "vector": [1, 2, 3]}, {"id": 2, "meta": {}, "tags": ["x"], "day": "2020-01-02"}]
    (tmp_path / "t.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    assert items(tmp_path / "t.jsonl.gz", 2) == {
        "id": ["1", "2"],
        "meta": [None, None],
        "tags": [None, ["x"]],
        "day": [None, "2020-01-02"],
    }


def test_an_unknown_extension_is_answered_with_the_formats_of_tables(tmp_path):
    with pytest.raises(InputError, match=r"for a table; use \.csv"):
        items(written(tmp_path, "t.dat", "id\n1\n"), 1)


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("t.csv", 'Title\n\nid,size,text,v\na,1.5,"x, ""y""","[1, 2, 3]"\nb,2,z,"[4, 5, 6]"\n'),
        ("t.tsv", '\tsize\ttext\na\t1,5\t"x\nid\t2\tz\n'),
        ("t.txt", "2 3\nthe 0.1 0.2 0.3\nid 1 2 3\n"),
        ("t.jsonl", '{"id": 1, "a": {"b": [1]}, "v": [1, 2, 3]}\n{"id": 2, "a": null, "c": "[1, 2]"}\n'),
    ],
    ids=["csv", "tsv", "words", "jsonl"],
)
def test_mangled_tables_are_read_or_refused(tmp_path, name, sample):
    rng, n_read = random.Random(0), 0
    marks = [b"", b'"', b",", b";", b"\t", b"\n", b"\r", b" ", b"id", b"\0", b"\xff", b"{}", b"[", b"null", b"1e999"]
    for number in range(60):
        data = bytearray(sample.encode())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice([0, 0, 1, 3, 20])] = rng.choice(marks)
        (file := tmp_path / f"{number}{name}").write_bytes(data)
        key = rng.choice(["", "", ":0", ":size"])
        with suppress(DistimvhError):
            n_read += set(map(len, items(f"{file}{key}", 2).values())) == {2}
        with suppress(DistimvhError):
            read_ids(f"{file}{key}")
    assert n_read
