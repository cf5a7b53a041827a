"""What a site publishes: activities, a prior and an update rule."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from driftrec.engine.listing import id_texts
from driftrec.errors import InputError, SettingError, quoted
from driftrec.events.catalogue import Catalogue, as_catalogue
from driftrec.events.sources import Source
from driftrec.models.mixture.table import Family, Rule
from driftrec.private import contents
from driftrec.private.activity import Activity
from driftrec.private.checks import OWN, prior_of, rule_of, within
from driftrec.private.columns import published
from driftrec.private.contents import MOST_ACTIVITIES, MOST_RECENT, Columns, Contents
from driftrec.private.visitor import Shared, Visitor

Prior: TypeAlias = Mapping[str, float] | Sequence[float]

RECENT = 50
USUAL_RULE = Rule(1.0, 0.9, relaxes=True)


class Pack:
    """Named activities over the union of their items. Nothing in it changes, and threads may share it.

    Args:
        prior: A weight for each activity. By default they are equal.
        tilt, discount: The update rule, as for `visitor`. By default, a discount of 0.9.
        recent: How many of a visitor's last items stay out of their lists.
        items: A catalogue, whose title, category and price are published, with the columns in `keep`.
    """

    def __init__(
        self,
        activities: Mapping[str, Activity],
        prior: Prior | None = None,
        *,
        tilt: float | None = OWN,
        discount: float | None = None,
        recent: int = RECENT,
        items: Source | None = None,
        keep: Iterable[str] | str = (),
    ) -> None:
        check_activities(activities)
        if not activities:
            raise SettingError("A pack needs at least one activity.")
        catalogue = None if items is None else as_catalogue(items)
        numbers = numbering(catalogue, *(activity.items for activity in activities.values()))
        even, names = np.ones((len(numbers), 1), np.float32), id_texts(activities, "name of an activity")
        held = Contents(
            list(numbers),
            names,
            [Family(activity.among(numbers), even) for activity in activities.values()],
            prior_of([1] * len(names) if prior is None else prior, names),
            rule_of(tilt, discount, USUAL_RULE),
            recent_count(recent),
            published(catalogue, keep, list(numbers)),
        )
        self._shared = Shared(held)

    @classmethod
    def _of(cls, held: Contents) -> "Pack":
        pack = cls.__new__(cls)
        pack._shared = Shared(held)
        return pack

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Pack":
        return cls._of(contents.read(Path(path)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that the browser client loads. If this fails, a file that was there stays whole."""
        contents.write(self._shared.contents, Path(path))

    def __repr__(self) -> str:
        return f"<Pack: {len(self.prior):,} activities over {len(self.items):,} items>"

    @property
    def items(self) -> Sequence[str]:
        return self._shared.items

    @property
    def prior(self) -> dict[str, float]:
        return dict(zip(self._shared.contents.names, self._shared.contents.prior.tolist(), strict=True))

    @property
    def columns(self) -> Columns:
        """What it publishes of the catalogue: for each column, a value for each of `items`."""
        return self._shared.contents.columns

    def info(self) -> dict[str, Any]:
        """What it holds, as `driftrec inspect --json` prints it."""
        held = self._shared.contents
        return {
            "items": len(held.items),
            "links": sum(family.table.links.nnz for family in held.families if family.table.groups is None),
            "prior": self.prior,
            "rule": vars(held.rule).copy(),
            "recent": held.recent,
            "columns": list(held.columns),
        }

    def visitor(
        self,
        *,
        prior: Prior | None = None,
        tilt: float | None = OWN,
        discount: float | None = None,
        recent: int | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> Visitor:
        """A new visitor, or the one whose `export` gave `state`. What is not given is the pack's own.

        With likelihood L, an update makes the weights π proportional to:

        - L * π under plain Bayes, which `tilt=None` chooses;
        - L^tilt * π^(1 - tilt), the paper's tilting, which forgets the prior too;
        - L * π^discount * prior^(1 - discount), which relaxes toward the prior.
        """
        held = self._shared.contents
        return Visitor(
            self._shared,
            held.prior if prior is None else prior_of(prior, held.names),
            rule_of(tilt, discount, held.rule),
            held.recent if recent is None else recent_count(recent),
            state,
        )


def recent_count(recent: int) -> int:
    return int(within(recent, "recent", 0, MOST_RECENT))


def check_activities(activities: Mapping[str, Activity]) -> None:
    if not isinstance(activities, Mapping) or not all(isinstance(each, Activity) for each in activities.values()):
        raise SettingError(f'Activities are a dict such as {{"rooms": Activity(...)}}, not {quoted(activities)}.')
    if len(activities) > MOST_ACTIVITIES // 2:
        raise SettingError(f"A pack can be given {MOST_ACTIVITIES // 2} activities at most.")


def numbering(catalogue: Catalogue | None, *lists: Iterable[str]) -> dict[str, int]:
    """A pack's items in order: the catalogue's, then those of each list. Hidden ones are left out."""
    shown = [] if catalogue is None else catalogue.shown["item"].to_list()
    hidden = set() if catalogue is None else catalogue.hidden
    items = dict.fromkeys(item for each in (shown, *lists) for item in each if item not in hidden)
    if not items:
        raise InputError("Every item is hidden, so there is nothing to publish.")
    return {item: number for number, item in enumerate(items)}
