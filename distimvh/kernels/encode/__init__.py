"""From rows to codes: projections, features and signs."""
