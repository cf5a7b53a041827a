"""A report's plots, as Matplotlib figures."""

import datetime
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from driftrec.evaluation.significance import MCNEMAR_CRITICAL
from driftrec.evaluation.wording import GROUPED_BY
from driftrec.events.times import time_text
from driftrec.models import Popular

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from driftrec.evaluation.report import Report

# Okabe and Ito's colours, which readers with any colour vision can tell apart. The baseline is grey.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
BASELINE = "#8c8c8c"
MARKERS = "osD^vP*X"
LINES = ("-", "--", ":", "-.")
WIDTH = 9.0  # inches
ACROSS = 112  # characters
LONGEST_LINE = 44  # characters, of a label

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A model's name is never a formula.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8c8c8c",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
}


def styles(report: "Report") -> list[dict[str, Any]]:
    """How each model is drawn, in every plot."""
    return [
        {
            "color": BASELINE if record.spec == Popular() else COLOURS[k % len(COLOURS)],
            "marker": MARKERS[k % len(MARKERS)],
            "linestyle": LINES[k // len(COLOURS) % len(LINES)],
        }
        for k, record in enumerate(report.records)
    ]


def _labels(report: "Report") -> list[str]:
    return ["\n".join(textwrap.wrap(record.name[:200], LONGEST_LINE)) for record in report.records]


def _percents(axis: Any) -> None:
    axis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")


def _legend(figure: "Figure", handles: list[Any], labels: list[str]) -> None:
    widths = [max(map(len, label.split("\n"))) + 7 for label in labels]  # in characters, with the sample of its line
    columns = len(labels) if sum(widths) <= ACROSS else max(ACROSS // max(widths), 1)
    lines = sum(label.count("\n") + 1 for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.22 * -(-lines // columns))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def _recall(figure: "Figure", report: "Report") -> None:
    labels = _labels(report)
    figure.set_figheight(0.7 + sum(0.15 + 0.2 * (label.count("\n") + 1) for label in labels))
    axes = figure.subplots()
    order = sorted(range(len(labels)), key=lambda k: (report.models[k].recall, -k))
    for place, k in enumerate(order):
        result = report.models[k]
        axes.barh(place, result.recall, height=0.62, color=styles(report)[k]["color"], alpha=0.85)
        axes.plot(result.intervals["recall"], [place] * 2, color="black", marker="|", linewidth=1)
        end = result.intervals["recall"][1], place
        axes.annotate(f"{result.recall:.1%}", end, xytext=(6, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(order)), [labels[k] for k in order])
    axes.set(xlabel=f"recall@{report.n}, with its 95% interval", xlim=(0, 1.1 * axes.get_xlim()[1]))
    axes.grid(axis="y", visible=False)
    _percents(axes.xaxis)


def _stream_axis(axes: "Axes", report: "Report") -> None:
    """Events are spaced evenly, so that quiet spells and stray dates take no room."""
    times, asked = report.plan.facts.times, report.plan.asked

    def label(event: float, _: object) -> str:
        if times is None or not 0 <= event <= len(times):
            return f"{event:,.0f}"
        days = np.ptp(times[asked[[len(asked) // 20, len(asked) * 19 // 20]]]) / datetime.timedelta(1).total_seconds()
        when = time_text(times[max(int(event) - 1, 0)])
        return f"{event:,.0f}\n{when[:10] if days > 10 else when[5:16]}"

    axes.xaxis.set_major_formatter(label)
    axes.locator_params("x", nbins=8, integer=True)
    axes.set_xlabel("events" if times is None else "events, and the time then (UTC)")


def _over_time(figure: "Figure", report: "Report") -> None:
    axes, table, handles = figure.subplots(), report.over_time(), []
    for result, style in zip(report.models, styles(report), strict=True):
        own = table.filter(model=result.model)
        handles += axes.plot(own["event"], own["recall"], **style, markersize=0, linewidth=1.6)
        events = [alarm.event for alarm in result.alarms]
        heights = np.interp(events, own["event"].to_numpy(), own["recall"].to_numpy())
        axes.plot(events, heights, "v", color=style["color"], markeredgecolor="white", markersize=8, zorder=3)
    alarm = axes.plot([], [], "v", color="#444444") if any(result.alarms for result in report.models) else []
    axes.set(ylabel=f"recall@{report.n}, last {report.window:,} scored events", ylim=(0, None))
    _percents(axes.yaxis)
    _stream_axis(axes, report)
    _legend(figure, handles + alarm, _labels(report) + ["drift alarm"] * len(alarm))


def _mcnemar(figure: "Figure", report: "Report") -> None:
    axes, table = figure.subplots(), report.over_time()
    handles: list[Any] = [axes.axhspan(-MCNEMAR_CRITICAL, MCNEMAR_CRITICAL, color="#000000", alpha=0.08, linewidth=0)]
    labels = ["within chance"]
    for result, style, label in zip(report.models, styles(report), _labels(report), strict=True):
        if result is not report.best:
            own = table.filter(model=result.model)
            handles += axes.plot(own["event"], own["mcnemar"], **style, markersize=0, linewidth=1.4)
            labels.append(label)
    axes.set_yscale("symlog", linthresh=10)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.set(
        ylabel="signed McNemar statistic\n(above zero: ahead of the best)", ylim=(None, max(axes.get_ylim()[1], 12))
    )
    _stream_axis(axes, report)
    _legend(figure, handles, labels)


def _speed(figure: "Figure", report: "Report") -> None:
    axes, handles = figure.subplots(), []
    for result, style in zip(report.models, styles(report), strict=True):
        axes.plot([result.events_per_second] * 2, result.intervals["recall"], color=style["color"], linewidth=1)
        handles += axes.plot(result.events_per_second, result.recall, **style, linewidth=0, markersize=8)
    speeds = np.log10([result.events_per_second for result in report.models])
    axes.set(xscale="log", xlim=(10 ** np.floor(speeds.min() - 0.05), 10 ** np.ceil(speeds.max() + 0.05)))
    axes.set(xlabel="events tested and learned in a second", ylabel=f"recall@{report.n}")
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.xaxis.set_minor_formatter("")
    _percents(axes.yaxis)
    _legend(figure, handles, _labels(report))


def _splits(figure: "Figure", report: "Report") -> None:
    table = report.splits().filter(n=report.n)
    for axes, (by, label) in zip(figure.subplots(1, 2, sharey=True), GROUPED_BY.items(), strict=True):
        handles = []
        for result, style in zip(report.models, styles(report), strict=True):
            own = table.filter(by=by, model=result.model)
            handles += axes.plot(own["recall"], **style, linewidth=1.4, markersize=5, clip_on=False)
        ticks = [f"{group}\n{count / report.scored:.0%}" for group, count in own.select("group", "scored").rows()]
        axes.set_xticks(range(len(ticks)), ticks, fontsize=9)
        axes.set(xlabel=f"{label}, and the group's share", xlim=(-0.4, len(ticks) - 0.6))
    figure.axes[0].set(ylabel=f"recall@{report.n}", ylim=(0, None))
    _percents(figure.axes[0].yaxis)
    _legend(figure, handles, _labels(report))


KINDS: dict[str, Callable[["Figure", "Report"], None]] = {
    "recall": _recall,
    "over-time": _over_time,
    "mcnemar": _mcnemar,
    "speed": _speed,
    "splits": _splits,
}


def draw(report: "Report", kind: str) -> "Figure":
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(STYLE):
        figure = Figure((WIDTH, 3.6), dpi=130, layout="constrained")
        KINDS[kind](figure, report)
    return figure
