"""The index of `nearest`: an inverted file (IVF) of quantised residuals, searched to a stated recall."""
