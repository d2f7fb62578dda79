import numpy as np
import pytest

from distimvh import IMVH
from distimvh.hashers.imvh.retrieval import neighbour_precisions, neighbourhoods
from distimvh.hashers.linalg import signs
from distimvh.metrics.relevance import label_counts, mean_average_precision
from distimvh.sources.tables.label_files import as_labels


def test_a_neighbourhood_is_the_nearest_twentieth_by_angle():
    angles = np.linspace(0, 1, 60)
    points = np.column_stack([np.cos(angles), np.sin(angles)]) * np.arange(1, 61)[:, None]
    assert np.flatnonzero(neighbourhoods(points)[30]).tolist() == [29, 30, 31]
    assert neighbourhoods(np.zeros((5, 2))).all()


@pytest.mark.parametrize("n_bits", [3, 300])
def test_each_direction_seeks_the_neighbours_in_the_view_that_it_searches(n_bits):
    words = signs(np.tri(4, 3, k=-1) - 0.5).repeat(n_bits // 3, axis=1)  # Word i lies i steps from word 0.
    codes = [words[[0, 1, 2, 3]], words[[0, 3, 2, 1]]]
    neighbours = [np.eye(4, dtype=bool)[[wanted] * 4] for wanted in (2, 1)]
    # Row 0 finds the first view's row 2 third, and the second view's row 1 fourth.
    assert neighbour_precisions(codes, neighbours)[0] == pytest.approx((1 / 3 + 1 / 4) / 2)


def test_details_that_tell_partners_apart_do_not_crowd_out_the_classes():
    rng = np.random.default_rng(0)
    classes = rng.integers(0, 10, 1600)
    shared = np.hstack([2 * rng.standard_normal((10, 6))[classes], rng.standard_normal((1600, 60))])
    A, B = (shared + 0.5 * rng.standard_normal(shared.shape) for _ in range(2))
    hasher = IMVH(64, features="linear", random_state=0).fit({"a": A[:1200], "b": B[:1200]})
    labels = as_labels(classes[1200:], 400, "classes")
    counts = label_counts(hasher.encode(B[1200:], "b"), labels, hasher.encode(A[1200:], "a"), labels)
    assert mean_average_precision(counts) > 0.32  # Settings that are chosen by the partner alone give 0.25.
