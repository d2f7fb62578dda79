"""The kinds of index, each under the name of a method that makes it, and the marks that run a test on them."""

import pytest

from distimvh import make_hasher

KINDS = ("itq", "imh-cells", "nearest")
_BITS = {"itq": 20, "imh-cells": 20, "nearest": 192}


def fit(kind, X, fewer_bits=0):
    """A hasher of this kind for the 24 columns of the shared vectors."""
    return make_hasher(kind, _BITS[kind] - fewer_bits, random_state=0).fit(X)


def cases(names, *values):
    """Run a test on these cases alone, not on their product. `hasher` takes a kind, and `compute` a runner."""
    fixtures = [name for name in names.split(", ") if name in ("hasher", "compute")]
    return pytest.mark.parametrize(names, values, indirect=fixtures, scope="function")


each_kind = cases("hasher", *KINDS)
each_kind_and_runner = cases(
    "hasher, compute", ("itq", "three threads"), ("imh-cells", "one thread"), ("nearest", "dask")
)
