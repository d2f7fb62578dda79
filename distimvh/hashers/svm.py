"""One linear SVM per bit."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

C = 1.0


def fit_svms(X: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Hyperplanes through the origin, one column per ±1 column of B, by LIBLINEAR's reproducible primal solver."""
    # Without an intercept (x, b) and (−x, −b) are one example, so a constant bit can still show two classes.
    flips = np.resize([1.0, -1.0], len(X))
    X64, columns = X.astype(np.float64), []
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for bits in B.T:
            data = (X64, bits) if np.ptp(bits) else (X64 * flips[:, None], bits * flips)
            columns.append(LinearSVC(C=C, dual=False, fit_intercept=False, tol=1e-3).fit(*data).coef_[0])
    return np.array(columns, np.float32).T
