"""The kernels of `nearest`: rotating rows, coding their residuals from centroids, and scanning those codes."""
