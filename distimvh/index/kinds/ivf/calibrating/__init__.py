"""Measuring an index's recall calibration. `trials.py` has the steps."""
