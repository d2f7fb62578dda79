"""The base module's docstring lists what a method may override."""

import re

import pytest

from distimvh.hashers import base
from distimvh.hashers.methods import METHODS, make_hasher


@pytest.mark.parametrize("method", METHODS)
def test_a_method_overrides_only_documented_hooks(method):
    classes = [kind for kind in type(make_hasher(method)).__mro__ if kind.__module__.startswith("distimvh")]
    shared = {name for kind in classes if kind.__module__ == base.__name__ for name in vars(kind)}
    own = {name for kind in classes if kind.__module__ != base.__name__ for name in vars(kind)}
    overridden = {name for name in shared & own if re.match("_[a-z]", name)} - {
        "_abc_impl",
        "_sklearn_auto_wrap_output_keys",
    }
    assert {"_method", "_train"} <= overridden <= set(re.findall(r"\b_\w+", base.__doc__))
