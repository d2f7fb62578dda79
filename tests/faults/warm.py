"""Imported by the fork server, so that its children start with the modules and the kernels loaded."""

from importlib import import_module
from tempfile import TemporaryDirectory

import numpy as np

from distimvh import Index, hamming_search
from distimvh.encoding.encoder import Encoder
from distimvh.sources.vectors import as_vectors

for name in (
    "tests.faults.crashes",
    "distimvh.index.write.new_items",
    "distimvh.index.rows.selection",
    "pandas",
    "pyarrow.parquet",
):
    import_module(name)
_codes = Encoder(np.zeros(1), np.ones((1, 1))).encode(as_vectors(np.ones((1, 1))))
hamming_search(_codes, _codes, 1, n_threads=1)
with TemporaryDirectory() as _folder:
    Index.build(np.random.default_rng(0).random((500, 16), np.float32), _folder, n_threads=1)
