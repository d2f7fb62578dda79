"""Tables as people save or type them."""

import gzip

import numpy as np
import pytest
from helpers import as_items, python

from distimvh import InputError, open_vectors
from distimvh.sources.tables.label_files import as_labels
from distimvh.sources.vectors import as_vectors

STYLES = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "quoted": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n"),
    "title": lambda text: "Export of 3 May\n\n" + text,
    "padded title": lambda text: "Export,,\n,,\n" + text,
    "upper case": lambda text: text.partition("\n")[0].upper() + "\n" + text.partition("\n")[2],
    "no last newline": lambda text: text[:-1],
}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return tmp_path / "t.csv"

    return save


def label_sets(path, n):
    labels = as_labels(path, n, "the vectors")
    return ["+".join(labels.names[c] for c in row) for row in np.split(labels.classes, labels.offsets[1:-1])]


@pytest.mark.parametrize("style", STYLES)
def test_every_style_reads_like_the_clean_file(saved, style):
    def file(text):
        return saved(STYLES[style](text))

    for header in ("a,b,c\n", ""):
        assert as_vectors(file(header + "1.5,2,-3\n4,5,6\n")).load().tolist() == [[1.5, 2, -3], [4, 5, 6]]
    assert as_vectors(file("id,a,b\n7,2,3\n8,5,6\n")).load().tolist() == [[2, 3], [5, 6]]
    items = as_items(file("zip,id,year\n01234,007,2020\n9,NA,\n"), as_vectors(np.ones((2, 1))))
    assert [column.to_pylist() for column in items.columns] == [["007", "NA"], ["01234", "9"], [2020, None]]
    assert label_sets(file("id,label,note\n1,cat,x\n2,dog|cat,y\n3,dog,z\n"), 3) == ["cat", "cat+dog", "dog"]
    assert label_sets(file("kind\n2\n1.0\n2\n"), 3) == label_sets(file("2\n1\n2\n"), 3) == ["2", "1", "2"]
    assert label_sets(file("1,0,1\n0,1,0\n"), 2) == ["0+2", "1"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cat,dog,cat\n", ["cat", "dog", "cat"]),
        ("cat,dog\ncat\nbird\n", ["cat+dog", "cat", "bird"]),
        ('tags\n"cat, dog"\n""\n1 2\n', ["cat+dog", "", "1+2"]),
        (",cat,dog\n0,1,0\n1,1,1\n2,0,0\n", ["cat", "cat+dog", ""]),
        ("1.0e+00 0.0e+00\n0.0e+00 1.0e+00\n1.0e+00 1.0e+00\n", ["0", "1", "0+1"]),
        ("id;labels\na;['x', 'y']\nb;[]\nc;['y']\n", ["x+y", "", "y"]),
    ],
)
def test_shapes_of_labels(saved, text, expected):
    assert label_sets(saved(text), 3) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n2\n1\n2\n", "has 4 rows"),
        ("label\ncat\ndog\n", "has 2 rows"),
        ("a,x\nb,y\nc,x\n", "t.csv:1"),
        ("cat\ndog\ncat\ndog\n", "has 4 rows"),
    ],
)
def test_ambiguous_labels_are_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        label_sets(saved(text), 3)


def test_numbers_in_other_spellings(saved):
    for text in (
        "1,5;2\n0,25;3\n",
        "1.5  2\n .25 3e0\n",
        "1.5, 2,\n0.25, 3,\n",
        ",0,1\n0,1.5,2\n1,0.25,3\n",
        "0,1\n1.5,2\n0.25,3\n",
    ):
        assert as_vectors(saved(text)).load().tolist() == [[1.5, 2], [0.25, 3]], text
    assert [len(open_vectors(saved("0,1\n2,3\n"), header=header)) for header in (True, False)] == [1, 2]


def test_items_without_an_id_heading(saved):
    two = as_vectors(np.ones((2, 1)))
    assert as_items(saved("007\n8\n"), two)["id"].to_pylist() == ["007", "8"]
    assert as_items(f"{saved('n,SKU' + chr(10) + '1,a' + chr(10) + '2,b')}:sku", two).to_pydict() == {
        "id": ["a", "b"],
        "n": [1, 2],
    }
    for text, message in [
        ("a,1\nb,2\n", "t.csv:0"),
        ("sku\na\nb\n", "t.csv:sku"),
        ("id,n\na,1,2\nb,2\n", "has 3 cells"),
    ]:
        with pytest.raises(InputError, match=message):
            as_items(saved(text), two)


def test_item_columns_are_typed_only_where_nothing_is_lost(saved, caplog):
    items = as_items(saved("n; id; a; b; c\n1; x; 2,5; n/a; 1,234\n2; y; 3; 4; 5\n"), as_vectors(np.ones((2, 1))))
    assert items.to_pydict() == {"id": ["x", "y"], "n": [1, 2], "a": [2.5, 3], "b": [None, 4], "c": ["1,234", "5"]}
    assert "'1,234' is not a plain number" in caplog.text


@pytest.mark.parametrize(("name", "key"), [("l.csv.gz", ""), ("l.txt.gz", ":label")])
def test_labels_may_be_compressed(tmp_path, name, key):
    (tmp_path / name).write_bytes(gzip.compress(b"id,label\n1,cat\n2,dog\n3,cat\n"))
    labels = as_labels(f"{tmp_path / name}{key}", 3, "the rows")
    assert [labels.names[number] for number in labels.classes] == ["cat", "dog", "cat"]


def test_a_long_cell_is_read_whatever_limit_the_program_has_for_its_own_csv(saved):
    table = saved(f'id,embedding\na,"{[0.125] * 30_000}"\n')
    code = "import csv, sys, distimvh; csv.field_size_limit(99); print(distimvh.open_vectors(sys.argv[1]).dim)"
    assert python(f"{code}; print(csv.field_size_limit())", table).split() == ["30000", "99"]
