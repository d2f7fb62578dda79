"""The kernels of `nearest`: rotating rows, coding their offsets from anchors, and scanning those codes."""
