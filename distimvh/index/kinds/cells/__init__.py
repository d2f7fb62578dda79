"""The index of `imh-cells`: Hamming codes of residuals, in the cells of IMH's anchors. It is frozen."""
