"""`driftrec models`."""

from typing import Any

from driftrec.cli.options import Json
from driftrec.cli.terminal import bold, print_json, print_table


def models(json: Json = False) -> None:
    """List the models and their settings."""
    from driftrec.models import DEFAULT, MODELS, Spec
    from driftrec.models.factors.strategies import STRATEGIES

    ordered = sorted(MODELS.items(), key=lambda pair: (pair[0] != DEFAULT, pair[0]))
    if json:
        return print_json(
            [
                {"name": name, "default": name == DEFAULT, "summary": spec.summary(), "settings": spec.settings()}
                for name, spec in ordered
            ]
        )
    for name, spec in ordered:
        print(f"{bold(name)}{' (the default)' if name == DEFAULT else ''}: {spec.summary()}")
        _show({key: about for key, about in spec.settings().items() if key not in Spec.settings()})
    print(bold("Context, for any model"))
    _show(Spec.settings())
    print(bold("Forgetting strategies"))
    _show({name: {"default": each.default, "description": each.meaning} for name, each in STRATEGIES.items()}, ":")
    return print("Choose a model with -m, and its settings after a colon: -m isgd:factors=64,forget=last-n:50")


def _show(settings: dict[str, dict[str, Any]], sign: str = "=") -> None:
    from driftrec.models.spec import shown

    rows = []
    for key, about in settings.items():
        default = f"{about['default']:.10g}" if isinstance(about["default"], float) else shown(about["default"])
        choices = f": {', '.join(about['choices'])}" if about.get("choices") else ""
        rows.append([f"    {key}{sign}{default}", about["description"] + choices])
    print_table(rows, "<<", header=False)
    print()
