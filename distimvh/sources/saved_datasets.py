"""Folders from Hugging Face's `save_to_disk`: Arrow parts, beside JSON files that say which parts there are."""

import json

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.base import parsing

_STATE, _INFO, _SPLITS = "state.json", "dataset_info.json", "dataset_dict.json"


def _part_names(folder: Location, names: list[str]) -> list[str]:
    """`map` and `filter` leave caches beside the parts, which the state does not list."""
    with parsing(folder / _STATE, "the state of a Hugging Face dataset"):
        state = json.loads((folder / _STATE).read())
        listed = [str(file["filename"]) for file in state.get("_data_files", ())]
    if state.get("_indices_data_files"):
        raise InputError(
            f"{folder}: keeps the order of its rows apart from them; load it with datasets.load_from_disk, and save "
            "its flatten_indices()"
        )
    return listed or [name for name in names if name.endswith(".arrow") and not name.startswith("cache-")]


def _only_split(folder: Location) -> list[str]:
    with parsing(folder / _SPLITS, "a list of Hugging Face splits"):
        splits = [str(split) for split in json.loads((folder / _SPLITS).read())["splits"]]
    if len(splits) > 1:
        choices = "".join(f"\n  {folder / split}" for split in splits)
        raise InputError(f"{folder}: holds several splits of a Hugging Face dataset; name one of these:{choices}")
    return splits


def saved_names(folder: Location, names: list[str]) -> list[str] | None:
    """Return the `names` that hold a saved dataset's rows, in order, or None if the folder is no saved dataset."""
    if _SPLITS in names:
        wanted = _only_split(folder)
    elif _STATE in names and _INFO in names:
        wanted = _part_names(folder, names)
    else:
        return None
    if lost := sorted(set(wanted) - set(names)):
        raise InputError(f"{folder}: lacks {lost[0]}, a part of this Hugging Face dataset; copy or save it again")
    return wanted
