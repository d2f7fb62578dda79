"""The stated limits, and the checks of numeric arguments."""

from math import isfinite
from numbers import Integral, Real

from distimvh.errors import InputError, TooManyMatchesError

MAX_BITS = 4096
MAX_FINE_BITS = 256
MAX_DIM = 1 << 20
MAX_MAGNITUDE = 1e15  # Squared distances between rows of MAX_DIM such values still fit in float32.
MAX_READ_MAGNITUDE = 1e30  # For rows that are first scaled to unit length, or only copied or measured in float64.
MAX_EMBEDDED_ANCHORS = 10_000  # Embedding them takes m × m matrices.
MAX_CELLS = 1 << 15
MAX_ANCHORS = 1 << 24  # The inverted lists of `nearest`.
MAX_NEAREST_DIM = 16_384
MAX_NEAREST_BITS = 8 * MAX_NEAREST_DIM
MAX_PAPER_PAIRS = 10_000  # Published IMVH takes n × n matrices.
MAX_LINEAR_DIM = 16_384  # CCA and ridge regression take d × d matrices.
DEFAULT_RECALL = 0.95
MAX_K = 1 << 24
MAX_HITS = 1 << 28  # In one result that is held in memory.
MAX_MATCHES = 20_000_000  # The default for one radius lookup.
MAX_JSON_ROW_BYTES = 1 << 26
MAX_SHARD_ROWS = 1 << 24
MAX_EXPANSION = 100  # Of compressed text, beyond its first 32 MiB.
MAX_ROWS = 1 << 37  # A row number shares a 64-bit sort key with its distance and its query.


def whole_number(name: str, value: object, low: int = 1, high: int | None = None) -> int:
    """Return `value` as an int, or say which range it must lie in."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= low and (high is None or number <= high):
            return number
    allowed = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
    raise InputError(f"{name} must be a whole number {allowed}, not {value!r}")


def recall_target(value: object) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) <= 1:
        return float(value)
    raise InputError(f"the recall target must be above 0 and at most 1, not {value!r}")


def distance_limit(value: object, metric: str | None) -> float:
    """Only the inner product's, which is minus the product, can be negative."""
    if not isinstance(value, Real) or isinstance(value, bool) or not isfinite(value):
        raise InputError(f"--max-distance (max_distance=) must be a finite number, not {value!r}")
    if value < 0 and metric != "ip":
        raise InputError(
            f"--max-distance (max_distance=) is {value}, but no {metric} distance is negative; give 0 or more"
        )
    return float(value)


def share(name: str, value: object) -> float:
    """Return `value` as a float, or say that it must be a share."""
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1:
        return float(value)
    raise InputError(f"{name} must be a share from 0 to 1, such as 0.1 for 10%, not {value!r}")


def max_magnitude(unit: bool) -> float:
    """The largest value that float32 arithmetic can take, on rows as they are or scaled to `unit` length."""
    return MAX_READ_MAGNITUDE if unit else MAX_MAGNITUDE


def check_result_size(n_queries: int, k: int) -> None:
    if k > MAX_K:
        raise InputError(f"{k:,} hits per query are past the limit of {MAX_K:,}; ask for fewer")
    if n_queries * k > MAX_HITS:
        raise InputError(
            f"{n_queries:,} queries × {k:,} hits are past the limit of {MAX_HITS:,} in memory; search in parts, "
            "or use `distimvh search -o` or iter_search, which stream"
        )


def too_many_matches(limit: int) -> InputError:
    return TooManyMatchesError(
        f"there are more than {limit:,} matches; use a smaller radius or distance, or fewer queries at a time, or "
        "raise --max-matches (max_matches=)"
    )
