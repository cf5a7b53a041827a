"""The server's settings. driftrec.toml, beside this file, describes each."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta, Struct

from driftrec.engine.recommender import Recommender, seed_of
from driftrec.errors import SettingError, quoted
from driftrec.events.rules import Rules
from driftrec.models import DEFAULT, Spec, parse_spec
from driftrec.serving.requests import Name, Plan, Shadow

MOST_SHARDS = 64  # Each talks to every other.

Positive: TypeAlias = Annotated[float, Meta(gt=0, le=1e12)]
Count: TypeAlias = Annotated[int, Meta(ge=1)]


class Section(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Storage(Section):
    snapshot_events: Count = 1_000_000
    snapshot_seconds: Positive = 600.0
    retention_days: Positive = 90.0
    retention_events: Count = 20_000_000
    erasure_delay: Annotated[float, Meta(ge=0, le=30)] = 10.0


class Kafka(Section):
    servers: str
    topic: str
    settings: dict[str, str | int | bool] = {}


class Redis(Section):
    url: str
    stream: str


class Setup(Struct):
    """What a folder's models are, which only a rebuild changes."""

    model: str
    seed: int
    rules: Rules

    @classmethod
    def of(cls, model: Recommender) -> "Setup":
        return cls(model.model.text(), model._engine.seed, model.rules)

    def new_model(self, spec: str | Spec | None = None) -> Recommender:
        """An empty one, perhaps of another kind."""
        return Recommender(spec or self.model, seed=self.seed, **msgspec.structs.asdict(self.rules))


class Config(Section):
    data: str = "driftrec-data"
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65_535)] = 8000
    shards: Annotated[int, Meta(ge=1, le=MOST_SHARDS)] | None = None
    cluster: str | None = None
    model: str | None = None
    seed: int | None = None
    rules: dict[str, Any] = {}
    storage: Storage = msgspec.field(default_factory=Storage)
    sample: Annotated[float, Meta(ge=0, le=1)] = 0.1
    most_waiting: Count = 100_000
    exchange_seconds: Annotated[float, Meta(ge=0.01, le=60)] = 0.1
    shadows: dict[Name, str] | None = None
    experiment: Plan | None = None
    kafka: list[Kafka] = []
    redis: list[Redis] = []

    def __post_init__(self) -> None:
        self.setup()
        if self.shadows:
            self.shadows = {name: Shadow(name=name, model=model).model for name, model in self.shadows.items()}

    def setup(self, held: Setup | None = None) -> Setup:
        """The settings that are given, over those of a folder."""
        held = held or Setup(parse_spec(DEFAULT).text(), 0, Rules())
        spec = parse_spec(held.model)
        if self.model not in (None, spec.name):
            spec = parse_spec(str(self.model))
        rules = Rules.of(**msgspec.structs.asdict(held.rules) | self.rules)
        return Setup(spec.text(), held.seed if self.seed is None else seed_of(self.seed), rules)

    def require(self, held: Setup, what: object) -> None:
        """The settings may repeat those of a model, but not change them."""
        old, new = (
            {"model": str(parse_spec(s.model)), "seed": s.seed} | msgspec.structs.asdict(s.rules)
            for s in (held, self.setup(held))
        )
        for key in old:
            if old[key] != new[key]:
                raise SettingError(
                    f"{what} has {key} = {old[key]}, not {new[key]}. Leave the setting out, or change the model with "
                    "`driftrec rebuild`."
                )


def read_config(path: Path | None, **given: Any) -> Config:
    """The file's settings, with those that are given over them. Its `data` is relative to itself."""
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
        if path and isinstance(settings.get("data"), str):
            settings["data"] = str(path.parent / settings["data"])
        for key, value in given.items():
            if isinstance(value, dict) and isinstance(settings.get(key), dict):
                value = settings[key] | value
            if value is not None:
                settings[key] = value
        return msgspec.convert(settings, Config)
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingError(f"{quoted(path)} is not UTF-8, as TOML must be. Save it so.") from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise SettingError(f"{f'{path}: ' if path else ''}{str(error).replace('`$.', '`')}") from None
