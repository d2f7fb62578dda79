"""The result of comparing methods."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from distimvh.locations import Location

if TYPE_CHECKING:
    import pyarrow as pa


def _mean(values: list[Any]) -> Any:
    return None if any(value is None for value in values) else np.mean(values, axis=0).tolist()


def _across_views(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """The means of the scores that only a search of one view by another has."""
    recalls = [run.get("partner_recall_at") or {} for run in runs]
    return {name: _mean([run[name] for run in runs]) for name in ("reranked_map", "search_partner_recall_at_10")} | {
        f"partner_recall_at_{k}": _mean([recall.get(k) for recall in recalls]) for k in ("1", "10", "100")
    }


def _over_seeds(runs: list[dict[str, Any]], has_partners: bool) -> dict[str, Any]:
    """Summarise runs that differ only in their seeds: the shared settings, and the mean of each score."""
    maps = [run["map"] for run in runs]
    group = {name: runs[0][name] for name in ("method", "bits", "params")}
    group |= {"seeds": len(runs), "map": _mean(maps)}
    group["map_spread"] = float(np.std(maps, ddof=1)) if len(runs) > 1 and maps[0] else None
    group["search_precision_at_10"] = _mean([run["search_precision_at_10"] for run in runs])
    for name in ("precision", "recall"):
        group[f"{name}_at_100"] = _mean([run[f"{name}_at"].get("100") for run in runs])
    if has_partners:
        group |= _across_views(runs)
    curves = [f"{name}_by_radius" for name in ("precision", "recall", "retrieved")]
    for name in ("train_seconds", "encoded_per_second", *curves):
        group[name] = _mean([run.get(name) for run in runs])
    return group


@dataclass(frozen=True)
class Comparison:
    """The scores of several methods on one data set, as `compare` returns them.

    `runs` holds a dict for each method, bit length, setting and seed: the run's scores by direction, or its "error".
    """

    protocol: str
    runs: list[dict[str, Any]]

    def __repr__(self) -> str:
        methods = ", ".join(dict.fromkeys(str(run["method"]) for run in self.runs))
        return f"<Comparison of {methods}: {len(self.runs):,} runs, {len(self.failures):,} failed>"

    @property
    def failures(self) -> list[dict[str, Any]]:
        return [run for run in self.runs if "error" in run]

    def _groups(self) -> list[dict[str, Any]]:
        """For each direction, method, bit length and setting, the means over its seeds, curves included."""
        groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
        for run in self.runs:
            for direction, scores in run.get("scores", {}).items():
                key = direction, run["method"], run["bits"], json.dumps(run["params"])
                groups.setdefault(key, []).append(run | scores)
        has_partners = any(run.get("partner_recall_at") for runs in groups.values() for run in runs)
        by_direction = sorted(groups, key=lambda key: key[0])
        return [{"direction": key[0]} | _over_seeds(groups[key], has_partners) for key in by_direction]

    def summary(self) -> list[dict[str, Any]]:
        """One row per direction, method, bit length and setting: means over the seeds, and mAP's standard deviation."""
        return [
            {name: value for name, value in group.items() if not name.endswith("_by_radius")}
            | {"params": " ".join(f"{name}={value}" for name, value in group["params"].items())}
            for group in self._groups()
        ]

    def to_table(self) -> "pa.Table":
        """The summary as a pyarrow table."""
        import pyarrow as pa

        return pa.Table.from_pylist(self.summary())

    def _save(self, folder: Location) -> None:
        from distimvh.results.spreadsheet import write_csv_tables

        (folder / "results.json").write(
            json.dumps({"protocol": self.protocol, "summary": self.summary(), "runs": self.runs}).encode()
        )
        if table := self.to_table():
            with (folder / "results.csv").writing(overwrite=True) as staged, staged.open("wb") as out:
                write_csv_tables([table.append_column("protocol", [[self.protocol] * len(table)])], out)
