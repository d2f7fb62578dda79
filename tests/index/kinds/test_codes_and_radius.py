import numpy as np
import pytest
from helpers import assert_hits, brute_force, flip_bit, hamming, random_codes, run

from distimvh import Index, InputError
from distimvh.index.kinds.hamming import radius as within

CODES = random_codes(300, 64)
FORMS = {
    "bytes": CODES,
    "sentence-transformers": (CODES.astype(int) - 128).astype(np.int8),
    "booleans": np.unpackbits(CODES, axis=1).astype(bool),
    "uint64": CODES.view(">u8").ravel().astype(np.uint64),
    "int64": CODES.view(">i8").ravel().astype(np.int64),
    "Python integers": [int.from_bytes(code) for code in CODES],
    "hexadecimal": [code.tobytes().hex().upper() for code in CODES],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_codes_is_the_same_codes(path, form):
    index = Index.from_codes(FORMS[form][:200], path, shard_rows=64)
    index.add(FORMS[form][200:])
    np.testing.assert_array_equal(index.get(rows=range(300)).codes, CODES)
    assert_hits(index.search_codes(FORMS[form][:5], 7), brute_force(CODES, CODES[:5], 7))


def test_packed_on_the_command_line(tmp_path, path, client):
    (tmp_path / "h.txt").write_text("hash\n" + "\n".join(FORMS["hexadecimal"]))
    np.save(tmp_path / "q.npy", CODES[[9, 4]])
    run("build", tmp_path / "h.txt", path, "--packed", "--scheduler", client.scheduler.address)
    assert (
        run("search", path, tmp_path / "q.npy", "--packed", "--radius", 3).stdout
        == "query,rank,row,hamming\n0,0,9,0\n1,0,4,0\n"
    )
    assert "--packed" in run("search", path, tmp_path / "q.npy", code=1).stderr


@pytest.mark.parametrize(
    ("codes", "n_bits", "message"),
    [
        (np.ones((3, 8)), None, "not a form of codes"),
        (["ab", "abc"], None, "row 1"),
        (CODES, 60, "must be zero"),
        (CODES, 32, "not 32"),
    ],
)
def test_what_is_not_codes(path, codes, n_bits, message):
    with pytest.raises(InputError, match=message):
        Index.from_codes(codes, path, n_bits=n_bits)
    assert not path.exists()


def clustered(n, n_bits, seed):
    rng = np.random.default_rng(seed)
    return random_codes(20, n_bits)[rng.integers(0, 20, n)] ^ np.packbits(rng.random((n, n_bits)) < 2 / n_bits, axis=1)


def assert_matches(matches, codes, queries, radius, live):
    rows, distances = brute_force(codes[live], queries, len(codes), np.flatnonzero(live))
    near = distances <= radius
    assert_hits(matches, (rows[near], distances[near]))
    np.testing.assert_array_equal(matches.offsets, np.r_[0, near.sum(axis=1).cumsum()])


@pytest.mark.parametrize("n_bits", [5, 24, 50, 64, 100, 256])
@pytest.mark.parametrize("tables", [False, True])
def test_tables_and_scans_find_exactly_the_rows_within_the_radius(monkeypatch, path, n_bits, tables):
    monkeypatch.setattr(within, "SCANNED_BYTES_PER_PROBE", 0 if tables else 10**9)
    codes, queries, live = clustered(3000, n_bits, 1), clustered(40, n_bits, 2), np.arange(3000) % 7 > 0
    index = Index.from_codes(codes, path, n_bits=n_bits, shard_rows=1300)
    index.delete(rows=np.flatnonzero(~live))
    for _ in range(2):
        for radius in (0, 1, 2, 3, 4):
            assert_matches(index.within(queries, radius), codes, queries, radius, live)
        index.compact()
    assert (path / "derived").exists() == tables


def test_tables_are_stored_and_rebuilt(path, compute):
    codes, queries = clustered(20_000, 64, 1), clustered(9, 64, 2)
    index = Index.from_codes(codes, path, shard_rows=10_000, **compute)
    for harm in (None, flip_bit, lambda file: file.write_bytes(b"x"), lambda file: file.unlink()):
        for file in path.glob("derived/*/*"):
            harm(file)
        assert_matches(index.within(codes=queries, radius=2), codes, queries, 2, np.ones(20_000, bool))


def test_too_many_matches_are_refused(path):
    index = Index.from_codes(CODES, path)
    count = int((hamming(CODES, CODES) <= 30).sum())
    assert len(index.within(CODES, 30, max_matches=count).to_table()) == count
    with pytest.raises(InputError, match=f"more than {count - 1:,} matches"):
        index.within(CODES, 30, max_matches=count - 1)
