"""A model's settings, and their text form `name:key=value,...`."""

import functools
import inspect
import numbers
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin, get_type_hints

import msgspec

from driftrec.errors import SettingError, quoted, suggestion
from driftrec.events.dimensions import dimensions_in
from driftrec.models.learner import Learner
from driftrec.store import Store

MODELS: dict[str, type["Spec"]] = {}

DAVI = ("davi", "davi-best", "davi-forward")
ContextUse = Literal["davi", "davi-best", "davi-forward", "pre-filter", "post-filter", "post-drop"]
CONTEXT_KEYS = ("context", "context_use", "choose_after")  # Every model has these.
DOUBLING = "doubling"

# Why a model lacks a setting that others have.
_LACKS = {
    "forget": "The forgetting strategies act on the vectors of a factor model, and it has none.",
    "feedback": "It learns that events happened, and has no use for their ratings.",
}


def setting(description: str, low: float | None = None, high: float | None = None, word: str | None = None) -> Any:
    """A number has a range, and perhaps a `word` that may stand in its place."""
    return msgspec.Meta(description=description, ge=low, le=high, extra={"word": word})


def shown(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def split_outside_brackets(text: str, separator: str) -> list[str]:
    parts = re.findall(rf"(?:\([^()]*\)|[^{separator}])+", text)
    return [part.strip() for part in parts if part.strip()]


class _NamesTheNearestKey(msgspec.StructMeta):
    def __call__(self, /, **settings: Any) -> Any:
        keys = sorted(self.__struct_fields__, key=CONTEXT_KEYS.__contains__)
        for key in settings.keys() - keys:
            remedy = f"{_LACKS[key]} Its settings are: {', '.join(keys)}." if key in _LACKS else suggestion(key, keys)
            raise SettingError(f"{vars(self).get('name', self.__name__)} has no setting {quoted(key)}. {remedy}")
        return super().__call__(**settings)


class Spec(msgspec.Struct, frozen=True, kw_only=True, metaclass=_NamesTheNearestKey):
    """The settings of one model. A subclass with a `name` is found by that name."""

    name: ClassVar[str]
    reads_virtual_items: ClassVar[bool] = False
    """Whether it learns from `event.context` itself. If not, DaVI gives it an event for each virtual item."""

    context: Annotated[str, setting("dimensions joined by +: columns, hour, weekday, item.COLUMN")] = ""
    context_use: Annotated[ContextUse, setting("what is done with them")] = "davi"
    choose_after: Annotated[int, setting("events on which davi-best and davi-forward choose", 1, 10**9)] = 20_000

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and cls.__module__.startswith("driftrec."):
            MODELS[cls.name] = cls

    def __post_init__(self) -> None:
        for key, value in msgspec.structs.asdict(self).items():
            self.settle(key, self._checked(key, value))
        self.settle("context", "+".join(self.dimensions))
        if not self.chooses:
            self.settle("choose_after", self.settings()["choose_after"]["default"])
        if self.context_use != "davi" and not self.context:
            raise SettingError(f"{self.name}: context_use needs dimensions to use, as in context=device+hour.")
        if self.context and (reason := self.refusal(self.context_use)):
            others = [use for use in get_args(ContextUse) if not self.refusal(use)]
            remedy = f"Set context_use to one of: {', '.join(others)}." if others else "Choose another model."
            raise SettingError(f"{self.name} cannot use context by {self.context_use}: {reason}. {remedy}")
        if self.context_use == "pre-filter" and len(self.dimensions) > 1:
            raise SettingError(f"{self.name}: pre-filter keeps a model for each value, so it takes one dimension.")

    @classmethod
    def of(cls, given: Mapping[str, Any], implied: Mapping[str, Any]) -> Self:
        return cls(**{key: value for key, value in implied.items() if key in cls.__struct_fields__} | dict(given))

    def __str__(self) -> str:
        return self.text({f.name for f in msgspec.structs.fields(self) if getattr(self, f.name) != f.default})

    def settle(self, key: str, value: object) -> None:
        """While it is being made, give a setting its one true form."""
        msgspec.structs.force_setattr(self, key, value)

    def build(self, store: Store, seed: int) -> Learner:
        raise NotImplementedError

    def refusal(self, use: str) -> str | None:
        """Why the model cannot use context in this way, if it cannot."""
        return None

    @property
    def dimensions(self) -> list[str]:
        return dimensions_in(self.context)

    @property
    def chooses(self) -> bool:
        return self.context_use in DAVI[1:]

    @property
    def predicts(self) -> bool:
        return False

    @property
    def needs_ratings(self) -> bool:
        return False

    @property
    def first_fit(self) -> int | None:
        """Its `start`, if it has one."""
        return None

    def starting_at(self, start: int) -> Self:
        return self

    def is_meant_by(self, text: str) -> bool:
        """Whether the text gives this spec, once a run has filled in its schedule."""
        return parse_spec(text, start=self.first_fit, choose_after=self.choose_after) == self

    def require_predictions(self) -> None:
        if not self.predicts:
            able = [name for name, spec in MODELS.items() if "feedback" in spec.__struct_fields__]
            raise SettingError(
                f"{self} ranks items, and predicts no ratings. Choose {', '.join(sorted(able))} with "
                "feedback=ratings or feedback=counts, as in brismf:feedback=ratings."
            )

    def text(self, keys: Collection[str] | None = None) -> str:
        """The spec with the given keys, or with all that have an effect, so that it outlives a change of defaults."""
        whole = keys is None
        if keys is None:
            idle = CONTEXT_KEYS[2 + self.chooses :] if self.context else CONTEXT_KEYS
            keys = [key for key in self.settings() if key not in idle and getattr(self, key) != ""]
        pairs = [f"{key}={self.written(key, whole)}" for key in self.settings() if key in keys]
        return f"{self.name}:{','.join(pairs)}" if pairs else self.name

    def written(self, key: str, whole: bool) -> str:
        return shown(getattr(self, key))

    @classmethod
    def summary(cls) -> str:
        return inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]

    @classmethod
    def settings(cls) -> dict[str, dict[str, Any]]:
        """Each setting's default, range or choices, and meaning."""
        return _described(cls)

    @classmethod
    def _checked(cls, key: str, value: object) -> object:
        kind, meta = get_args(_hints(cls)[key])
        if word := meta.extra["word"]:
            if value == word:
                return value
            kind = int
        if isinstance(value, numbers.Real) and not isinstance(value, int):
            value = float(value)  # NumPy's numbers, as a parameter search gives them
        if kind is str and isinstance(value, list | tuple):
            value = "+".join(map(str, value))
        try:
            return msgspec.convert(value, Annotated[kind, meta], strict=False)
        except msgspec.ValidationError:
            if choices := cls.settings()[key]["choices"]:
                problem = f"cannot be {quoted(value)}. {suggestion(str(value), choices)}"
            else:
                wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}[kind]
                span = "" if meta.ge is None else f" from {meta.ge:g} to {meta.le:g}" + (f", or {word}" if word else "")
                problem = f"must be {wanted}{span}, not {quoted(value)}."
            raise SettingError(f"{cls.name}: {key} {problem}") from None


RefitEvery = Annotated[
    int | str, setting("events between later fits; 0 for none, or doubling for as many as before", 0, 10**12, DOUBLING)
]


class BatchSpec(Spec, frozen=True, kw_only=True):
    """The settings of a model that needs a batch fit. The fallback serves until the first one."""

    start: Annotated[int, setting("events before the first fit", 1, 10**12)] = 10_000
    refit_every: RefitEvery = 0
    refit_on_drift: Annotated[bool, setting("also fit again when its running recall falls")] = False

    @property
    def first_fit(self) -> int | None:
        return self.start

    def starting_at(self, start: int) -> Self:
        return msgspec.structs.replace(self, start=start)


@functools.cache
def _hints(spec: type) -> dict[str, Any]:
    return get_type_hints(spec, include_extras=True)


@functools.cache
def _described(spec: type[Spec]) -> dict[str, dict[str, Any]]:
    described = {}
    for field in sorted(msgspec.structs.fields(spec), key=lambda field: field.name in CONTEXT_KEYS):
        kind, meta = get_args(_hints(spec)[field.name])
        described[field.name] = {
            "default": field.default,
            "min": meta.ge,
            "max": meta.le,
            "choices": list(get_args(kind)) if get_origin(kind) is Literal else None,
            "description": meta.description,
        }
    return described


def parse_spec(model: str | Spec, **implied: Any) -> Spec:
    """Read a spec. `implied` settings apply to a model that has them, where the text gives none."""
    if isinstance(model, Spec):
        return model
    if not isinstance(model, str):
        raise SettingError(f'A model is a spec such as "isgd:factors=32" or ISGD(), not {quoted(model)}.')
    name = model.partition(":")[0].strip()
    spec = MODELS.get(name.lower())
    if spec is None:
        raise SettingError(f"There is no model {quoted(name)}. {suggestion(name, MODELS)}")
    return spec.of(pairs_in(model), implied)


def pairs_in(model: str) -> dict[str, str]:
    """The settings that a spec's text gives."""
    given: dict[str, str] = {}
    for pair in split_outside_brackets(model.partition(":")[2], ","):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise SettingError(
                f"{quoted(model)}: write each setting as key=value, as in isgd:factors=32, and join a list with +."
            )
        if key in given:
            raise SettingError(f"{quoted(model)} sets {key} twice. Keep one.")
        given[key] = "0" + value if value.startswith(".") else value
    return given
