"""Damaged text is read or refused. It raises no other error, and gives no more values than it has bytes."""

import gzip
import random
import tracemalloc
from contextlib import suppress

import pytest
from generated_tables import generated_table

from distimvh import DistimvhError, open_vectors
from distimvh.sources.codes import as_codes

SAMPLES = {
    "table.csv": b'Title\nid,x0,x1,note\na,1.5,-2e3,"b, c"\nb,3,4,\nc,5,6,d\n',
    "commas.csv": b"sep=;\n;0;1\n0;1,5;2\n1;3;4,25\n",
    "spaces.txt": b"# id a b\n1 1.5 2\n2 3 4\n",
    "cells.tsv": b'id\tv\na\t[1.5,2]\nb\t"[ 3.\n 4.]"\nc\tarray([5., 6.], dtype=float32)\n',
    "glove.txt": b"the 1.5 2 3\n, 4 5 6\n. . 7 8 9\n",
    "words.vec": b"2 3\nthe 1.5 2 3 \nof 4 5 6 \n",
    "hex.csv": b"id,v\n1,0x00ff\n2,abcd\n",
    "bits.txt": b"01100110011001100110\n10011001100110011001\n",
    "decimal.txt": b"hash\n-9223372036854775808\n12\n",
    "signs.txt": b"1 -1 1 1 -1 1 1 1\n1 1 1 1 -1 1 1 -1\n",
    "table.csv.gz": gzip.compress(b"a,b\n1.5,2\n3,4\n", mtime=0),
}
PIECES = [bytes([byte]) for byte in b',;\t \n\r"[](){}#.-e01\0\xff\x0c'] + [
    *(b"\xef\xbb\xbf", b"\xc2\xa0", b"\xd9\xa3", b"id", b"nan", b"inf", b"...", b"1e999", b"9" * 18, b"sep=", b"\n\n")
]
ROUNDS = 30


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(data) + 1)
        data[start : start + rng.choice([0, 0, 1, 1, 5, 99])] = rng.choice(
            [b"", rng.choice(PIECES), rng.choice(PIECES)]
        )
    return bytes(data)


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_text_is_read_or_refused(tmp_path, name):
    rng, path = random.Random(name), tmp_path / name
    for _ in range(ROUNDS):
        path.write_bytes(data := damaged(SAMPLES[name], rng))
        for read in (open_vectors, as_codes):
            with suppress(DistimvhError):
                assert read(f"{path}{rng.choice(['', '', '', ':v', ':1'])}").load().nbytes <= 8 * len(data), data


def test_a_table_in_any_layout_is_read_rightly_or_refused(tmp_path):
    rng, path, n_read = random.Random(0), tmp_path / "t.txt", 0
    for _ in range(300):
        content, vectors = generated_table(rng)
        path.write_bytes(content.encode())
        with suppress(DistimvhError):
            assert open_vectors(path).load().tolist() == vectors, content
            n_read += 1
    assert n_read > 250


def test_a_line_of_counts_allocates_nothing(tmp_path):
    (tmp_path / "w.vec").write_text("999999999999 9999999\na 1 2\n")
    tracemalloc.start()
    try:
        with pytest.raises(DistimvhError, match="line 2 has 2 values"):
            open_vectors(tmp_path / "w.vec")
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
