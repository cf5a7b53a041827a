"""What the protocols make of the same models, and how well the tests and the drift detector keep their word."""

import itertools

import numpy as np

import driftrec
from benchmarks.accuracy import recall, table
from driftrec.evaluation.contenders import BuiltIn
from driftrec.evaluation.options import Options
from driftrec.evaluation.plan import Plan
from driftrec.evaluation.running import advance
from driftrec.evaluation.significance import compare

PROTOCOLS = {
    "`prequential`": {},
    "`--delay 1h`": {"delay": "1h"},
    "`temporal`": {"protocol": "temporal"},
    "`leave-one-out`": {"protocol": "leave-one-out"},
    "`holdout`": {"protocol": "holdout"},
}


def protocols(logs):
    print(f"| `auto` · `markov` · `popular` | {' | '.join(logs)} |\n|---|{'--:|' * len(logs)}")
    for name, options in PROTOCOLS.items():
        reports = (driftrec.evaluate(log, ["auto", "markov"], **options) for log in logs.values())
        cells = (" · ".join(f"{result.recall:.3f}" for result in report.models) for report in reports)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print()


def published(logs):
    print("| amazon-beauty, `auto`, over 5 seeds | HR@10 | NDCG@10 |\n|---|--:|--:|")
    for hold_out in (1, 2) if "amazon-beauty" in logs else ():
        options = {"protocol": "leave-one-out", "hold_out": hold_out}
        runs = [driftrec.evaluate(logs["amazon-beauty"], "auto", seed=seed, **options).models[0] for seed in range(5)]
        figures = ([getattr(run, metric) for run in runs] for metric in ("recall", "ndcg"))
        cells = (f"{np.mean(each):.4f} ({min(each):.4f} to {max(each):.4f})" for each in figures)
        print(f"| `--hold-out {hold_out}` | {' | '.join(cells)} |", flush=True)
    print()


def _false_calls(log, model, seeds=5):
    """The shares of pairs of seeds that are called different: by the report, and by users' luck alone."""
    plans = [Plan(driftrec.read_events(log), None, Options(seed=seed)) for seed in range(seeds)]
    spec = driftrec.models.parse_spec(model, **plans[0].implied())
    field = [BuiltIn(str(plan.options.seed), spec, plan.course, None) for plan in plans]
    advance(field, plans[0].length, 2, lambda rows: None)
    report, users = driftrec.Report(plans[0], field), plans[0].facts.users[plans[0].asked]
    pairs = list(itertools.combinations(report.records, 2))
    by_users = (
        compare([(1.0 * one.hits(10) - other.hits(10), np.ones(len(users)), [users])], [users.max() + 1])
        for one, other in pairs
    )
    tests = [report.compare(one.name, other.name) for one, other in pairs], by_users
    return " · ".join(f"{np.mean([test.different for test in each]):.0%}" for each in tests)


def significance(logs):
    print(f"| Seeds called different: the test · by users alone | {' | '.join(logs)} |\n|---|{'--:|' * len(logs)}")
    for model in ("auto", "markov", "bpr", "isgd", "mf"):
        print(f"| `{model}` | {' | '.join(_false_calls(log, model) for log in logs.values())} |", flush=True)
    print()


def drift(logs):
    random = np.random.default_rng(0)
    print("| Recall falls | Found, of 100 | Median delay, scored events | False alarms in 10M |\n|---|--:|--:|--:|")
    for before, after in ((0.6, 0.1), (0.3, 0.2), (0.3, 0.25), (0.06, 0.03)):
        runs = (
            driftrec.DriftDetector().alarms(random.random(20_000) < np.repeat([before, after], 10_000))
            for _ in range(100)
        )
        delays = [late[0] for run in runs if (late := [place + 1 - 10_000 for place, _, _ in run if place >= 10_000])]
        false = len(driftrec.DriftDetector().alarms(random.random(10_000_000) < before))
        print(f"| {before} to {after} | {len(delays)} | {np.median(delays):,.0f} | {false} |")
    print()
    specs = ["mf:refit_every=0", "mf", "mf:refit_every=0,refit_on_drift=true"]
    table("Refits", logs, {f"`{spec}`": lambda log, spec=spec: recall(log, spec) for spec in specs})


PARTS = {part.__name__: part for part in (protocols, published, significance, drift)}
