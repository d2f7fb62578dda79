import numpy as np
import pytest
from helpers import assert_hits, brute_force, random_codes
from hypothesis import given, settings
from hypothesis import strategies as st

from distimvh import InputError, hamming_search
from distimvh.kernels.hamming.scan import TopK
from distimvh.kernels.hamming.topk import ROW_MASK, scan_input


@pytest.fixture(autouse=True, params=["tiles", "slices", "in place"], scope="module")
def each_kernel(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distimvh.kernels.hamming.scan.SLICE_FROM", 1 if request.param == "slices" else 10**9)
        patch.setattr("distimvh.kernels.hamming.scan.IN_PLACE_UP_TO", 10**9 if request.param == "in place" else 0)
        yield


@pytest.mark.parametrize("n_bits", [1, 7, 8, 24, 33, 48, 63, 64, 65, 96, 128, 200, 256, 512, 1023, 1024, 4096])
@pytest.mark.parametrize("n_queries", [3, 70])
def test_equals_brute_force_at_every_width(n_bits, n_queries):
    codes, queries = random_codes(9000 if n_bits < 500 else 2500, n_bits), random_codes(n_queries, n_bits, 1)
    queries[0], queries[1], queries[2] = 0, codes[-1], random_codes(1, n_bits, 2) | np.packbits(np.ones(n_bits, bool))
    assert_hits(hamming_search(codes, queries, 25, 1), brute_force(codes, queries, 25))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(1, 6000),
    st.integers(1, 140),
    st.integers(1, 700),
    st.integers(1, 4),
    st.integers(1, 50),
    st.integers(1, 80),
)
def test_ties_go_to_the_lower_row(n, n_bits, k, n_threads, n_distinct, n_queries):
    codes = random_codes(n_distinct, n_bits)[np.random.default_rng(n).integers(0, n_distinct, n)]
    queries = random_codes(n_queries, n_bits, 1)
    assert_hits(hamming_search(codes, queries, k, n_threads), brute_force(codes, queries, k))


def test_rows_that_keep_getting_nearer():
    codes = np.packbits(np.arange(128) >= np.repeat(np.arange(129), 40)[:, None], axis=1)
    queries = np.zeros((40, 16), np.uint8)
    assert_hits(hamming_search(codes, queries, 50), brute_force(codes, queries, 50))


@pytest.mark.parametrize("n_queries", [8, 200])
def test_threads_split_codes_or_queries_alike(n_queries):
    codes, queries = random_codes(2_400_000 // n_queries, 64).repeat(2, axis=0), random_codes(n_queries, 64, 1)
    assert_hits(hamming_search(codes, queries, 9, 3), brute_force(codes, queries, 9))


@pytest.mark.parametrize(("n_queries", "n_bits"), [(5, 40), (60, 40), (2, 128)])
def test_masks_and_row_numbers(n_queries, n_bits):
    rng = np.random.default_rng(0)
    codes, queries = random_codes(9000, n_bits), random_codes(n_queries, n_bits, 1)
    live, offsets = rng.random(9000) < 0.5, np.cumsum(rng.integers(1, 4, 9000))
    top = TopK(queries, 30)
    top.feed(scan_input(codes, 2**36, offsets, live))
    np.testing.assert_array_equal(
        top.finish() & ROW_MASK, brute_force(codes[live], queries, 30, 2**36 + offsets[live])[0]
    )


def test_strided_and_empty_inputs():
    codes = random_codes(500, 128)[::2, ::2]
    assert_hits(hamming_search(codes, codes[7], 4), brute_force(codes, codes[7:8], 4))
    assert hamming_search(codes, codes[:0], 4).rows.shape == (0, 4)
    assert hamming_search(codes[:0], codes[:2], 4).rows.shape == (2, 0)


@pytest.mark.parametrize(
    ("queries", "k", "message"),
    [(random_codes(2, 32), 1, "8 bytes"), (np.zeros((2, 8)), 1, "packed"), (random_codes(2, 64), 0, "k must")],
)
def test_bad_arguments(queries, k, message):
    with pytest.raises(InputError, match=message):
        hamming_search(random_codes(10, 64), queries, k)
