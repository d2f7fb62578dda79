"""Slow, obvious twins of the fast paths, and small data."""

import json
import os
import subprocess
import sys

import numpy as np
from click.testing import CliRunner

from distimvh.cli import cli


def blobs(n, dim, n_classes=6, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(n_classes, dim))
    labels = np.arange(n) % n_classes
    return (centres[labels] + spread * rng.normal(size=(n, dim))).astype(np.float32), labels


def random_codes(n, n_bits, seed=0):
    return np.packbits(np.random.default_rng(seed).integers(0, 2, (n, n_bits), np.uint8), axis=1)


def hamming(codes, queries):
    return np.bitwise_count(queries[:, None] ^ codes[None]).sum(axis=2, dtype=np.int64)


def brute_force(codes, queries, k, rows=None):
    distances = hamming(codes, queries)
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return order if rows is None else np.asarray(rows, np.int64)[order], np.take_along_axis(distances, order, axis=1)


def assert_hits(hits, expected):
    np.testing.assert_array_equal(hits.rows, expected[0])
    np.testing.assert_array_equal(hits.hamming, expected[1])


def true_distances(X, Q, metric):
    X, Q = X.astype(np.float64), Q.astype(np.float64)
    if metric == "l2":
        return np.linalg.norm(Q[:, None] - X[None], axis=2)
    if metric == "ip":
        return -Q @ X.T
    scale = np.outer(np.linalg.norm(Q, axis=1), np.linalg.norm(X, axis=1))
    return 1 - Q @ X.T / np.where(scale, scale, 1)


def write_vecs(path, X):
    lengths = np.full((len(X), 1), X.shape[1], "<i4")
    path.write_bytes(np.hstack([lengths.view(np.uint8), np.ascontiguousarray(X).view(np.uint8)]).tobytes())
    return path


def flip_bit(path, at=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 3 if at is None else at] ^= 1
    path.write_bytes(data)


def run(*args, code=0):
    """Run a command in this process."""
    result = CliRunner().invoke(cli, [str(arg) for arg in args], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def summary(*args):
    return json.loads(run(*args, "--json").stdout)


def python(code, *args, env=None):
    result = subprocess.run([sys.executable, "-c", code, *map(str, args)], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def on_cpu(cpu):
    """The environment in which kernels are compiled for "haswell" (AVX2), "alderlake" (AVX-VNNI) or "generic"."""
    avx2 = "+avx2,+fma,+popcnt,+bmi,+bmi2"
    features = {"haswell": avx2, "alderlake": f"{avx2},+avxvnni", "generic": ""}[cpu]
    return os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}


def recall(hits, X, Q, metric="l2", live=None):
    """The share of hits that are as near as the true k-th, so that ties count. `live` lists the eligible rows."""
    distances = true_distances(X, Q, metric)
    kth = np.sort(distances if live is None else distances[:, live], axis=1)[:, hits.rows.shape[1] - 1, None]
    return np.mean(np.take_along_axis(distances, hits.rows, axis=1) <= kth + 1e-9 * np.abs(kth))


def assert_same(hits, expected):
    np.testing.assert_array_equal(hits.rows, expected.rows)
    np.testing.assert_array_equal(hits.distances, expected.distances)


def as_items(data, source, schema=None):
    """An item table, whole and in memory."""
    from distimvh.sources.tables.items import open_items

    return open_items(data, source, schema)[0].read()
