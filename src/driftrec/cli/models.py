"""`driftrec models`."""

from driftrec.cli.options import Json
from driftrec.cli.terminal import bold, print_json, print_table


def models(json: Json = False) -> None:
    """List the models and their settings."""
    from driftrec.models import DEFAULT, MODELS

    listed = [
        {"name": name, "default": name == DEFAULT, "summary": spec.summary(), "settings": spec.settings()}
        for name, spec in sorted(MODELS.items(), key=lambda pair: (pair[0] != DEFAULT, pair[0]))
    ]
    if json:
        return print_json(listed)
    for model in listed:
        print(f"{bold(str(model['name']))}{' (the default)' if model['default'] else ''}: {model['summary']}")
        settings = MODELS[str(model["name"])].settings()
        rows = [[f"    {key}={about['default']:g}", about["description"]] for key, about in settings.items()]
        print_table(rows, "<<", header=False)
        print()
    return print("Choose one with -m, and its settings after a colon: -m isgd:factors=64,learning_rate=0.05")
