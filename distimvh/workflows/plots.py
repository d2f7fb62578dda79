"""Drawing scores. Each line has its own colour, marker and dash, so that a plot stays readable with every method."""

import io
import re
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from distimvh.errors import DistimvhError
from distimvh.locations import Location
from distimvh.results.comparison import Comparison

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F3C8D", "#8C564B", "#666666")
_MARKERS = "osD^vP*X<>h"
_DASHES = ("-", "--", "-.", ":")


@dataclass(frozen=True)
class Line:
    label: str
    x: list[Any]
    y: list[float]


def require_matplotlib() -> None:
    if not find_spec("matplotlib"):
        raise DistimvhError("plots need matplotlib; install it, or distimvh with its plot extra")


def draw(file: Location, title: str, x_label: str, y_label: str, panels: dict[str, list[Line]], log_x: int = 0) -> None:
    """One panel for each entry, side by side. A line without x values is a horizontal reference."""
    import matplotlib
    from matplotlib.figure import Figure

    labels = list(dict.fromkeys(line.label for lines in panels.values() for line in lines if line.x))
    n_columns = min(len(panels), 2)
    n_rows, handles = -(-len(panels) // n_columns), {}
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((2 + 4.8 * n_columns, max(0.4 + 3.8 * n_rows, 0.24 * len(labels))), layout="constrained")
        for number, (name, lines) in enumerate(panels.items()):
            axes = figure.add_subplot(n_rows, n_columns, number + 1, title=name, xlabel=x_label, ylabel=y_label)
            for line in lines:
                if not line.x:
                    handles[line.label] = axes.axhline(line.y[0], color="black", linestyle=":")
                    continue
                i = labels.index(line.label)
                style: dict[str, Any] = {
                    "color": _COLOURS[i % len(_COLOURS)],
                    "marker": _MARKERS[i % len(_MARKERS)],
                    "linestyle": _DASHES[i // len(_COLOURS) % len(_DASHES)],
                }
                (handles[line.label],) = axes.plot(
                    line.x, line.y, markersize=5, markevery=max(1, len(line.x) // 16), **style
                )
            if log_x:
                axes.set_xscale("log", base=log_x)
                axes.xaxis.set_major_formatter("{x:,.10g}")
                axes.xaxis.set_minor_formatter("")
            axes.grid(alpha=0.25)
        figure.suptitle(title, fontsize="medium", x=0.01, horizontalalignment="left")
        figure.legend(handles.values(), handles, loc="outside right center", frameon=False)
        figure.savefig(image := io.BytesIO(), format="png", dpi=90)
    file.write(image.getvalue())


def _label(group: dict[str, Any], without: str = "") -> str:
    return " ".join(
        [group["method"], *(f"{name}={value}" for name, value in group["params"].items() if name != without)]
    )


def _map_panels(groups: list[dict[str, Any]], setting: str = "") -> dict[str, list[Line]]:
    """mAP against a setting, or else against bits."""
    panels: dict[str, dict[str, Line]] = {}
    for group in groups:
        label = _label(group, setting) + (f", {group['bits']} bits" if setting else "")
        line = panels.setdefault(group["direction"], {}).setdefault(label, Line(label, [], []))
        if group["bits"]:
            line.x.append(str(group["params"][setting]) if setting else group["bits"])
        line.y.append(group["map"])
    return {direction: list(lines.values()) for direction, lines in panels.items()}


def _plot_curves(groups: list[dict[str, Any]], title: str, folder: Location, suffix: str = "") -> None:
    """Precision against recall, and recall against rows retrieved. Each point is a Hamming radius."""
    for name, x, y, log_x in (("precision-recall", "recall", "precision", 0), ("recall", "retrieved", "recall", 10)):
        panels: dict[str, list[Line]] = {}
        for group in groups:
            reached = [radius for radius, count in enumerate(group["retrieved_by_radius"]) if count >= 1]
            points = [[group[f"{axis}_by_radius"][radius] for radius in reached] for axis in (x, y)]
            panels.setdefault(group["direction"], []).append(Line(_label(group), *points))
        draw(folder / f"{name}{suffix}.png", title, "rows retrieved" if log_x else x, y, panels, log_x)


def plot_scores(scores: dict[str, Any], method: str, n_bits: int, folder: Location) -> None:
    """The plots of one evaluation."""
    title, depths = scores["protocol"].replace("; ", "\n"), list(scores["recall_at"])
    lines = [Line(name, depths, list(scores[f"{name}_at"].values())) for name in ("precision", "recall")]
    draw(folder / "at-k.png", title, "k", "mean over queries", {"": lines}, 10)
    if scores["map"] is not None:
        group = scores | {"method": method, "bits": n_bits, "params": {}, "direction": ""}
        draw(folder / "map.png", title, "bits", "mAP", _map_panels([group]))
        _plot_curves([group], title, folder)


def plot_comparison(comparison: Comparison, folder: Location) -> None:
    groups = [group for group in comparison._groups() if group["map"] is not None]
    if groups:
        by_bits = sorted(groups, key=lambda group: group["bits"] or 0)
        draw(folder / "map.png", comparison.protocol, "bits", "mAP", _map_panels(by_bits), log_x=2)
    for bits in {group["bits"] for group in groups} - {None}:
        _plot_curves(
            [g for g in groups if g["bits"] == bits], f"{bits} bits; {comparison.protocol}", folder, f"-{bits}"
        )
    for setting in {name for group in groups for name in group["params"]}:
        panels = _map_panels([group for group in groups if setting in group["params"]], setting)
        draw(folder / ("sweep-" + re.sub(r"\W", "-", setting) + ".png"), comparison.protocol, setting, "mAP", panels)
