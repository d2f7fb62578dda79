"""A generated corpus of clustered uint8 rows, some of which are near copies of earlier rows."""

import json
from pathlib import Path

import numpy as np

from benchmarks.scale import CHUNK, DIM
from distimvh.sources.formats.zarr_arrays import array_metadata

COPY_DISTANCE = 20.0  # A copy lies within 12 of its original, and other rows almost never this near each other.
_CLUSTERS, _INNER_DIM = 5000, 16
_COPIES = CHUNK // 128  # The last rows of each chunk.


def clustered(n_rows: int, seed: int) -> np.ndarray:
    """uint8 rows around a few thousand centres, which differ along sixteen directions."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    centres = fixed.standard_normal((_CLUSTERS, _INNER_DIM), np.float32)
    axes = 6 * fixed.standard_normal((_INNER_DIM, DIM), np.float32)
    points = centres[rng.integers(_CLUSTERS, size=n_rows)] + 0.4 * rng.standard_normal((n_rows, _INNER_DIM), np.float32)
    return (points @ axes + 128).clip(0, 255).astype(np.uint8)


def _originals(chunk: int) -> np.ndarray:
    """The rows that a chunk's copies are made from. They lie anywhere before the copies, and are no copies."""
    rng = np.random.default_rng([2, chunk])
    return CHUNK * rng.integers(chunk + 1, size=_COPIES) + rng.integers(CHUNK - _COPIES, size=_COPIES)


def planted(n_rows: int) -> np.ndarray:
    """Return the row numbers of a corpus's copies."""
    copies = (np.arange(CHUNK, n_rows + CHUNK, CHUNK)[:, None] - _COPIES + np.arange(_COPIES)).ravel()
    return copies[copies < n_rows]


def read_rows(path: Path, start: int, n_rows: int) -> np.ndarray:
    """Read consecutive rows that lie in one chunk."""
    file = f"{path}/c/{start // CHUNK}/0"
    return np.fromfile(file, np.uint8, n_rows * DIM, offset=start % CHUNK * DIM).reshape(-1, DIM)


def generate(path: Path, n_rows: int) -> Path:
    """Write the corpus as Zarr, unless it is there already."""
    if (path / "zarr.json").exists():
        return path
    for chunk in range(-(-n_rows // CHUNK)):
        (path / f"c/{chunk}").mkdir(parents=True, exist_ok=True)
        with open(path / f"c/{chunk}/0", "wb") as file:
            clustered(CHUNK, 1 + chunk)[:-_COPIES].tofile(file)
            file.flush()
            originals = np.vstack([read_rows(path, row, 1) for row in _originals(chunk).tolist()])
            noise = np.random.default_rng([3, chunk]).integers(-1, 2, originals.shape)
            (originals + noise).clip(0, 255).astype(np.uint8).tofile(file)
    (path / "zarr.json").write_text(json.dumps(array_metadata((n_rows, DIM), (CHUNK, DIM), np.dtype("u1"), [])))
    return path
