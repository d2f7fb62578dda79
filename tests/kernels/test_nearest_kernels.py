"""The kernels of `nearest` against slow twins."""

import importlib.util
import platform
import re

import first_stage_twins
import llvmlite.binding as llvm
import numpy as np
import pytest
from helpers import blobs, on_cpu, python
from llvmlite import ir

from distimvh import train
from distimvh.encoding.centroids import Centroids, Parents, rounded
from distimvh.hashers.nearest import kmeans
from distimvh.hashers.nearest.estimator import Nearest
from distimvh.index.kinds.ivf.probes import Probes
from distimvh.index.kinds.ivf.storage.record_layout import set_row_numbers
from distimvh.kernels import jit
from distimvh.kernels.hamming.topk import NO_HIT, ROW_BITS, ROW_MASK
from distimvh.kernels.ivf import codes
from distimvh.kernels.ivf.best import estimates_of, make_best
from distimvh.kernels.ivf.choose import ProbeLimits
from distimvh.kernels.ivf.rotate import make_frame, n_rounds, restored, rotate
from distimvh.kernels.ivf.scan import NONE_EXCLUDED, QUERY_BITS, QueryBatch, scan
from distimvh.kernels.ivf.tiles import empty_tiles, scratch_for
from distimvh.kernels.jit import frozen, round_up
from distimvh.kernels.rows import LANES

DIMS = [1, 2, 3, 17, 64, 100, 384, 4096]


def normal(n, dim, seed=0):
    """Padded, as the kernels take rows."""
    rows = np.zeros((n, round_up(dim, LANES)), np.float32)
    rows[:, :dim] = np.random.default_rng(seed).normal(size=(n, dim))
    return frozen(rows, np.float32)


def as_pairs(table):
    """The probes of a boolean [query, list]."""
    lists, queries = table.T.nonzero()
    return frozen(lists << QUERY_BITS | queries, np.int64)


def encoded(grid, rows, centres, cells):
    records = np.zeros((len(rows), codes.CODE_AT + -(-grid.n_bits // 8)), np.uint8)
    codes.encode_residuals(grid, rows, centres, cells, records)
    set_row_numbers(records, np.arange(len(rows)))
    return records


@pytest.mark.parametrize("dim", DIMS)
def test_the_rotation_is_orthogonal_and_restored_inverts_it(dim):
    X, mean = normal(20, dim)[:, :dim], normal(1, dim, 1)[0, :dim]
    frame = make_frame(False, 0.25, mean, np.random.default_rng(0).choice([-1, 1], (n_rounds(dim), dim)))
    bad, turned, lengths = rotate(frame, X)
    centred = 0.25 * X.astype(np.float64) - mean
    assert bad == -1 and not turned[:, dim:].any()
    np.testing.assert_allclose(turned @ turned.T, centred @ centred.T, atol=1e-5 * dim)
    np.testing.assert_allclose(lengths, np.linalg.norm(X, axis=1), 1e-5)
    np.testing.assert_allclose(restored(frame, turned), X, atol=1e-4)


@pytest.mark.parametrize("dim", [17, 64, 100, 384, 4096])
def test_the_rotation_spreads_each_axis(dim):
    frame = make_frame(False, 1, np.zeros(dim), np.random.default_rng(0).choice([-1, 1], (n_rounds(dim), dim)))
    axes = np.eye(dim, dtype=np.float32)[:: max(1, dim // 100)]
    assert np.abs(rotate(frame, axes)[1]).max() < min(0.9, 8 / dim**0.5)


@pytest.mark.parametrize("dim", DIMS)
def test_codes_of_any_length_hold_the_nearest_levels(dim):
    rows, centres, cells = normal(5, dim), normal(2, dim, 1), np.arange(5) % 2
    offsets = (rows - centres[cells])[:, :dim].astype(np.float64)
    squared = np.square(offsets).sum(axis=1)
    some = {1, 63, 64, 65, dim - 1, dim, dim + 1, 4 * dim + 7, 7 * dim, 8 * dim - 1, 8 * dim}
    for n_bits in range(1, 8 * dim + 1) if dim <= 17 else some:
        grid = codes.make_grid(dim, n_bits)
        records = encoded(grid, rows, centres, cells)
        bits = np.unpackbits(records[:, codes.CODE_AT :], axis=1, count=8 * dim, bitorder="little")
        assert not bits[:, n_bits:].any()
        steps = 256 >> n_bits // dim + (np.arange(dim) < n_bits % dim)
        stored = np.einsum("rpv,p->rv", bits.reshape(5, 8, dim), 128 >> np.arange(8)) + steps // 2 - 128
        np.testing.assert_array_equal(codes.decode_values(grid, records), np.pad(stored, ((0, 0), (0, -dim % LANES))))
        reach = np.minimum(np.abs(offsets).max(axis=1), grid.range * np.sqrt(squared / dim))
        top = 128 - np.maximum(steps // 2, 1)
        assert (np.abs(stored - np.clip(127.49 * offsets / reach[:, None], -top, top)) <= steps / 2 + 1e-3).all()
        np.testing.assert_allclose(codes.field(records, codes.NORM_AT), squared, 1e-5)
        factors = squared / (stored * offsets).sum(axis=1)
        np.testing.assert_allclose(codes.field(records, codes.FACTOR_AT), factors, 1e-4)


def slow_estimates(grid, records, centres, cells, queries, is_product):
    values = codes.decode_values(grid, records).astype(np.float64)
    norms, factors = (codes.field(records, at) for at in (codes.NORM_AT, codes.FACTOR_AT))
    estimates = np.empty((len(queries), len(records)))
    for cell, centre in enumerate(centres):
        own, y = cells == cell, queries if is_product else queries - centre
        pairs = np.add.reduceat(y, np.arange(0, y.shape[1], 2), axis=1)
        peak = np.abs(np.hstack([y, pairs])).max(axis=1, keepdims=True)
        whole = np.rint(y.astype(np.float64) * (np.float32(127) / peak))
        squared = np.square(y, dtype=np.float64).sum(axis=1, keepdims=True)
        products = squared / (whole * y).sum(axis=1, keepdims=True) * (whole @ values[own].T) * factors[own]
        estimates[:, own] = -(y @ centre)[:, None] - products if is_product else squared + norms[own] - 2 * products
    return estimates


@pytest.mark.parametrize("is_product", [False, True])
@pytest.mark.parametrize(
    ("dim", "n_bits", "k"), [(1, 8, 3), (3, 5, 1), (17, 136, 256), (100, 333, 257), (384, 3072, 10), (4096, 32768, 600)]
)
def test_the_scan_keeps_the_least_estimates_of_the_visited_rows(dim, n_bits, k, is_product):
    rng, sizes = np.random.default_rng(2), np.array([1, 0, 15, 16, 17, 33, 48, 64, 65, 200])
    cells, grid = np.repeat(np.arange(10), sizes), codes.make_grid(dim, n_bits)
    centres, queries = normal(10, dim, 1), normal(20 if dim > 400 else 200, dim, 2)
    records, tiles = encoded(grid, normal(len(cells), dim), centres, cells), empty_tiles(sizes, dim)
    codes.place(grid, records, np.arange(10), sizes, tiles, first_row=0, is_product=is_product)
    visited, excluded = rng.random((len(queries), 10)) < np.linspace(0.05, 0.9, 10), rng.random(len(cells)) < 0.1
    estimates = slow_estimates(grid, records, centres, cells, queries, is_product)
    tolerance = 2e-5 * np.abs(estimates).max() + 1e-5 * dim
    for bitmap, eligible in ((NONE_EXCLUDED, True), (frozen(np.packbits(excluded), np.uint8), ~excluded)):
        best, batch = make_best(len(queries), k), QueryBatch(queries, centres, is_product, bitmap)
        scan(tiles, 0, batch, as_pairs(visited), scratch_for(queries.shape[1]), best)
        keys, open_to = best.sorted_keys(), np.where(visited[:, cells] & eligible, estimates, np.inf)
        found, expected = estimates_of(keys >> ROW_BITS), np.sort(np.c_[open_to, np.full_like(open_to, np.inf)])[:, :k]
        np.testing.assert_allclose(found, expected, atol=tolerance)
        asked, places = np.nonzero(keys != NO_HIT)
        np.testing.assert_allclose(found[asked, places], open_to[asked, keys[asked, places] & ROW_MASK], atol=tolerance)


@pytest.mark.parametrize("has_parents", [False, True])
@pytest.mark.parametrize(("n", "k"), [(1, 1), (63, 63), (65, 8), (700, 1), (700, 65), (700, 300)])
def test_centroids_are_ranked_by_distance(n, k, has_parents, monkeypatch):
    monkeypatch.setattr("distimvh.encoding.centroids._PROBES_AT_ONCE", 1000)
    sizes = np.diff(np.unique(np.clip([0, 1, 18, 150, 160, n], 0, n)))
    values, steps = rounded(normal(n, 20)[:, :20])
    centroids, rows = Centroids(values, steps, Parents(sizes, 5) if has_parents else None), normal(70, 20, 1)
    squared = np.square(rows[:, None, :20] - values * steps[:, None]).sum(axis=2)
    keys = centroids.best_keys(rows, k)
    np.testing.assert_allclose(np.take_along_axis(squared, keys & ROW_MASK, 1), np.sort(squared)[:, :k], atol=0.6)
    radii, needs = np.linspace(1, 4, n), np.linspace(-0.3, 0.7, 70, dtype=np.float32)
    limits = ProbeLimits(*np.full((70, 2), [20, 28], np.float32).T.copy(), needs, frozen(np.pad(radii, (0, 64)), "f4"))
    within = np.concatenate(list(centroids.within(rows, limits)))
    excess = np.minimum(squared - 20, squared + radii**2 - 28 - 2 * needs[:, None] * radii * np.sqrt(squared))
    assert np.isin(as_pairs(excess < -0.6), within).all() and not np.isin(within, as_pairs(excess > 0.6)).any()
    assert len(np.unique(within)) == len(within)


def test_rings_of_parents_widen_until_one_gives_nothing():
    """Centroids on a line, ten to a parent."""
    values, steps = rounded(np.arange(1.0, 1001)[:, None] * np.ones(16))
    centroids, row = Centroids(values, steps, Parents(np.full(100, 10), 2)), np.full((1, 16), 500.2, np.float32)
    for k in (1, 30, 400):
        np.testing.assert_array_equal(centroids.best_keys(row, k), Centroids(values, steps).best_keys(row, k))
    is_far = np.abs(np.arange(1000) - 500) > 100
    assert set(centroids.only(is_far).best_keys(row, 2)[0] & ROW_MASK) == {399, 398}


def test_probes_of_every_list_are_spelled_out_and_renumbered():
    table = np.random.default_rng(0).random((300, 5)) < 0.15
    everywhere, lists = np.arange(0, 300, 7), np.arange(5) != 2
    probes, expected = Probes(as_pairs(table), everywhere), table.copy()
    expected[everywhere] ^= True
    np.testing.assert_array_equal(*probes.spelled_out(0, 5, lists), as_pairs(expected & lists))
    numbers, fewer = probes.between(3, 5).renumbered()
    np.testing.assert_array_equal(numbers, np.union1d(everywhere, np.flatnonzero(table[:, 3:].any(axis=1))))
    np.testing.assert_array_equal(*fewer.spelled_out(3, 5), as_pairs(expected[numbers] & (np.arange(5) >= 3)))


ON_ANOTHER_CPU = """
import hashlib, sys, tempfile, numpy as np, distimvh
X = np.load(sys.argv[1])
for metric, model in zip(sys.argv[2::2], sys.argv[3::2]):
    with tempfile.TemporaryDirectory() as folder:
        index = distimvh.Index.build(X, folder, model, metric=metric)
        stored, hits = index.get(rows=range(len(X))), index.search(X[:100] + 1)
        digests = (hashlib.sha256(each).hexdigest() for each in (stored.codes, hits.rows, hits.distances))
        print(metric, index._handle.manifest.calibration.digest, *digests)
"""


def model_in_two_levels(X, path, monkeypatch):
    """Save a model with leading axes and centroids in two levels, which so few rows would not get by themselves."""
    monkeypatch.setattr(Nearest, "_n_axes", 16)
    monkeypatch.setattr(kmeans, "_TWO_LEVELS_FROM", 10)
    monkeypatch.setattr(kmeans, "_CHILDREN", 4)
    monkeypatch.setattr(kmeans, "_OPENED_SHARE", 1)
    quantiser = train(X, "nearest", output=path)._encoder(None)
    assert quantiser.n_axes == 16 and len(quantiser.parent_sizes) > quantiser.parents_opened[0]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")
@pytest.mark.more_cpus
@pytest.mark.parametrize("cpu", ["haswell", "alderlake", "generic"])
def test_the_same_codes_calibration_and_answers_on_every_cpu(tmp_path, cpu, monkeypatch):
    if cpu == "alderlake" and not llvm.get_host_cpu_features().get("avxvnni"):
        pytest.skip("this CPU has no AVX-VNNI")
    np.save(tmp_path / "X.npy", X := blobs(3000, 37)[0])
    arguments = [ON_ANOTHER_CPU, tmp_path / "X.npy"]
    for metric, n_bits in {"l2": 8 * 37, "cosine": 100, "ip": None}.items():
        train(X, "nearest", n_bits, metric=metric, output=tmp_path / f"{metric}.npz")
        arguments += metric, tmp_path / f"{metric}.npz"
    model_in_two_levels(X, tmp_path / "leading.npz", monkeypatch)
    arguments += "l2", tmp_path / "leading.npz"
    assert python(*arguments, env=on_cpu(cpu)) == python(*arguments)


@pytest.mark.more_cpus
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")
@pytest.mark.parametrize("cpu", ["haswell", "generic"])
def test_the_largest_products_and_the_same_ranks_on_every_cpu(cpu):
    code = "import runpy, sys; print(runpy.run_path(sys.argv[1])['checked_digest']())"
    assert python(code, first_stage_twins.__file__, env=on_cpu(cpu)).strip() == first_stage_twins.checked_digest()


def assembly_of_products(triple, cpu, is_narrow):
    """The loop over a tile for the most queries, as `products.py` writes it with the flags that `jit` has now."""
    spec = importlib.util.find_spec("distimvh.kernels.ivf.products")
    spec.loader.exec_module(products := importlib.util.module_from_spec(spec))
    pointer, number, module = ir.IntType(32).as_pointer(), ir.IntType(64), ir.Module()
    kind = ir.FunctionType(ir.VoidType(), [pointer, number, pointer, number, pointer, pointer, pointer])
    function = ir.Function(module, kind, "multiply")
    builder = ir.IRBuilder(function.append_basic_block())
    emitter = products._Emitter(builder, is_narrow, *function.args)
    emitter.loop(list(range(0, products.TILE, products._LANES)), products.QUERIES)
    builder.ret_void()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine, parsed = llvm.Target.from_triple(triple).create_target_machine(cpu), llvm.parse_assembly(str(module))
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(parsed, passes)
    return machine.emit_assembly(parsed)


@pytest.mark.parametrize("is_narrow", [False, True])
@pytest.mark.parametrize(
    ("triple", "cpu", "flags", "instruction", "count"),
    [
        ("x86_64-linux-gnu", "haswell", ["AVX2"], r"vpmaddubsw.*%ymm", 10),
        ("x86_64-linux-gnu", "alderlake", ["AVX2", "AVX_VNNI"], r"\{vex\}\s+vpdpbusd.*%ymm", 10),
        ("x86_64-linux-gnu", "cascadelake", ["AVX2", "VNNI"], r"vpdpbusd.*%zmm", 6),
        ("aarch64-linux-gnu", "neoverse-n1", ["ARM_DOT"], r"sdot", 20),
    ],
)
def test_each_cpu_multiplies_with_its_own_instruction(triple, cpu, flags, instruction, count, is_narrow, monkeypatch):
    """There is one for each register of sums, and no vector goes to the stack."""
    for flag in ("AVX2", "AVX_VNNI", "VNNI", "ARM_DOT"):
        monkeypatch.setattr(jit, flag, flag in flags)
    assembly = assembly_of_products(triple, cpu, is_narrow)
    assert len(re.findall(instruction, assembly)) == count
    assert not re.search(r"mm\d+, -?\d*\(%rsp\)|\bq\d+, \[sp", assembly)


@pytest.mark.parametrize(
    ("cpu", "features", "expected"),
    [("neoverse-n1", "+neon", True), ("generic", "+dotprod", True), ("cortex-a72", "+neon", False)],
)
def test_arms_dot_product_is_found_from_the_cpus_name_too(cpu, features, expected):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    assert jit.has_arm_dot("aarch64-linux-gnu", cpu, features) == expected
