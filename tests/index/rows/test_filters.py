"""Filters as text: lists of values, and the warning when no row passes."""

import numpy as np
import pyarrow.compute as pc
import pytest
from helpers import run

from distimvh import Index, InputError
from distimvh.index.rows import unmatched_filter

COLORS = ["red", "blue", "dark green", "a,b", "'quoted'", None]
ITEMS = {
    "id": list(range(60)),
    "color": COLORS * 10,
    "a": list(range(60)),
    "made in": ["UK", "x in y"] * 30,
    "sold": [True, False] * 30,
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory, X, hasher):
    path = tmp_path_factory.mktemp("filters") / "shop.idx"
    Index.build(X[:60], path, hasher, items=ITEMS, shard_rows=25)
    return path


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("color in red,blue", np.r_[0:60:6, 1:60:6]),
        ("COLOR IN ( 'red' , dark green, purple )", np.r_[0:60:6, 2:60:6]),
        ("""color in "a,b","'quoted'" """, np.r_[3:60:6, 4:60:6]),
        ("a in 3, 59,1e1", [3, 10, 59]),
        ("id in 7,007", [7]),
        ("sold in true", np.r_[0:60:2]),
        ("made in in UK", np.r_[0:60:2]),
        (["a in 0,1,2", "color!=red"], [1, 2]),
        ("made in=x in y", np.r_[1:60:2]),
        ("color='quoted'", np.r_[4:60:6]),
        ("color=a,b", np.r_[3:60:6]),
        ("color<>red", np.r_[4:60:6]),
    ],
    ids=str,
)
def test_lists_choose_and_comparisons_take_their_value_literally(shop, Q, caplog, where, rows):
    assert sorted(Index.open(shop).search(Q[0], 60, where=where).rows[0]) == sorted(rows)
    assert not caplog.records


@pytest.mark.parametrize(
    ("where", "shown"),
    [("color=red ", "'color=red '"), (pc.field("a") > 99, "'(a > 99)'"), (["a>5", "a<3"], "'a>5' and 'a<3'")],
    ids=str,
)
def test_a_filter_that_matches_no_row_is_quoted_in_a_warning(shop, Q, caplog, where, shown):
    assert not Index.open(shop).search(Q, where=where).rows.size
    assert caplog.messages == [f"no row matches the filter {shown}"]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("a>5 and a<9", "'5 and a<9' is not one"),
        ("a in 1,two", "'two' is not one"),
        ("a in 1.5", "'1.5' is not one"),
        ("color in", "cannot read the list"),
        ("color in red,,blue", "cannot read the list"),
        ("color in red,blue and a>5", "each condition as a filter of its own"),
        ("color in red,blue and a in 1,2", "each condition as a filter of its own"),
        ("color not in red", "cannot read the filter"),
        ("colour in red", "columns are id, color"),
    ],
)
def test_a_filter_that_cannot_be_read_is_an_error(shop, Q, where, message):
    with pytest.raises(InputError, match=message):
        Index.open(shop).search(Q, where=where)


def test_every_kind_of_search_warns_once_and_only_of_the_filter(shop, Q, caplog, compute):
    index = Index.open(shop, **compute)
    assert not index.within(-Q[0], 0, where="a=3").rows.size
    assert not index.search(rows=[3], where="a=3").rows.size
    assert not caplog.records
    index.within(Q, where="color=Red")
    index.search(np.tile(Q, (200, 1)), where="color=Red")
    index.search(rows=[3], where="color=Red")
    assert caplog.messages == ["no row matches the filter 'color=Red'"] * 3


def test_deleted_rows_do_not_match(path, X, hasher, caplog):
    index = Index.build(X[:60], path, hasher, items=ITEMS)
    index.delete(rows=np.r_[0:60:6])
    index.search(X[0], where="color=red")
    index.search(X[0], where="color=Red")
    assert caplog.messages == [f"no row matches the filter 'color={value}'" for value in ("red", "Red")]


def test_a_search_with_hits_does_not_read_the_filter_again(shop, Q, monkeypatch):
    monkeypatch.delattr(unmatched_filter, "warn_if_unmatched")
    assert Index.open(shop).search(Q[0], where="a=3").rows.tolist() == [[3]]


def test_the_command_line_warns_on_standard_error(shop):
    result = run("search", shop, "--like", "3", "--where", "color='red'")
    assert "Warning: no row matches" in result.stderr
    assert len(result.stdout.splitlines()) == 1
