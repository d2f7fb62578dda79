"""Exact minimisation of a submodular energy over ±1 variables.

PyMaxflow is under the GPL, and is imported only here.
"""

import maxflow
import numpy as np


def min_cut(unary: np.ndarray, first: np.ndarray, second: np.ndarray, coupling: np.ndarray) -> np.ndarray:
    """The z that minimises Σ unaryᵢ·zᵢ + Σ couplingₑ·z[firstₑ]·z[secondₑ], where no coupling is positive."""
    # PyMaxflow returns a wrong cut for a negative capacity, and hangs on NaN.
    if not (np.isfinite(unary).all() and np.isfinite(coupling).all() and (coupling <= 0).all()):
        raise FloatingPointError("this energy is not a graph cut problem")
    graph = maxflow.Graph[float](len(unary), len(coupling))
    nodes = graph.add_nodes(len(unary))
    if len(coupling):
        capacities = -coupling.astype(np.float64)
        graph.add_edges(first, second, capacities, capacities)
    unary = unary.astype(np.float64)
    graph.add_grid_tedges(nodes, np.maximum(unary, 0), np.maximum(-unary, 0))
    graph.maxflow()
    return np.where(graph.get_grid_segments(nodes), np.float32(1), np.float32(-1))
