"""Seeded histories of sources that change at any moment. Each makes its own assertions against brute force."""

import pytest

from tests.faults.sources import live


@pytest.mark.parametrize(
    ("place", "method", "seed", "n_steps"),
    [("memory", "nearest", 0, 60), ("disk", "nearest", 0, 100), ("disk", "imh-cells", 1, 100), ("s3", "itq", 0, 50)],
)
def test_the_right_answer_or_a_clear_error(tmp_path, place, method, seed, n_steps):
    counts = live(place, tmp_path, seed, n_steps, method)
    assert counts["right"] > 5 and counts["refused"] > 0
