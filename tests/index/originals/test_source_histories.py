"""Seeded histories of sources that change at any moment. Each makes its own assertions against brute force."""

import pytest

from tests.faults.sources import live


@pytest.mark.parametrize(
    ("place", "seed", "n_steps"), [("memory", 0, 100), ("disk", 0, 150), ("disk", 1, 150), ("s3", 0, 50)]
)
def test_the_right_answer_or_a_clear_error(tmp_path, place, seed, n_steps):
    counts = live(place, tmp_path, seed, n_steps)
    assert counts["right"] > 5 and counts["refused"] > 0
