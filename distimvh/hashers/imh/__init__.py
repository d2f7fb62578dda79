"""Inductive Manifold Hashing (Shen, Shen, Shi, van den Hengel and Tang, CVPR 2013)."""
