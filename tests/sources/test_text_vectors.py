"""Vectors in text: what is a dimension, what is a row, and what is said when that is in doubt."""

import bz2
import gzip
import io
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from format_1 import as_format_2, in_format
from helpers import run

from distimvh import Index, InputError, make_hasher, open_vectors
from distimvh.locations import locate
from distimvh.sources import compressed, text_blocks
from distimvh.sources.base import Options, TextLayout
from distimvh.sources.formats.word_vectors import read_words
from distimvh.sources.vectors import as_array

V = (np.random.default_rng(0).integers(-400, 400, (40, 24)) * 2 + 1) / 16
NAMES = [f"e{n}" for n in range(24)]
SMALL = [[1.5, 2.5], [3.5, 4.5]]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="v.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def frame(**others):
    return pd.DataFrame(V, columns=NAMES).assign(**others)


def spaced(words):
    return "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip(words, V, strict=False))


def by_numpy(values, **options):
    np.savetxt(buffer := io.StringIO(), values, **options)
    return buffer.getvalue()


CELLS = {
    "list": lambda row: row.tolist(),
    "NumPy, wrapped": str,
    "repr": lambda row: repr(row.astype("f4")),
    "scalars": lambda row: str(list(row.astype("f4"))),
    "pgvector": lambda row: str(row.tolist()).replace(" ", ""),
    "PostgreSQL array": lambda row: "{" + ",".join(map(str, row)) + "}",
    "tuple": lambda row: tuple(row.tolist()),
}


@pytest.mark.parametrize(("cell", "separator"), list(zip(CELLS, ",,;\t,\t;", strict=True)))
def test_a_vector_in_one_cell_is_read_across_blocks(saved, monkeypatch, caplog, cell, separator):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 3000)
    table = pd.DataFrame({"note": 'a "b",\nc', "year": 2020, "Vec": list(map(CELLS[cell], V))})
    path = saved(table.to_csv(sep=separator))
    for name in (path, f"{path}:vec", f"{path}:3"):
        np.testing.assert_array_equal(open_vectors(name).load(), V)
    np.testing.assert_array_equal(open_vectors(saved(table.to_csv(sep=separator, header=False))).load(), V)
    assert not caplog.text


@pytest.mark.parametrize(
    "content",
    [
        "[1.5,2.5]\n[3.5,4.5]\n",
        "embedding\n[1.5, 2.5]\n[3.5, 4.5]\n",
        "[1.5 2.5]\n[3.5 4.5]\n",
        "7\t[1.5,2.5]\n8\t[3.5,4.5]\n",
        'Export of 3 May\n\nid,v\na,"[1.5,2.5]"\n,\nb,"[3.5,4.5]"',
        "# id,a,b\n7,1.5,2.5\n8,3.5,4.5\n",
        "#id a b\n7 1.5 2.5\n8 3.5 4.5\n",
        "# id a b\n7 1.5 2.5\n8 3.5 4.5\n# end\n",
        "# id,a,b\n7 1.5 2.5\n8 3.5 4.5\n",
        "# 2 rows of 2\n# a b\n1.5 2.5\n3.5 4.5\n",
        "# index of things\n1.5 2.5\n3.5 4.5\n",
        "#,a,b\n1,1.5,2.5\n2,3.5,4.5\n",
        "id,a,b\n#x,1.5,2.5\n#y,3.5,4.5\n",
        "id,a,b\nid,1.5,2.5\nlabel,3.5,4.5\n",
        "name,0,1\nid,1.5,2.5\nb,3.5,4.5\n",
        "0,1,label\n1.5,2.5,3\n3.5,4.5,4\n",
        ",400,410\nx,1.5,2.5\ny,3.5,4.5\n",
        "0,1\nx,1.5,2.5\ny,3.5,4.5\n",
        "Data (2024)\na b\n1.5 2.5\n3.5 4.5\n",
        "word a b\nx 1.5 2.5\ny 3.5 4.5\n",
        "a,b,when,note\n1.5,2.5,2024-01-31,\n3.5,4.5,2024-02-01,\n",
        "text;a;b\nyes, 3;1,5;2,5\nno;3,5;4,5\n",
        'text\ta\tb\n"It began\t1.5\t2.5\nand "ended"\t3.5\t4.5\n',
        'box,x0,x1\n"[1]",1.5,2.5\n"[2]",3.5,4.5\n',
        'tags,a,b\n"[1, 2, 3]",1.5,2.5\n"[2, 3, 4]",3.5,4.5\n',
        "id 1.5 2.5\nlabel 3.5 4.5\n",
        "Export, May\n1,5;2,5\n3,5;4,5\n",
        "Sent,Monday\n\n0,1\n1.5,2.5\n3.5,4.5\n",
        "2 2\n7 1.5 2.5\n8 3.5 4.5\n",
    ],
)
def test_only_the_vectors_are_read(saved, content):
    assert open_vectors(saved(content)).load().tolist() == SMALL


@pytest.mark.parametrize(
    ("content", "skipped"),
    [
        (spaced(range(1, 41)), "0"),
        (by_numpy(np.c_[V, np.arange(40) % 3]), "24"),
        (by_numpy(np.c_[V, 1.7e9 + V[:, 0]]), "24"),
    ],
    ids=["ids", "classes", "times"],
)
def test_a_doubtful_column_without_a_heading_is_refused_with_the_remedy(saved, caplog, content, skipped):
    with pytest.raises(InputError, match=f"--skip-column {skipped} "):
        open_vectors(saved(content))
    np.testing.assert_array_equal(open_vectors(saved(content), skip_columns=skipped).load(), V)
    assert open_vectors(saved(content), keep_column=skipped).dim == 25 and not caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (by_numpy(np.c_[range(40), 16 * V], fmt="%d"), "--skip-column 0"),
        (by_numpy(np.r_[V, [V.sum(axis=0) + 1e-9]]), "totals"),
        ("id,a,b\nx,1.5,2\ny,1,2\nMean,1.25,2\n", "totals"),
        ("name,2020,2021\nx,1.5,2.5\n", "--header or --no-header"),
        ("id,0.5,1.5\nen,1.5,2.5\n", "--header or --no-header"),
        ("Counts of May\n7 1 2 3\n4 9 8 7\n", "--header if it is a header"),
    ],
    ids=range(6),
)
def test_a_reading_that_may_be_wrong_is_refused(saved, content, message):
    with pytest.raises(InputError, match=message):
        open_vectors(saved(content))


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("id,a,b\nx,,\ny,1.5,2.5\n", "line 2 has no values"),
        ("0,1\n1.5,2.5\n", "--no-header"),
        (frame(note="fine").to_csv(), "'note' is not taken"),
        ("length,width\n", "holds no vectors"),
    ],
    ids=range(4),
)
def test_what_is_left_out_is_named(saved, caplog, content, warning):
    open_vectors(saved(content))
    assert warning in caplog.text


@pytest.mark.parametrize("content", ["id,e0,e1\n", "Export\n\nid,embedding\n", "# x0 x1\n", ",0,1\n", "\n\n"])
def test_a_header_alone_is_an_empty_table(saved, content):
    assert len(open_vectors(saved(content))) == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Internal Server Error\n", "holds no vectors"),
        ("<html>\n<body>Not found</body>\n</html>\n", "holds no vectors"),
        ("id,note,text\na,new,hello\nb,,there\n", "holds no vectors"),
        ("id,text\n1,hello\n2,there\n", "no column of numbers"),
        ('id,v\na,"[0.1 0.2 ... 0.3]"\n', r"line 2 was printed with '\.\.\.'"),
        ('id,v\na,\nb,"[1.5, 2]"\n', "line 2 has no vector"),
        ('id,v\na,failed\nb,"[1.5, 2]"\nc,"[1.5, 2]"\n', "line 2 is cut off, or is not one list"),
        ('id,v\na,"[1.5\n 2]"\nb,"[1.5]"\n', "line 4 has 1 values"),
        ('u,v\n"[1,2]","[1,2]"\n', "several arrays"),
        ("id,v\n1,[0.5,1.5,2.5]\n", "line 2"),
        ("a,b,c\n1,NA,3\n4,NA,6\n", "--skip-column 1"),
        ("a,b\n1,\u22122\n3,\u22124\n", "not a number"),
        ("a,b\n1,(2.5)\n3,(4.5)\n", "not a number"),
        ("#DIV/0!,2.5\n3.5,4.5\n5.5,6.5\n", "line 1, column 1"),
        ("x0,x1,x2\n1,,3\n4,,6\n", "column 2 is empty"),
        ('t,a\nz,0\n"x,1\n"y,2\n', "line 3"),
        ("3 2\na 1.5 2\nb 1 2\n", "has 2 vectors, but its first line says 3"),
        ("a 1.5 2\nb 1 2\nc 1\n", "line 3 has 1 values"),
    ],
)
def test_text_that_cannot_be_read_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        open_vectors(saved(content))


@pytest.mark.parametrize("title", ["Export of May", "# Export of May", "# a b c d"])
def test_the_words_of_a_title_shift_no_column(saved, title):
    assert open_vectors(saved(f"{title}\n0.5 1.5 2.5 3.5\n4.5 5.5 6.5 7.5\n")).shape == (2, 4)


def test_a_cell_may_be_very_long(saved):
    wide = np.tile(V[:2], 1000)
    content = pd.DataFrame({"text": "word " * 30_000, "v": wide.tolist()}).to_csv()
    np.testing.assert_array_equal(open_vectors(saved(content)).load(), wide)


@pytest.mark.parametrize(("name", "counts"), [("g.txt", ""), ("w.txt", "40 24\n"), ("w.vec", "40 24\n")])
def test_word_vectors_give_their_words(saved, name, counts):
    words = ["id", ",", '"', "7", "#", "a b", "1,000", "é\u00a0", *(f"w{n}" for n in range(32))]
    path = saved(counts + spaced(words), name)
    np.testing.assert_array_equal(open_vectors(path).load(), V)
    assert read_words(locate(path)).to_pylist() == words


def test_numbered_words_are_read_as_such_when_asked(saved):
    np.testing.assert_array_equal(open_vectors(saved(spaced(range(40)), "n.emb"), format="glove").load(), V)
    with pytest.raises(InputError, match="--as glove or --as txt"):
        open_vectors(saved(by_numpy(V), "values.vec"))


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("zst", lambda data: pa.compress(data, "zstd", asbytes=True))],
)
def test_compressed_text_is_read_in_any_order(saved, monkeypatch, suffix, compress):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 1000)
    data = compress(frame().to_csv(sep="\t").encode())
    source = pickle.loads(pickle.dumps(open_vectors(saved(data, f"v.tsv.{suffix}"))))
    for start in (30, 0, 17):
        np.testing.assert_array_equal(source.load(start, start + 10), V[start : start + 10])
    with pytest.raises(InputError, match="cut off"):
        open_vectors(saved(data[:-20], f"cut.tsv.{suffix}"))


def test_compressed_text_may_not_expand_without_limit(saved, monkeypatch):
    monkeypatch.setattr(compressed, "_FREE_BYTES", 1000)
    with pytest.raises(InputError, match="more than 100 times its size"):
        open_vectors(saved(gzip.compress(b"1,2\n" * 100_000), "v.csv.gz"))


def test_a_linked_source_reopens_with_its_options(saved, path):
    source = open_vectors(saved(spaced(range(40)), "nodes.txt"), skip_columns=0)
    Index.build(source, path, make_hasher("lsh", 8).fit(V))
    assert Index.open(path).search(V[7], k=1, rerank=40).distances.item() == 0


def test_an_index_of_format_1_reads_its_source_as_the_first_release_did(saved, path):
    rows = np.c_[range(40), V]
    file = saved(by_numpy(rows, delimiter=",", header=",".join(["id", *NAMES])))
    assert open_vectors(file).dim == 24
    Index.build(
        as_array(file, options=Options(layout=TextLayout(",", 2, 25), keep_columns=("0",))),
        path,
        make_hasher("lsh", 8).fit(rows),
    )
    in_format(1, path).delete(rows=[0])
    assert Index.open(path).search(rows[7], k=1, rerank=39).rows.item() == 7


def test_an_index_of_format_2_still_takes_a_row_of_units_for_the_header(saved, path):
    header, *lines = frame().to_csv(index=False).splitlines()
    file = saved("\n".join([header, ",".join(["cm"] * 24), *lines]))
    with pytest.raises(InputError, match="line 2, column 1 holds 'cm'"):
        open_vectors(file)
    Index.build(as_array(file, options=Options(layout=TextLayout(",", 3, 24))), path, make_hasher("lsh", 8).fit(V))
    as_format_2(path)
    Index.open(path).delete(rows=[0])
    assert Index.open(path).search(V[7], k=1, rerank=39).rows.item() == 7


def test_an_unreadable_file_is_not_added_as_nothing(saved, path):
    Index.build(V, path, make_hasher("lsh", 8).fit(V))
    assert "holds no vectors" in run("add", path, saved("id,a,b\nx,y,z\nw,,v\n"), code=1).stderr
    assert "added 1 rows" in run("add", path, saved(spaced(["word"]), "one.txt")).output


def test_options_are_spelled_as_their_flags():
    options = Options(header=False, format="csv", skip_columns=("a",), keep_columns=("0",), by_position=True)
    assert options.flags() == ["--no-header", "--as", "csv", "--skip-column", "a", "--keep-column", "0"]


def test_a_folder_gives_one_warning(saved, tmp_path, caplog):
    for name in ("0.txt", "1.txt"):
        saved(frame(price=0.25).to_csv(), name)
    assert open_vectors(tmp_path).shape == (80, 24)
    assert caplog.text.count("'price' is not taken") == 1


def test_a_build_warns_once_and_its_index_never_again(saved, path, caplog):
    header = ",".join(map(str, range(24)))
    source = saved("\n".join([header, *(",".join(map(str, row)) for row in V)]))
    Index.build(source, path, method="itq", n_bits=8)
    Index.open(path).search(np.zeros(24), 1, rerank=5)
    assert caplog.text.count("is taken for column numbers") == 1
