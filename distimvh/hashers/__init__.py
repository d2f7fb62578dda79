"""Training. Each method is a scikit-learn estimator whose `fit` ends in an `encoding.encoder.Encoder`."""
