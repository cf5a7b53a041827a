"""Every model on every stream, and what ratings, forgetting and context are worth."""

import subprocess
import sys

import driftrec
from benchmarks import streams
from benchmarks.accuracy import recall, table
from driftrec.models import MODELS
from driftrec.models.factors.strategies import STRATEGIES

GLOBO = ["environment", "device", "os", "country", "region", "referrer"]
ALONE = """
import re, sys, driftrec
result = driftrec.evaluate(sys.argv[1], sys.argv[2]).models[0]
peak = re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]
print(result.recall, result.events_per_second, int(peak) / 1024)
"""


def _alone(path, model):
    """Its recall, its rate, and the peak resident megabytes of a process that does nothing else."""
    line = [sys.executable, "-c", ALONE, str(path), model]
    return map(float, subprocess.run(line, capture_output=True, check=True).stdout.split())


def results(found):
    print(f"| Model | {' | '.join(found)} |\n|---|{'--:|' * len(found)}")
    for model in sorted(MODELS):
        _alone(next(iter(found.values())), model)  # compiles
        runs = (_alone(path, model) for path in found.values())
        cells = (f"{hits:.4f} · {rate / 1000:,.0f} · {megabytes:,.0f}" for hits, rate, megabytes in runs)
        print(f"| `{model}` | {' | '.join(cells)} |", flush=True)
    print()


def ratings(logs):
    rated = {name: log for name, log in logs.items() if "rating" in log.columns}
    pearson = "similarity=pearson,exact=true,neighbours=40"
    rows = {"the means alone": "mf:feedback=ratings,start=1000000000"}
    for name in ("brismf", "mf", "svd", "item-knn", "user-knn"):
        for settings in ["", *[pearson, f"{pearson},shrinkage=50"] * name.endswith("knn")]:
            rows[f"`{name}:{settings}`".replace(":`", "`")] = f"{name}:feedback=ratings,{settings}"
    print(f"| RMSE · MAE, with `feedback=ratings` | {' | '.join(rated)} |\n|---|{'--:|' * len(rated)}")
    for label, spec in rows.items():
        runs = (driftrec.evaluate(log, [spec]).models[0] for log in rated.values())
        print(f"| {label} | {' | '.join(f'{run.rmse:.3f} · {run.mae:.3f}' for run in runs)} |", flush=True)
    print()


def forgetting(logs):
    runs = {name: (log, {}) for name, log in logs.items()}
    runs |= {f"{what} change": streams.sudden_change(what) for what in ("users", "items")}
    specs = [f"{name}:forget={strategy}" for name in ("isgd", "brismf") for strategy in ("none", *STRATEGIES)]
    specs += [name + rule for name in ("item-knn", "user-knn") for rule in ("", ":fading=0.9999", ":window=3000")]
    rows = {f"`{spec}`": lambda run, spec=spec: recall(run[0], spec, **run[1]) for spec in specs}
    table("Forgetting", runs, rows)


def context(found):
    runs = {"simulated": (streams.context_effect(), "weather", "coin+device+weather")}
    if "globo-news" in found:
        runs["globo-news"] = driftrec.read_events(found["globo-news"], context=GLOBO), "referrer", "+".join(GLOBO)
    if "online-retail" in found:
        log = driftrec.read_events(found["online-retail"], context="country")
        runs["online-retail"] = log, "country", "country+hour+weekday"
    uses = ["davi", "davi-best", "davi-forward", "pre-filter", "post-filter", "post-drop"]
    print(f"| Stream | Model | plain | {' | '.join(f'`{use}`' for use in uses)} |\n|---|---|{'--:|' * (len(uses) + 1)}")
    for name, (log, one, every) in runs.items():
        for model in ("auto", "markov", "item-knn", "bpr"):
            specs = [f"{model}:context={one if use == 'pre-filter' else every},context_use={use}" for use in uses]
            specs = [None if model == "auto" and spec.endswith("pre-filter") else spec for spec in specs]
            cells = (f"{recall(log, spec):.3f}" if spec else "" for spec in [model, *specs])
            print(f"| {name} | `{model}` | {' | '.join(cells)} |", flush=True)
    print()
