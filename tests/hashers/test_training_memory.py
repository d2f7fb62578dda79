"""Training is refused, before it starts, if its copies of the sample would not fit."""

import numpy as np
import pytest

from distimvh import InputError, make_hasher, train
from distimvh.sources import base

ROWS = np.random.default_rng(0).standard_normal((400, 64), np.float32)


@pytest.fixture
def room_for_the_sample_alone(monkeypatch):
    monkeypatch.setattr(base, "BLOCK_BYTES", 1 << 12)
    monkeypatch.setattr(base, "free_memory", lambda: 1.5 * ROWS.nbytes)


@pytest.mark.parametrize("method", ["nearest", "itq", "imh", "imh-cells"])
def test_the_check_counts_the_working_copies(room_for_the_sample_alone, method):
    with pytest.raises(InputError, match=f"training {method} on 400 × 64 values: needs .* take a smaller sample"):
        train(ROWS, method)
    with pytest.raises(InputError, match="take a smaller sample"):
        make_hasher(method).fit(ROWS)


def test_a_smaller_sample_then_trains(room_for_the_sample_alone):
    assert train(ROWS, "itq", 16, sample=100).n_bits == 16


@pytest.mark.parametrize("method", ["nearest", "itq", "imh", "lsh", "pcah", "sh", "agh", "sph"])
def test_the_callers_array_is_left_as_it_was(method):
    rows = ROWS.copy()
    make_hasher(method, 16, random_state=0).fit(rows)
    assert (rows == ROWS).all()
