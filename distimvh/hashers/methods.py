"""The table of method names."""

from importlib import import_module
from typing import Any

from distimvh.errors import InputError

DEFAULT_METHOD = "nearest"  # What a build uses when it is given no method.

# Name → module, class and settings. A module is imported when its method is asked for.
METHODS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "nearest": ("nearest.estimator", "Nearest", {}),
    "imh": ("imh.estimator", "IMH", {}),
    "imh-le": ("imh.estimator", "IMH", {"embedding": "le"}),
    "imh-tsne": ("imh.estimator", "IMH", {"embedding": "tsne"}),
    "imh-cells": ("imh.cells", "IMHCells", {}),
    "imvh": ("imvh.estimator", "IMVH", {}),
    "imvh-paper": ("imvh.estimator", "PaperIMVH", {}),
    "itq": ("itq", "ITQ", {}),
    **{
        name.lower(): (f"comparison.{name.lower()}", name, {})
        for name in ("LSH", "PCAH", "SH", "AGH", "STH", "SpH", "BRE", "CVH", "CMSSH", "CRH", "PDH")
    },
    "cca-itq": ("comparison.cca_itq", "CCAITQ", {}),
}


def make_hasher(method: str, n_bits: int | None = None, **params: Any) -> Any:
    """An unfitted hasher by its `--method` name. `params` go to its constructor.

    >>> make_hasher("itq", n_bits=32)
    ITQ(n_bits=32)
    """
    if not isinstance(method, str) or method.lower() not in METHODS:
        raise InputError(f"unknown method {method!r}; use one of {', '.join(METHODS)}")
    module, name, settings = METHODS[method.lower()]
    hasher = getattr(import_module(f"distimvh.hashers.{module}"), name)(**settings)
    known = hasher.get_params(deep=False)
    if unknown := sorted(params.keys() - known.keys()):
        raise InputError(f"{method} has no setting {unknown[0]!r}; it has {', '.join(known)}")
    return hasher.set_params(**params, **({} if n_bits is None else {"n_bits": n_bits}))
