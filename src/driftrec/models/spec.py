"""A model's settings, and their text form `name:key=value,...`."""

import functools
import inspect
import numbers
from typing import Annotated, Any, ClassVar, get_args, get_type_hints

import msgspec

from driftrec.errors import SettingError, quoted, suggestion
from driftrec.models.learner import Learner
from driftrec.store import Store

MODELS: dict[str, type["Spec"]] = {}


def setting(description: str, low: float, high: float) -> Any:
    return msgspec.Meta(description=description, ge=low, le=high)


class _NamesTheNearestKey(msgspec.StructMeta):
    def __call__(self, /, **settings: Any) -> Any:
        keys = self.__struct_fields__
        for key in settings.keys() - keys:
            remedy = suggestion(key, keys) if keys else "It takes none."
            raise SettingError(f"{vars(self).get('name', self.__name__)} has no setting {quoted(key)}. {remedy}")
        return super().__call__(**settings)


class Spec(msgspec.Struct, frozen=True, kw_only=True, metaclass=_NamesTheNearestKey):
    """The settings of one model. A subclass with a `name` is found by that name."""

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and cls.__module__.startswith("driftrec."):
            MODELS[cls.name] = cls

    def __post_init__(self) -> None:
        for key, value in msgspec.structs.asdict(self).items():
            msgspec.structs.force_setattr(self, key, self._checked(key, value))

    def __str__(self) -> str:
        changed = {f.name for f in msgspec.structs.fields(self) if getattr(self, f.name) != f.default}
        return self.text(changed)

    def build(self, store: Store, seed: int) -> Learner:
        raise NotImplementedError

    def text(self, keys: set[str] | None = None) -> str:
        """The spec with the given keys, or with all of them, so that it outlives a change of defaults."""
        settings = msgspec.structs.asdict(self)
        pairs = [f"{key}={value}" for key, value in settings.items() if keys is None or key in keys]
        return f"{self.name}:{','.join(pairs)}" if pairs else self.name

    @classmethod
    def summary(cls) -> str:
        return inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]

    @classmethod
    def settings(cls) -> dict[str, dict[str, Any]]:
        """Each setting's default, range and meaning."""
        described = {}
        for field in msgspec.structs.fields(cls):
            meta = get_args(_hints(cls)[field.name])[1]
            described[field.name] = {
                "default": field.default,
                "min": meta.ge,
                "max": meta.le,
                "description": meta.description,
            }
        return described

    @classmethod
    def _checked(cls, key: str, value: object) -> object:
        hint = _hints(cls)[key]
        if isinstance(value, numbers.Real) and not isinstance(value, int):
            value = float(value)  # NumPy's numbers, as a parameter search gives them
        try:
            return msgspec.convert(value, hint, strict=False)
        except msgspec.ValidationError:
            kind, meta = get_args(hint)
            raise SettingError(
                f"{cls.name}: {key} must be {'a whole number' if kind is int else 'a number'} "
                f"from {meta.ge:g} to {meta.le:g}, not {quoted(value)}."
            ) from None


class BatchSpec(Spec, frozen=True, kw_only=True):
    """The settings of a model that needs a batch fit. The fallback serves until the first one."""

    start: Annotated[int, setting("events before the first fit", 1, 10**12)] = 10_000
    refit_every: Annotated[int, setting("events between later fits; 0 for none", 0, 10**12)] = 0


@functools.cache
def _hints(spec: type) -> dict[str, Any]:
    return get_type_hints(spec, include_extras=True)


def parse_spec(model: str | Spec, **implied: object) -> Spec:
    """Read a spec. `implied` settings apply to a model that has them, where the text gives none."""
    if isinstance(model, Spec):
        return model
    if not isinstance(model, str):
        raise SettingError(f'A model is a spec such as "isgd:factors=32" or ISGD(), not {quoted(model)}.')
    name, _, pairs = (part.strip() for part in model.partition(":"))
    spec = MODELS.get(name.lower())
    if spec is None:
        raise SettingError(f"There is no model {quoted(name)}. {suggestion(name, MODELS)}")
    keys = spec.__struct_fields__
    given: dict[str, object] = {}
    for pair in filter(str.strip, pairs.split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise SettingError(f"{quoted(model)}: write each setting as key=value, as in isgd:factors=32.")
        if key in given:
            raise SettingError(f"{quoted(model)} sets {key} twice. Keep one.")
        given[key] = "0" + value if value.startswith(".") else value
    return spec(**{key: value for key, value in implied.items() if key in keys} | given)
