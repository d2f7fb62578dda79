import numpy as np
import pytest
from helpers import blobs
from scipy.optimize import approx_fprime
from sklearn.datasets import load_digits
from sklearn.decomposition import KernelPCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from distimvh import IMH, ITQ, DistimvhWarning, InputError, make_hasher
from distimvh.hashers.imh.anchors import AnchorGraph
from distimvh.hashers.imh.embeddings import EMBEDDINGS
from distimvh.hashers.imh.neighbor_embedding import conditional_affinities, tsne_gradient
from distimvh.hashers.imh.spectral import anchor_laplacian, laplacian_eigenmap
from distimvh.hashers.linalg import itq_rotation, signs

DIGITS, DIGIT_LABELS = load_digits(return_X_y=True)


@parametrize_with_checks(
    [ITQ(4), IMH(4), IMH(2, embedding="le", rotate=True), IMH(4, supervised=True, embedding="pca")]
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_pipelines_and_grid_search():
    pipeline = make_pipeline(ITQ(32, random_state=0), LogisticRegression(max_iter=500)).fit(
        DIGITS[::2], DIGIT_LABELS[::2]
    )
    assert pipeline.score(DIGITS[1::2], DIGIT_LABELS[1::2]) > 0.85
    for labels in (DIGIT_LABELS, None):
        assert GridSearchCV(ITQ(random_state=0), {"n_bits": [2, 32]}, cv=2).fit(DIGITS, labels).best_params_ == {
            "n_bits": 32
        }


def test_the_code_is_equation_3_of_the_poster(X):
    hasher = IMH(9, n_anchors=30, embedding="le", random_state=0).fit(X)
    e = hasher.model_._encoder(None)
    for x, values in zip(X[:20], hasher.embed(X[:20]), strict=True):
        squared = np.square(x / np.linalg.norm(x) - e.mean - e.anchors).sum(axis=1)
        weights = {j: np.exp(-e.gamma * squared[j]) for j in np.argsort(squared)[:5]}
        np.testing.assert_allclose(
            values, sum(w * e.weights[j] for j, w in weights.items()) / sum(weights.values()), atol=1e-5
        )


def test_the_eigenmap_minimises_its_objective(X):
    graph = AnchorGraph.link(X[:200], X[:40], 5)
    W, M = graph.W.toarray(), anchor_laplacian(graph.anchors)

    def objective(y):
        return y @ M @ y + 2 * (W * np.square((graph.Z @ y)[:, None] - y)).sum()

    values = [objective(y) for y in laplacian_eigenmap(graph, 40, None).T]
    trials = np.linalg.qr(np.column_stack([np.ones(40), np.random.default_rng(0).normal(size=(40, 20))]))[0][:, 1:]
    assert (
        values == sorted(values)
        and values[0] < min(map(objective, trials.T))
        and values[-1] > max(map(objective, trials.T))
    )


def test_tsne_has_its_perplexity_and_one_degree_of_freedom(X):
    rng = np.random.default_rng(0)
    P = conditional_affinities(AnchorGraph.link(X[:30], X[:30], 5), 4, rng)
    np.testing.assert_allclose(np.exp(-(P * np.log(P)).sum(axis=1)), 10, rtol=1e-4)
    P, Y = (P + P.T) / 60, rng.normal(size=(30, 4))

    def divergence(flat):
        kernel = 1 / (1 + np.square(flat.reshape(30, 1, 4) - flat.reshape(30, 4)).sum(axis=2))
        return -(P * np.log(kernel / (kernel.sum() - 30))).sum()

    np.testing.assert_allclose(tsne_gradient(P, Y).ravel(), approx_fprime(Y.ravel(), divergence), atol=1e-5)


def test_itq_never_raises_its_loss(X):
    V = X - X.mean(axis=0)
    projections = [V @ itq_rotation(V, 40, np.random.default_rng(0), n) for n in range(8)]
    assert (np.diff([np.square(signs(P) - P).sum() for P in projections]) < 0).all()


@pytest.mark.parametrize("embedding", [*EMBEDDINGS, KernelPCA(kernel="rbf")], ids=str)
def test_every_embedding_finds_digits_of_the_same_kind(embedding):
    hasher = IMH(12, n_anchors=100, embedding=embedding, random_state=0).fit(DIGITS)
    assert hasher.score(DIGITS, DIGIT_LABELS) > 0.4  # Chance is 0.1.


def test_rotation_and_supervision_help():
    settings = [{}, {"rotate": True}, {"supervised": True}]
    hashers = [IMH(32, n_anchors=100, embedding="pca", anchors="random", random_state=0, **s) for s in settings]
    plain, rotated, supervised = (
        h.fit(DIGITS[::2], DIGIT_LABELS[::2]).score(DIGITS[1::2], DIGIT_LABELS[1::2]) for h in hashers
    )
    assert plain + 0.05 < rotated < supervised


@pytest.mark.parametrize("method", ["imh", "imh-le", "imh-tsne", "itq"])
def test_awkward_data_trains(method):
    X, labels = blobs(60, 10, spread=0.3)
    X[:4] = 0
    X, labels = np.tile(np.column_stack([X, np.ones(60)]), (3, 1)), np.tile(labels, 3)
    assert make_hasher(method, 6, random_state=0).fit(X).score(X, labels) > 0.5


def test_collapse_warns():
    with pytest.warns(DistimvhWarning, match="collapse into about 1 "):
        ITQ(16).fit(np.ones((100, 5)))


@pytest.mark.parametrize(
    ("hasher", "X", "message"),
    [
        (make_hasher("imh-le", 64), DIGITS[:30], "at most 29 bits.*n_anchors"),
        (IMH(8), np.ones((50, 3)), "points the same way"),
        (IMH(8, embedding="umap"), DIGITS, "embedding must be one of"),
        (IMH(8, supervised=True), DIGITS, "--labels"),
        (ITQ(5000), DIGITS, "1 to 4,096"),
    ],
)
def test_unusable_settings_get_a_remedy(hasher, X, message):
    with pytest.raises(InputError, match=message):
        hasher.fit(X)


def test_quality_on_mnist(data):
    with np.load(data / "mnist.npz") as mnist:
        X, y = mnist["X"][:9000], mnist["labels"][:9000]
    floors = {"imh": 0.68, "imh-tsne": 0.6, "imh-le": 0.4, "itq": 0.4}
    for method, floor in floors.items():
        assert make_hasher(method, 32, random_state=0).fit(X[:6000]).score(X[6000:], y[6000:]) > floor, method
