"""Fast checksums. They guard against damage and mix-ups, not against an attacker."""

import json
from typing import Any

import xxhash


def digest_bytes(*parts: Any) -> str:
    """Return the 128-bit digest of the concatenated buffers, in hexadecimal."""
    state = xxhash.xxh3_128()
    for part in parts:
        state.update(part)
    return state.hexdigest()


def digest_json(*values: Any) -> str:
    """Return the digest of `values` as JSON. The order of a dict's keys does not count."""
    return digest_bytes(json.dumps(values, sort_keys=True).encode())
