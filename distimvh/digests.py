"""Fast checksums. They guard against damage and mix-ups, not against an attacker."""

import json
from typing import Any

import xxhash


def digest_bytes(*parts: Any) -> str:
    state = xxhash.xxh3_128()
    for part in parts:
        state.update(part)
    return state.hexdigest()


def digest_json(*values: Any) -> str:
    return digest_bytes(json.dumps(values, sort_keys=True).encode())
