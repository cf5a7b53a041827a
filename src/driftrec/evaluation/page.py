"""A report as one HTML page."""

import io
import platform
import re
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from driftrec.engine.atomic import replacing
from driftrec.errors import InputError
from driftrec.evaluation import plots, wording
from driftrec.events.rules import describe
from driftrec.events.times import time_text
from driftrec.version import __version__

if TYPE_CHECKING:
    import jinja2

    from driftrec.evaluation.report import Report

LIBRARIES = ("numba", "numpy", "scipy", "polars")


def write(report: "Report", path: Path, title: str | None, command: str | None) -> None:
    text = render(report, title, command)
    try:
        with replacing(path) as draft:
            draft.write_text(text, "utf-8", "backslashreplace")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def templates(package: str) -> "jinja2.Environment":
    """Those in a package's `web` folder. Whatever they are given is escaped."""
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader(package, "web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(report: "Report", title: str | None, command: str | None) -> str:
    pages = templates(__package__)
    pages.filters |= {"moment": time_text, "thousands": "{:,}".format, "percent": "{:.1%}".format}
    samples, names = report.samples(), [record.name for record in report.records]
    versions = {"driftrec": __version__, "Python": platform.python_version()} | {
        name: version(name) for name in LIBRARIES
    }
    return pages.get_template("report.html").render(
        report=report,
        options=report.plan.options,
        title=title,
        summary=report.plan.log.summary(),
        counted=describe(report.counted),
        wording=wording,
        colours=dict(zip(names, (style["color"] for style in plots.styles(report)), strict=True)),
        plot=lambda kind: _svg(report, kind),
        samples=samples,
        titles=_titles(
            report,
            {
                item
                for each in samples
                for items in (each["history"], each["chose"], *each["lists"].values())
                for item in items
            },
        ),
        command=command or _call(report),
        versions=versions,
    )


def _svg(report: "Report", kind: str) -> str:
    """Matplotlib escapes the text, and the browser's fonts draw it."""
    from matplotlib import rc_context

    drawn = io.StringIO()
    with rc_context(plots.STYLE | {"svg.fonttype": "none", "svg.hashsalt": kind}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        plots.draw(report, kind).savefig(
            drawn, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    svg = drawn.getvalue()
    return re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])  # Every figure has the same ids for its groups.


def _titles(report: "Report", items: set[str]) -> dict[str, str]:
    catalogue = report.plan.catalogue
    if catalogue is None or "title" not in catalogue.shown.columns:
        return {}
    return dict(catalogue.shown.select("item", "title").filter(pl.col("item").is_in(items)).drop_nulls().rows())


def _call(report: "Report") -> str:
    models = [repr(str(record.spec)) if record.spec else record.name for record in report.records]
    options = [f"{name}={value!r}" for name, value in report.plan.options.keywords().items() if value is not False]
    catalogue = ["items=items"] * bool(report.plan.catalogue)
    return f"driftrec.evaluate({', '.join(['events', '[' + ', '.join(models) + ']', *catalogue, *options])})"
