"""The folders of results that earlier releases wrote. Their parts were cut otherwise, so no job can resume one."""

from collections.abc import Collection

_RECORD = "_distimvh.json"


def old_markers(names: Collection[str]) -> list[str]:
    """Return those of a folder's `names` which show that an earlier release wrote results there."""
    return [_RECORD] if _RECORD in names else []
