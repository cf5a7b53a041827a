"""A report in words, for the terminal and the page alike."""

import datetime
from typing import TYPE_CHECKING

from driftrec.evaluation.metrics import ACCURACY, EXPOSURE, LABELS
from driftrec.evaluation.protocols import UNSCORED
from driftrec.evaluation.results import Result
from driftrec.evaluation.significance import Comparison
from driftrec.events.times import time_text
from driftrec.models import Popular

if TYPE_CHECKING:
    from driftrec.evaluation.report import Report

COMMON_TIES = 0.1  # of the scored events
FEW_USERS = 30

GROUPED_BY = {"history": "events of the user so far", "popularity": "events on the item so far"}


def _joined(names: list[str], word: str = "and") -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else names[0]


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.01 else f"{share:.2%}"


def margin(test: Comparison, sign: int = 1) -> str:
    low, high = sorted(100 * sign * end for end in (test.low, test.high))
    return f"{100 * sign * test.difference:z.2f} points (95% interval {low:z.2f} to {high:z.2f})"


def headline(report: "Report") -> str:
    best, close = report.best, _too_close(report)
    if not best.recall:
        return "No model listed any of the items that users chose."
    if len(report.models) == 1:
        return f"{best.model} is the only model."
    if not close:
        return f"{best.model} is the best of these {len(report.models)} models."
    return f"{best.model} leads, but this log cannot tell it from {_joined([each.model for each in close], 'or')}."


def _too_close(report: "Report") -> list[Result]:
    return [result for result in report.models if result.against_best and not result.against_best.different]


def verdict(report: "Report") -> list[str]:
    """Sentences, of which the first is the headline."""
    best, sentences = report.best, [headline(report)]
    if not best.recall:
        return sentences
    share = _percent(best.recall)
    held = f"{share} of the hidden items" if report.protocol == "holdout" else f"the chosen item {share} of the time"
    baseline = next(
        each for each, record in zip(report.models, report.records, strict=True) if record.spec == Popular()
    )
    if baseline is not best:
        held += f", against {_percent(baseline.recall)} for the most popular items"
    sentences.append(f"Its list of {report.n} held {held}.")
    tests = [(result.model, result.against_best) for result in report.models if result.against_best]
    if tests:
        name, test = max(tests, key=lambda pair: pair[1].difference)
        chance = "more than chance" if test.different else "a gap that chance could explain"
        sentences.append(f"The next, {name}, is behind by {margin(test, -1)}: {chance}.")
    unclear = (each for each in report.models if each.against_best and not each.against_best.different)
    if any(each.intervals["recall"][1] < best.intervals["recall"][0] for each in unclear):
        sentences.append(
            "Intervals can lie apart all the same: they allow for other users, and the test for other items too."
        )
    return sentences


def method(report: "Report") -> str:
    options = report.plan.options
    match options.protocol:
        case "prequential":
            text = f"After the first {options.warm_up:.0%}, each event tested the models, which then learned it"
            if options.delay:
                timed = isinstance(options.delay, datetime.timedelta)
                text += f" after a delay of {options.delay}" if timed else f" {options.delay:,} events late"
        case "temporal":
            text = f"The models learned the first {options.warm_up:.0%} of events, and were tested, frozen, on the rest"
        case "leave-one-out":
            last = "event" if options.hold_out == 1 else f"{options.hold_out} events"
            text = f"The models learned all but each user's last {last}, and were tested on the last"
        case "holdout":
            text = f"Each user's items were dealt into {options.folds} folds, and each fold in turn was hidden"
    return f"{text}." + " Events that share a time were shuffled." * options.shuffle_ties


def accounting(report: "Report") -> list[str]:
    """How many events were scored, and why the others were not."""
    reasons = ", ".join(f"{count:,} {UNSCORED[reason]}" for reason, count in report.unscored.items() if count)
    new = f", {report.new_items:,} of them on brand-new items, which no model can list." if report.new_items else "."
    lines = [f"Scored {report.scored:,} of {report.events:,} events{new}", *[f"Not scored: {reasons}."] * bool(reasons)]
    for result in report.models:
        if result.context is not None:
            lines.append(f"{result.model} was offered context, and used: {', '.join(result.context) or 'none'}.")
        if weights := result.status.get("weights"):
            parts = ", ".join(f"{name} {weight:.0%}" for name, weight in weights.items())
            lines.append(f"{result.model} ended with the weights: {parts}.")
    if alarms := report.best.alarms:
        fall = max(alarms, key=lambda alarm: alarm.before - alarm.after)
        when = f"event {fall.event:,}" + ("" if fall.time is None else f", {time_text(fall.time)}")
        how = f"from {_percent(fall.before)} to {_percent(fall.after)} at {when}"
        times = "once:" if len(alarms) == 1 else f"{len(alarms)} times; most of all"
        lines.append(f"Drift: the running recall of {report.best.model} fell {times} {how}.")
    return lines


def cautions(report: "Report") -> list[str]:
    plan, lines = report.plan, []
    if plan.tied_share >= COMMON_TIES and not plan.options.shuffle_ties:
        lines.append(
            f"{plan.tied_share:.0%} of scored events are tied in time with another of their user's, and keep the "
            "file's order. To see how much of the result is that order, run again with --shuffle-ties "
            "(shuffle_ties=True)."
        )
    if (users := len(set(plan.facts.users[plan.asked[:100_000]].tolist()))) < FEW_USERS:
        lines.append(f"Only {users} users were scored, which is too few for the intervals to be trusted.")
    return lines


def tables(report: "Report") -> list[list[list[str]]]:
    """That of accuracy, and then those of exposure and of ratings if there are any. Each has its header first."""
    several, accuracy, exposure = len(report.plan.options.cutoffs) > 1, [], []
    for result in report.models:
        for row in result.cutoffs:
            first = row["n"] == report.n  # What is not measured at each length stands in a model's first row.
            start = {"model": result.model * first} | ({"n": str(row["n"])} if several else {})
            recall, *others = _cells(row, ACCURACY, several).items()
            accuracy.append(
                start
                | dict([recall, ("95% interval", "{:.4f}-{:.4f}".format(*result.intervals["recall"]) * first), *others])
                | {"events/s": f"{result.events_per_second:,.0f}" * first, "against the best": standing(result) * first}
            )
            if report.plan.options.exposure:
                exposure.append(start | _cells(row, EXPOSURE, several))
    ratings = [
        {"predicted ratings": result.model, "RMSE": f"{result.rmse:.4f}", "MAE": f"{result.mae:.4f}"}
        for result in report.models
        if result.rmse is not None
    ]
    return [[list(rows[0]), *(list(row.values()) for row in rows)] for rows in (accuracy, exposure, ratings) if rows]


def _cells(row: dict[str, float], metrics: tuple[str, ...], several: bool) -> dict[str, str]:
    labels = [LABELS.get(metric, metric) for metric in metrics]
    labels[0] += "" if several else f"@{row['n']}"
    return {label: f"{row[metric]:.4f}" for label, metric in zip(labels, metrics, strict=True)}


def standing(result: Result) -> str:
    if (test := result.against_best) is None:
        return "best"
    chance = "p<0.001" if test.p_value < 0.001 else f"p={test.p_value:.3f}"
    return f"{'worse' if test.different else 'unclear'}, {chance}"


def split_table(report: "Report", by: str) -> list[list[str]]:
    """Recall, with a column for each group."""
    splits = report.splits().filter(by=by, n=report.n)
    groups = splits.unique("group", keep="first", maintain_order=True)
    return [
        [GROUPED_BY[by], *groups["group"]],
        ["events scored", *(f"{count:,}" for count in groups["scored"])],
        *([each.model, *(f"{r:.4f}" for r in splits.filter(model=each.model)["recall"])] for each in report.models),
    ]
