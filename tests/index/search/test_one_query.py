"""One query after another: a remembered plan must give what a new one would."""

import weakref

import numpy as np
import pytest

from distimvh import Index, InputError, make_hasher


@pytest.fixture(scope="module", params=["itq", "nearest"])
def hasher(X, request):
    return make_hasher(request.param, 192 if request.param == "nearest" else 16, random_state=0).fit(X)


@pytest.fixture
def index(base, path, hasher):
    return Index.build(base, path, hasher, items={"id": np.arange(1500), "group": np.arange(1500) % 40})


def test_single_queries_have_the_hits_of_a_batch_as_the_options_change(index, Q):
    for options in ({}, {"k": 3}, {"where": "group=1"}, {}, {"per": "group"}, {"rerank": 30}, {"columns": "group"}, {}):
        together = index.search(Q[:4], **options).to_table().drop_columns("query")
        alone = [index.search(query, **options).to_table().drop_columns("query") for query in Q[:4]]
        assert [line for table in alone for line in table.to_pylist()] == together.to_pylist()


def test_a_repeated_query_sees_a_change(index, Q):
    before = index.search(Q[0], 3).rows[0]
    index.delete(rows=before[:1])
    assert index.search(Q[0], 3).rows[0, :2].tolist() == before[1:].tolist()


def test_a_repeated_call_is_still_checked(index, Q):
    index.search(Q[0], 1)
    for k in (1.0, True):
        with pytest.raises(InputError, match="k must be a whole number"):
            index.search(Q[0], k)
    with pytest.raises(InputError, match=str(Q.shape[1] - 1)):
        index.search(Q[0, 1:], 1)
    with pytest.raises(InputError, match="NaN"):
        index.search(np.full_like(Q[0], np.nan), 1)


def test_the_index_does_not_hold_the_queries(index, Q):
    queries = Q.astype(np.float32)
    index.search(queries[0])
    alive = weakref.ref(queries)
    del queries
    assert alive() is None
