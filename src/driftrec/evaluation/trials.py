"""Optuna's side of tuning: what to try next, and what has been tried."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import xxhash

from driftrec.errors import InputError, SettingError, needs_extra
from driftrec.evaluation.space import Range, Space

with needs_extra("tune", "Tuning"):
    import optuna
    import sqlalchemy
    from optuna import distributions
    from optuna.trial import FrozenTrial, TrialState

NAME = "driftrec"  # of the study within its file


def _distribution(values: Range | list[str]) -> distributions.BaseDistribution:
    if not isinstance(values, Range):
        return distributions.CategoricalDistribution(values)
    wide = 0 < 4 * values.low <= values.high
    if isinstance(values.low, int):
        return distributions.IntDistribution(values.low, int(values.high), log=wide)
    return distributions.FloatDistribution(*values, log=wide)


class Trials:
    """Only finished trials are stored, so a search that is cut short leaves nothing half done."""

    def __init__(self, study: optuna.Study, space: Space, seed: int) -> None:
        self.study, self.space, self.seed = study, space, seed
        self.distributions = {key: _distribution(values) for key, values in space.values.items()}
        self.finished: list[FrozenTrial] = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]).copy()

    def propose(self, count: int) -> list[dict[str, Any]]:
        """Points that depend only on the seed and on the trials so far. The first of all is the spec's own."""
        seed = xxhash.xxh32_intdigest(f"{self.seed} {len(self.finished)}".encode())
        draft = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
        draft.add_trials(self.finished)
        if not self.finished and (start := self.space.start()):
            draft.enqueue_trial(start)
        return [draft.ask(self.distributions).params for _ in range(count)]

    def add(self, point: dict[str, Any], value: float) -> None:
        about = {"spec": self.space.spec(point)}
        trial = optuna.create_trial(params=point, distributions=self.distributions, value=value, user_attrs=about)
        self.study.add_trial(trial)
        self.finished.append(trial)

    def results(self) -> list[tuple[str, float]]:
        return [(trial.user_attrs["spec"], trial.values[0]) for trial in self.finished]


@contextlib.contextmanager
def opened(path: str | os.PathLike[str] | None, space: Space, seed: int, terms: Mapping[str, str]) -> Iterator[Trials]:
    """The trials in an SQLite file, or in memory. A file goes on only under the `terms` that it began with."""
    with contextlib.ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            storage = None if path is None else stack.enter_context(_storage(Path(path)))
            study = optuna.create_study(storage=storage, study_name=NAME, direction="maximize", load_if_exists=True)
            for term, value in terms.items():
                if term not in study.user_attrs:
                    study.set_user_attr(term, value)
                elif study.user_attrs[term] != value:
                    raise SettingError(
                        f"{path} holds a search that differs in its {term}: {study.user_attrs[term]}, not {value}. "
                        "Repeat its settings, or choose another file."
                    )
            yield Trials(study, space, seed)
        except (sqlalchemy.exc.DatabaseError, optuna.exceptions.StorageInternalError) as error:
            cause = getattr(error.__cause__, "orig", None) or error.__cause__
            raise InputError(f"Cannot keep the search in {path}: {cause}.") from None


@contextlib.contextmanager
def _storage(path: Path) -> Iterator[optuna.storages.RDBStorage]:
    url = sqlalchemy.URL.create("sqlite", database=str(path.absolute()))
    probe = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    if (tables := sqlalchemy.inspect(probe).get_table_names()) and "studies" not in tables:
        raise InputError(f"{path} is a database, but not of a search. Choose another file.")
    storage = optuna.storages.RDBStorage(url.render_as_string())
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()
