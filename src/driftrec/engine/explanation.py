"""Why an item scores as it does."""

import math
from dataclasses import dataclass, field
from typing import TypeVar

from driftrec.engine.item_ids import Id
from driftrec.engine.listing import FALLBACK, Lister, Moment
from driftrec.errors import InputError, quoted
from driftrec.store.vocabulary import ABSENT

MOST_TRIED = 50  # of the user's last distinct items

Key = TypeVar("Key")


@dataclass(frozen=True)
class Explanation:
    item: Id
    score: float
    source: str
    """The model's name, or `fallback` if it has nothing to say of this user and item."""
    sources: dict[str, float]
    """Parts that add up to the score, largest first."""
    because_of: dict[Id, float]
    """The user's items that raise the score, each with what it would lose without that one, largest first."""
    neighbours: dict[str, float] = field(default_factory=dict)
    """For a model of like users or sessions: the ids of those users, each with their part of the score."""


def _largest_first(parts: dict[Key, float]) -> dict[Key, float]:
    return dict(sorted(parts.items(), key=lambda pair: -pair[1]))


def explain(lister: Lister, user: str, history: list[str], item_id: str, moment: Moment) -> Explanation:
    engine, reader = lister.engine, lister.reader
    core, query = engine.core, reader.query
    with engine.turn():
        item = engine.store.items.find(item_id)
        if item == ABSENT:
            raise InputError(f"The model does not know the item {quoted(item_id)}, so there is nothing to explain.")
        lister.ask(user, history, moment)
        score = reader.appraise(item, ABSENT)
        if math.isnan(score):
            score = core.fallback.count(item)
            return Explanation(lister.item_ids[item], score, FALLBACK, {"trending": score}, {})
        sources = core.model.attribute(query, reader.scratch, item, score) or {engine.spec.name: score}
        neighbours = core.model.neighbours(reader.scratch, item)
        losses = {}
        for earlier in list(dict.fromkeys(query.items[: query.count].tolist()))[:MOST_TRIED]:
            without = reader.appraise(item, earlier)
            losses[lister.item_ids[earlier]] = score - (0.0 if math.isnan(without) else without)
        return Explanation(
            lister.item_ids[item],
            score,
            engine.spec.name,
            _largest_first(sources),
            _largest_first({earlier: loss for earlier, loss in losses.items() if loss > 0}),
            _largest_first(dict(zip(engine.store.users.texts.get(list(neighbours)), neighbours.values(), strict=True))),
        )
