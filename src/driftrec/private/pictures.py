"""Pictures of a visitor, as Matplotlib figures."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from driftrec.engine.listing import id_texts
from driftrec.engine.recommender import Ids
from driftrec.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_LINES = 8  # Further activities, the lightest, are drawn as one.


def _canvas(title: str, height: float) -> tuple["Figure", "Axes"]:
    from matplotlib.figure import Figure

    figure = Figure((7, height), dpi=130, layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, loc="left", parse_math=False)
    return figure, axes


def _legend(figure: "Figure", axes: "Axes", labels: list[str]) -> None:
    legend = figure.legend(axes.lines, labels, loc="outside lower center", ncols=4, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def plot_posterior(posteriors: Iterable[Mapping[str, float]], title: str = "The weight of each activity") -> "Figure":
    """A line for each activity, from a visitor's `posterior` at the start and after each update."""
    rows = list(posteriors)
    if not rows or any(row.keys() != rows[0].keys() for row in rows):
        raise InputError("Give one visitor's posterior at the start and after each update, as a list.")
    weights = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    if len(weights) > MOST_LINES + 1:
        lightest = sorted(weights, key=lambda name: -weights[name].max())[MOST_LINES:]
        weights[f"{len(lightest)} others"] = np.sum([weights.pop(name) for name in lightest], axis=0)
    figure, axes = _canvas(title, 4)
    for values in weights.values():
        axes.plot(values, marker=".", markersize=4)
    axes.set(xlabel="updates", ylabel="posterior weight", ylim=(-0.02, 1.02))
    axes.locator_params("x", integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    _legend(figure, axes, list(weights))
    return figure


def plot_map(
    points: pl.DataFrame, viewed: Ids = (), recommended: Ids = (), title: str = "Items, by the moves between them"
) -> "Figure":
    """A visitor's `map()`, with paths through the items viewed and recommended. Those not on it are skipped."""
    places = {item: (x, y) for item, x, y in points.select("item", "x", "y").iter_rows()}
    figure, axes = _canvas(title, 6)
    axes.plot(points["x"], points["y"], "o", color="tab:blue", markersize=4, alpha=0.7)
    labels = ["item"]
    for label, items, colour in (("viewed", viewed, "0.45"), ("recommended", recommended, "tab:red")):
        if path := [places[item] for item in id_texts(items, "item") if item in places]:
            axes.plot(*np.transpose(path), color=colour, linewidth=0.7, marker=".", markersize=3, alpha=0.8)
            labels.append(label)
    axes.set_aspect("equal", "datalim")
    axes.set_axis_off()  # t-SNE's coordinates mean nothing.
    _legend(figure, axes, labels)
    return figure
