"""Hamming indexes in which many rows share a code, as those of IMH and IMVH do."""
