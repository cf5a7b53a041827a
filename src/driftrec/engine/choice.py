"""Chooses dimensions of context, by replaying the events held with and without each."""

from functools import cache
from statistics import NormalDist

import msgspec
import numpy as np
import polars as pl

from driftrec.compiled import Array
from driftrec.engine.engine import Engine
from driftrec.engine.judge import ASK, LEARN, Examination
from driftrec.events.rules import Rules
from driftrec.store.histories import CHUNK

LIST = 10  # items
FALSE_CHOICES = 0.02  # the chance, in one round, of taking a dimension that is worth nothing


def paired_z(gains: Array, users: Array) -> float:
    """How many standard errors the total gain is above zero. One user's events are not independent."""
    by_user = np.bincount(users, gains)
    return float(by_user.sum() / np.sqrt(by_user @ by_user or 1))


def choose_dimensions(engine: Engine) -> list[str]:
    """The best dimension, or with `davi-forward` one after another, for as long as each passes two paired tests.

    It must beat the model without it, and also the model with its values shuffled: any virtual item tells a
    model what is popular, which may help however little the value means.
    """
    histories = engine.store.histories
    held = histories.everything()
    order = np.argsort(held.places())
    at = np.divmod(held.positions[order], CHUNK)
    users, sessions = held.users[order], pl.Series(histories.sessions[at]).replace(0, None)
    table = pl.DataFrame(
        {"user": users, "item": held.items[order], "time": held.times[order].astype(float), "session": sessions}
    )
    names = [f"dimension {k}" for k in range(len(engine.dimensions))]
    values = [
        pl.Series(name, codes).replace(0, None) for name, codes in zip(names, histories.contexts[at].T, strict=True)
    ]
    warm_up = len(table) // 5
    spec = msgspec.structs.replace(
        engine.spec.starting_at(max(warm_up, 1)), context="+".join(names), context_use="davi"
    )
    asked = (np.arange(len(table)) >= warm_up) & ~table["user"].is_first_distinct().to_numpy()
    actions = (LEARN | ASK * asked).astype(np.uint8)

    @cache
    def hits(real: tuple[int, ...], shuffled: tuple[int, ...] = ()) -> Array:
        columns = [values[k] for k in real] + [values[k].shuffle(seed=0) for k in shuffled]
        trial = Engine(spec, Rules(repeats=engine.rules.allows_repeats), engine.seed, choose_dimensions)
        return (Examination(trial, LIST, True).sit(table.with_columns(columns), actions).ranks > 0).astype(np.float64)

    chosen: tuple[int, ...] = ()
    while len(chosen) < (1 if engine.spec.context_use == "davi-best" else len(names)):
        left = sorted(set(range(len(names))) - set(chosen), key=lambda k: (-hits((*chosen, k)).sum(), k))
        enough = NormalDist().inv_cdf(1 - FALSE_CHOICES / len(left))
        for k in left:
            with_it = hits((*chosen, k))
            if all(paired_z(with_it - hits(chosen, shuffled), users[asked]) > enough for shuffled in ((), (k,))):
                chosen = (*chosen, k)
                break
        else:
            break
    return [engine.dimensions[k] for k in chosen]
