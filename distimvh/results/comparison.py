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
    return {"reranked_map": _mean([run.get("reranked_map") for run in runs])} | {
        f"partner_recall_at_{k}": _mean([recall.get(k) for recall in recalls]) for k in ("1", "10", "100")
    }


@dataclass(frozen=True)
class Comparison:
    """`runs` holds a dict for each method, bit length, setting and seed: its scores by direction, or its "error"."""

    protocol: str
    runs: list[dict[str, Any]]

    @property
    def failures(self) -> list[dict[str, Any]]:
        return [run for run in self.runs if "error" in run]

    def _groups(self) -> list[dict[str, Any]]:
        """The means over seeds, curves included."""
        groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
        for run in self.runs:
            for direction, scores in run.get("scores", {}).items():
                groups.setdefault((direction, run["method"], run["bits"], json.dumps(run["params"])), []).append(
                    run | scores
                )
        has_partners = any(run.get("partner_recall_at") for runs in groups.values() for run in runs)
        curves = [f"{name}_by_radius" for name in ("precision", "recall", "retrieved")]
        return [
            {"direction": direction, "method": method, "bits": bits, "params": runs[0]["params"], "seeds": len(runs)}
            | {"map": _mean([run["map"] for run in runs])}
            | {
                "map_spread": float(np.std([run["map"] for run in runs], ddof=1))
                if len(runs) > 1 and runs[0]["map"]
                else None
            }
            | {
                f"{name}_at_100": _mean([run[f"{name}_at"].get("100") for run in runs])
                for name in ("precision", "recall")
            }
            | (_across_views(runs) if has_partners else {})
            | {
                name: _mean([run.get(name) for run in runs])
                for name in ("train_seconds", "encoded_per_second", *curves)
            }
            for (direction, method, bits, _), runs in sorted(groups.items(), key=lambda group: group[0][0])
        ]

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
