"""Learn short binary codes for millions of vectors, and search them on threads or on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from distimvh.errors import (
    ClusterError,
    ConflictError,
    DamagedError,
    DistimvhError,
    DistimvhWarning,
    ExistsError,
    InputError,
    NotFoundError,
    SourceChangedError,
    StorageError,
)
from distimvh.version import __version__

if TYPE_CHECKING:
    from distimvh.api import Index
    from distimvh.cleaning import clean
    from distimvh.encoding.model import Model, load_model
    from distimvh.hashers.imh.estimator import IMH
    from distimvh.hashers.imvh.estimator import IMVH
    from distimvh.hashers.itq import ITQ
    from distimvh.hashers.methods import make_hasher
    from distimvh.index.search.in_memory import hamming_search
    from distimvh.metrics.scores import Scores
    from distimvh.neighbors.transformer import NeighborsTransformer
    from distimvh.results.comparison import Comparison
    from distimvh.results.hits import Hits, Matches
    from distimvh.results.records import Records
    from distimvh.sources.vectors import open_vectors
    from distimvh.workflows.compare import compare
    from distimvh.workflows.convert import convert
    from distimvh.workflows.evaluate import evaluate
    from distimvh.workflows.train import train
    from distimvh.workflows.tune import Tuning, tune

# Resolved on first use, so that a worker or `--help` imports only what it needs.
_HOMES = {
    "Comparison": "results.comparison",
    "Hits": "results.hits",
    "IMH": "hashers.imh.estimator",
    "IMVH": "hashers.imvh.estimator",
    "ITQ": "hashers.itq",
    "Index": "api",
    "Matches": "results.hits",
    "Model": "encoding.model",
    "NeighborsTransformer": "neighbors.transformer",
    "Records": "results.records",
    "Scores": "metrics.scores",
    "Tuning": "workflows.tune",
    "clean": "cleaning",
    "compare": "workflows.compare",
    "convert": "workflows.convert",
    "evaluate": "workflows.evaluate",
    "hamming_search": "index.search.in_memory",
    "load_model": "encoding.model",
    "make_hasher": "hashers.methods",
    "open_vectors": "sources.vectors",
    "train": "workflows.train",
    "tune": "workflows.tune",
}

__all__ = [
    "IMH",
    "IMVH",
    "ITQ",
    "ClusterError",
    "Comparison",
    "ConflictError",
    "DamagedError",
    "DistimvhError",
    "DistimvhWarning",
    "ExistsError",
    "Hits",
    "Index",
    "InputError",
    "Matches",
    "Model",
    "NeighborsTransformer",
    "NotFoundError",
    "Records",
    "Scores",
    "SourceChangedError",
    "StorageError",
    "Tuning",
    "__version__",
    "clean",
    "compare",
    "convert",
    "evaluate",
    "hamming_search",
    "load_model",
    "make_hasher",
    "open_vectors",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'distimvh' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"distimvh.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
