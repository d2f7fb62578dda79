"""Codes that are written out give the same bytes as packed ones."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import random_codes, run

from distimvh import Index, InputError, open_vectors
from distimvh.sources.base import Options
from distimvh.sources.codes import as_codes

CODES = random_codes(30, 64)
BITS = np.unpackbits(CODES, axis=1)
SPELLINGS = {
    "hex": [code.tobytes().hex() for code in CODES],
    "bytea": ["\\x" + code.tobytes().hex() for code in CODES],
    "bits": ["".join(map(str, row)) for row in BITS],
    "signed": [str(number) for number in CODES.view(">i8").ravel()],
    "unsigned": [str(number) for number in CODES.view(">u8").ravel()],
}


def assert_codes(source, expected=CODES, n_bits=64):
    assert source.n_bits == n_bits
    np.testing.assert_array_equal(source.load(), expected)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_in_every_container(tmp_path, caplog, spelling):
    words = SPELLINGS[spelling]
    table = "id;Hash\n" + "".join(f"{number};{word}\n" for number, word in enumerate(words))
    (tmp_path / "bare.txt").write_text("\n".join(words))
    (tmp_path / "headed.txt").write_text("Export of 3 May\n\nhash\n" + "\n".join(words))
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(table.encode()))
    pq.write_table(pa.table({"hash": words}), tmp_path / "t.parquet")
    for name in ("bare.txt", "headed.txt", "t.csv.gz", "t.csv.gz:hash", "t.csv.gz:1", "t.parquet:hash"):
        assert_codes(as_codes(f"{tmp_path}/{name}"))
    assert_codes(as_codes(words))
    assert_codes(as_codes(words[:1], 64), CODES[:1])
    assert not caplog.text


def test_a_binary_column_holds_packed_codes(tmp_path):
    pq.write_table(pa.table({"code": list(map(bytes, CODES))}), tmp_path / "t.parquet")
    assert_codes(as_codes(f"{tmp_path}/t.parquet:code"))


def test_a_folder_of_text_codes_gives_only_its_new_parts(tmp_path, path):
    (folder := tmp_path / "codes").mkdir()
    (folder / "0.txt").write_text("\n".join(SPELLINGS["bits"][:20]))
    run("build", folder, path, "--packed")
    (folder / "1.txt").write_text("\n".join(SPELLINGS["bits"][20:]))
    assert "added 10 rows" in run("add", path, folder).output
    assert Index.open(path).search(codes=CODES[25:26], k=1).rows.item() == 25


@pytest.mark.parametrize("dtype", ["i1", "i8", "f4"])
def test_a_number_for_each_bit(tmp_path, dtype):
    signs = 2 * BITS.astype(dtype) - 1
    assert_codes(as_codes(signs))
    np.savetxt(tmp_path / "signs.txt", signs)
    (tmp_path / "lists.csv").write_text("code\n" + "".join(f'"{row}"\n' for row in BITS.astype(dtype).tolist()))
    for name in ("signs.txt", "lists.csv", "lists.csv:code"):
        assert_codes(as_codes(f"{tmp_path}/{name}"))


def test_doubtful_readings_are_refused_until_one_is_named(tmp_path):
    np.save(tmp_path / "bits.npy", BITS)
    with pytest.raises(InputError, match=r"--as bits .* --bits 512"):
        as_codes(BITS)
    assert_codes(as_codes(BITS, 512), BITS, 512)
    assert_codes(as_codes(open_vectors(tmp_path / "bits.npy", format="bits")))
    assert_codes(as_codes(BITS, 64))
    numbers = ["1234567890123456", "6543210987654321"]
    with pytest.raises(InputError, match="--as decimal or --as hex"):
        as_codes(numbers)
    assert as_codes(numbers, options=Options(format="hex")).load().tobytes().hex() == "".join(numbers)
    assert as_codes(numbers, options=Options(format="decimal")).load().view(">u8")[0, 0] == int(numbers[0])
    with pytest.raises(InputError, match="--as bits or --as hex"):
        as_codes(["0110", "1000"])
    assert_codes(as_codes(["0110", "1000"], 16), [[1, 16], [16, 0]], 16)
    assert_codes(as_codes(["011", "100"], options=Options(format="bits")), [[96], [128]], 3)
    assert_codes(as_codes(["-1", "258"], 16, Options(format="decimal")), [[255, 255], [1, 2]], 16)


def test_an_index_keeps_the_reading_that_gave_its_length():
    assert as_codes(SPELLINGS["bits"], 256).load().tobytes().hex() == "".join(SPELLINGS["bits"])
    assert as_codes(2 * BITS.astype("i1") - 1, 512).shape == (30, 64)


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        (["ab", "abc"], "row 1 is 'abc'"),
        (["ab", "xy"], "row 1 is 'xy'"),
        (["0" * 64, "1" * 63], "row 1 .* equally long"),
        (["-1", str(2**64)], "row 1 .* fit in 64 bits"),
        (np.array([[1, 0, -1]]), "not a form of codes"),
        (np.r_[np.eye(100, 8), np.full((1, 8), 0.5)], "row 100 is not one value per bit"),
    ],
)
def test_faulty_codes_are_refused(codes, message):
    with pytest.raises(InputError, match=message):
        as_codes(codes).load()
