import numpy as np

from distimvh.storage.row_set import SPAN_ROWS, RowSet


def test_within_cuts_inside_spans():
    rows = np.array([4, 5, SPAN_ROWS - 1, SPAN_ROWS, 3 * SPAN_ROWS + 1, 3 * SPAN_ROWS + 2])
    inside = RowSet.of(rows).within(5, 3 * SPAN_ROWS + 2)
    assert np.concatenate(list(inside.in_pieces())).tolist() == rows[1:-1].tolist()
