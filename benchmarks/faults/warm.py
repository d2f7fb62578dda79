"""Imported by the fork server, so that its children start with the modules and the kernels loaded."""

from importlib import import_module

import numpy as np

from distimvh import hamming_search
from distimvh.encoding.encoder import Encoder
from distimvh.sources.vectors import as_vectors

for name in (
    "benchmarks.faults.crashes",
    "distimvh.index.write.new_items",
    "distimvh.index.rows.selection",
    "pandas",
    "pyarrow.parquet",
):
    import_module(name)
_codes = Encoder(np.zeros(1), np.ones((1, 1))).encode(as_vectors(np.ones((1, 1))))
hamming_search(_codes, _codes, 1, n_threads=1)
