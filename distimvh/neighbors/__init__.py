"""`NeighborsTransformer` for scikit-learn: a finder proposes each query's candidates, which are then measured."""
