"""Filters on lists, and on the fields of structs and maps."""

import numpy as np
import pyarrow as pa
import pytest

from distimvh import Index, InputError

ITEMS = {
    "id": list("abcde"),
    "tags": [["a", "b"], None, [], ["c", None, "x, y"], ["b"]],
    "pair": pa.array([[1, 2], None, [2, 3], [4, 5], [6, 2]], pa.list_(pa.int8(), 2)),
    "meta": [
        {"lang": "de", "year": 2020, "src": "inner", "by": [{"name": "Ada"}]},
        None,
        {"lang": "en", "year": 2024, "by": [{"name": "Bo"}, None, {"name": "Ada"}]},
        {"lang": "lost in space"},
        {"lang": "de", "year": 2025},
    ],
    "meta.src": ["own", "inner", "own", None, None],
    "attrs": pa.array([{"k.1": 1}, {}, None, {"k.1": 5}, {"j": 5}], pa.map_(pa.string(), pa.int32())),
}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    path = tmp_path_factory.mktemp("nested") / "i"
    return Index.from_codes(np.arange(5, dtype=np.uint8)[:, None], path, n_bits=8, items=ITEMS, shard_rows=2)


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("tags has b", "ae"),
        (["tags has a", "Tags HAS b"], "a"),
        ("tags has 'x, y'", "d"),
        ("pair has 2", "ace"),
        ("meta.lang=de", "ae"),
        ("META.Lang != de", "cd"),
        ("meta.lang in en,de", "ace"),
        ("meta.lang=lost in space", "d"),
        ("meta.year>2023.5", "ce"),
        ("meta.by.name has Ada", "ac"),
        ("meta.src=inner", "b"),
        ("attrs.k.1>=2", "d"),
    ],
)
def test_the_rows_that_pass(index, where, ids):
    assert "".join(index.get(where=where).ids) == ids
    assert sorted(index.search_codes(np.zeros((1, 1), np.uint8), 5, where=where).ids[0]) == list(ids)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("tags=a", "holds lists; write the filter as tags has VALUE"),
        ("tags has a,b", "several values"),
        ("tags has a and tags has b", "each condition as a filter of its own"),
        ("meta.lang has de", "not lists"),
        ("meta.size=1", "'meta' has no field 'size'; its fields are lang, year"),
        ("meta=de", "name one field"),
        ("meta.year=new", "'meta.year' holds int64 values, and 'new' is not one"),
        ("other.lang=de", "no column 'other.lang'"),
    ],
)
def test_a_wrong_filter_is_refused(index, where, message):
    with pytest.raises(InputError, match=message):
        index.get(where=where)
