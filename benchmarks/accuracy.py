"""Recall@10 of every model, on its defaults, on every public stream that was found."""

import re

import driftrec
from benchmarks import streams


def run(found, only):
    logs = {name: driftrec.read_events(path) for name, path in found.items()} or dict([streams.small(found)])
    print(f"| Model | {' | '.join(logs)} |\n|---|{'--:|' * len(logs)}")
    for model in sorted(filter(re.compile(only).search, driftrec.models.MODELS)):
        recalls = (driftrec.evaluate(log, [model]).models[0].recall for log in logs.values())
        print(f"| `{model}` | {' | '.join(f'{recall:.3f}' for recall in recalls)} |", flush=True)
