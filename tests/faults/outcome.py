"""What a case reports once it has held."""

from typing import NamedTuple


class Outcome(NamedTuple):
    """`n_faults` counts those that were injected, not those that were planned."""

    n_faults: int
    summary: str
