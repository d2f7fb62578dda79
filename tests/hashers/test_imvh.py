import itertools

import numpy as np
import pytest
from helpers import blobs
from scipy import sparse

from distimvh import IMVH, Index, InputError, evaluate, make_hasher
from distimvh.hashers.imvh import blocks, paper
from distimvh.hashers.imvh.cuts import min_cut
from distimvh.hashers.imvh.energy import Distinctiveness, Schedule, Similarity, hinge, hinge_slope, scisd
from distimvh.hashers.linalg import cca, procrustes, signs
from distimvh.metrics.relevance import label_counts, mean_average_precision
from distimvh.sources.tables.label_files import as_labels
from tests.public_data import cross_modal, load_set

(IMAGE, LABELS), (TEXT, _) = blobs(300, 20), blobs(300, 8, seed=1, spread=0.4)


def all_signs(n):
    return np.array(list(itertools.product((-1.0, 1.0), repeat=n)))


@pytest.mark.parametrize("seed", range(20))
def test_cuts_equal_enumeration(seed):
    rng = np.random.default_rng(seed)
    unary, upper = 2 * rng.normal(size=8), np.triu(-rng.random((8, 8)) * (rng.random((8, 8)) < 0.5), 1)
    best = min(z @ unary + z @ upper @ z for z in all_signs(8))
    for z in min_cut(unary, *upper.nonzero(), upper[upper.nonzero()]), blocks.cut_block(unary, upper + upper.T):
        assert z @ unary + z @ upper @ z == pytest.approx(best)


@pytest.mark.parametrize("coupling", [1.0, np.nan])
def test_a_cut_refuses_what_it_would_get_wrong(coupling):
    with pytest.raises(FloatingPointError):
        min_cut(np.zeros(2), np.array([0]), np.array([1]), np.array([coupling]))


def problem(seed, n, n_bits, unlabelled=0):
    rng = np.random.default_rng(seed)
    matrix = (rng.random((n, 4)) < 0.2) | np.eye(4, dtype=bool)[rng.integers(0, 4, n)]
    matrix[:unlabelled] = False
    known = matrix.any(axis=1)
    S = np.where(matrix @ matrix.T, 1.0, -1.0) * np.outer(known, known)
    B, other, V = (rng.normal(size=(n, n_bits)).astype(np.float32) for _ in range(3))
    return Similarity.of(as_labels(matrix, n, "")), S, signs(B), signs(other), V / 4


def slow_omega(B, other, S):
    tau = scisd(np.abs(B[:, None] - other[None]).sum(axis=2) / 2, B.shape[1])
    return ((tau * (S < 0)).sum(axis=1) / np.maximum((S < 0).sum(axis=1), 1)).sum()


def test_scisd_is_equation_3():
    assert scisd(np.array([0, 1, 2, 3, 4, 9]), 10).tolist() == [4, 3.5, 2, 0.5, 0, 0]


@pytest.mark.parametrize("n_bits", [6, 70])
def test_distinctiveness_and_its_slope_are_equation_2(n_bits):
    similarity, S, B, other, _ = problem(0, 40, n_bits, unlabelled=3)
    omega = Distinctiveness(similarity, B, other, np.arange(40))
    before, z = slow_omega(B, other, S), signs(np.random.default_rng(1).normal(size=40))
    change = omega.slope(n_bits - 1) @ (z - B[:, -1])
    B[:, -1] = z
    omega.set_bit(n_bits - 1, z)
    assert [before + change, omega.total()] == pytest.approx([slow_omega(B, other, S)] * 2, rel=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_block_cuts_never_raise_the_energy(monkeypatch, seed):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 9)
    similarity, S, B, other, V = problem(seed, 60, 7)

    def energy():
        return (
            hinge(B, V)
            + 0.5 * slow_omega(B, other, S)
            + 3 / 60 * (np.square(B.T @ B).sum() / 12 - np.trace(B.T @ S @ B))
        )

    class Recording(Distinctiveness):
        def set_bit(self, bit, z):
            super().set_bit(bit, z)
            energies.append(energy())

    energies, omega = [energy()], Recording(similarity, B, other, np.arange(60))
    for _ in range(12):
        blocks.update_codes(B, hinge_slope(V), similarity, omega, 0.5, 3, np.random.default_rng(0))
    assert np.diff(energies).max() < 1e-4 and energies[-1] < energies[0]
    for position in np.ndindex(B.shape):  # At rest, no single flip helps.
        B[position] *= -1
        assert energy() > energies[-1] - 1e-4
        B[position] *= -1


def test_the_published_update_minimises_the_truncated_equation_12():
    similarity, S, B, other, V = problem(3, 9, 4, unlabelled=2)
    paper.update_codes(B, V, S, Distinctiveness(similarity, B, other, np.arange(9)), 1.0, 0.05)
    Q = np.minimum(0.05 * (B[:, :3] @ B[:, :3].T / 3 - S), 0)

    def energy(z):
        return hinge(z, V[:, 3]) + slow_omega(np.column_stack([B[:, :3], z]), other, S) + z @ Q @ z

    assert energy(B[:, 3]) == pytest.approx(min(map(energy, all_signs(9))))


def test_the_objective_is_equation_4():
    similarity, S, B, other, X = problem(0, 30, 5)
    W = np.eye(5, dtype=np.float32)
    expected = np.square(B - other).sum()
    for own, theirs, alpha, beta in [(B, other, 1, 3), (other, B, 2, 4)]:
        expected += np.maximum(0, 1 - own * X).sum() + 2.5 + alpha * slow_omega(own, theirs, S)
        expected += beta * (np.square(own.T @ own).sum() / 8 - np.trace(own.T @ S @ own))
    assert paper.objective([X, X], [W, W], [B, other], similarity, S, Schedule([1, 2], [3, 4], 0, 0)) == pytest.approx(
        expected
    )


def test_rotation_and_cca():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0]
    np.testing.assert_allclose(procrustes(TEXT, TEXT @ rotation), rotation, atol=1e-5)
    views = [X - X.mean(axis=0) for X in (IMAGE, TEXT)]
    expected = np.linalg.svd(np.linalg.qr(views[0])[0].T @ np.linalg.qr(views[1])[0], compute_uv=False)
    np.testing.assert_allclose(cca(views)[1], expected, atol=2e-3)


def cross_score(hasher, views, labels, asked, stored):
    labels = as_labels(labels, len(views[asked]), "")
    return mean_average_precision(
        label_counts(hasher.encode(views[stored], stored), labels, hasher.encode(views[asked], asked), labels)
    )


@pytest.mark.parametrize("init", ["cca", "random"])
def test_the_published_form_records_its_objective(init):
    views = {"image": IMAGE, "text": TEXT}
    hasher = make_hasher("imvh-paper", 12, init=init, alpha={"text": 2, "image": 1}, beta=[2, 1], random_state=0).fit(
        views, LABELS
    )
    assert len(hasher.objective_) == 19 and hasher.objective_[-1] < hasher.objective_[0]
    assert cross_score(hasher, views, LABELS, "text", "image") > 0.7


@pytest.mark.parametrize("settings", [{}, {"features": "linear"}, {"features": "kernel", "init": "cca"}])
def test_any_view_queries_any_view_on_dask(tmp_path, client, settings):
    tags = sparse.csr_array((blobs(300, 60, seed=2, spread=0.5)[0] > 1.2).astype(np.float32))
    views = {"image": IMAGE, "text": TEXT, "tags": tags}
    hasher = IMVH(24, random_state=0, **settings).fit(views, LABELS)
    for stored in views:
        index = Index.build(views[stored], tmp_path / stored, hasher, view=stored, client=client)
        for asked in views:
            assert evaluate(index, views[asked], view=asked, labels=LABELS, query_labels=LABELS).map > 0.85


@pytest.mark.parametrize("method", ["imvh", "imvh-paper"])
def test_awkward_data_trains(method):
    image = np.column_stack([np.tile(IMAGE[:60], (2, 1)), np.ones(120)]) * 1e6
    text = np.tile(TEXT[:60], (2, 1))
    text[:3] = 0
    labels = [None if row % 7 == 0 else f"class {label}" for row, label in enumerate(LABELS[:120])]
    views = {"image": image, "text": text}
    hasher = make_hasher(method, 16, random_state=0).fit(views, labels)
    assert cross_score(hasher, views, labels, "text", "image") > 0.6
    assert np.isfinite(hasher.embed(text * 1e9, "text")).all()


@pytest.mark.parametrize(
    ("text", "labels", "settings", "message"),
    [
        (TEXT[:9], LABELS, {}, "image has 300, text has 9"),
        (TEXT, np.ones(300), {}, "1 class"),
        (TEXT * 0, LABELS, {}, "view 'text' is the same"),
        (TEXT, LABELS, {"alpha": [1, 2, 3]}, "one for each of image, text"),
        (TEXT, LABELS, {"init": "zeros"}, "init must be one of"),
    ],
)
def test_unusable_data_gets_a_remedy(text, labels, settings, message):
    with pytest.raises(InputError, match=message):
        IMVH(8, **settings).fit({"image": IMAGE, "text": text}, labels)


def test_quality_on_public_data(data):
    wiki = load_set("wiki")
    assert (cross_modal("imvh", 64, wiki, "held-out", seeds=[0]) > (0.27, 0.205)).all()
    assert (cross_modal("imvh-paper", 24, wiki, "held-out", seeds=[0]) > (0.2, 0.16)).all()
    assert (cross_modal("imvh", 32, load_set("yeast"), "held-out", seeds=[0]) > 0.79).all()
