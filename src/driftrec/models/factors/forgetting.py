"""The eleven forgetting strategies, around any factor model. Matuszyk, Vinagre, Spiliopoulou, Jorge and Gama, 2015."""

import math

import numpy as np

from driftrec.compiled import Array, column, fixed, kernel, routine
from driftrec.compiled.lanes import LANES, load, store
from driftrec.compiled.vectors import add_scaled, clear, dot
from driftrec.models.factors.learner import FactorLearner
from driftrec.models.factors.strategies import MOST_RETAINED, strategies_in
from driftrec.models.factors.vectors import is_blank
from driftrec.models.learner import Learner
from driftrec.models.rater import Rater
from driftrec.models.wrapper import Wrapper
from driftrec.ranking import Query, Ranking
from driftrec.store import Event, Store
from driftrec.store.clock import LEAP
from driftrec.store.histories import whole_seconds
from driftrec.store.vocabulary import ABSENT

OFF = -1.0
SETTLED = 10  # observations, before any can be an outlier
LIST = 10  # items, for a user's recall
RECALL_RATE = 0.1  # the weight of the newest event in a running recall
FAINTEST = 1e-6  # No one event fades a vector to less than this share.

COUNT, MEAN, SQUARES = range(3)  # of running moments


@kernel
def _observe(moments: Array, value: float) -> None:
    moments[COUNT] = max(moments[COUNT], 0) + 1
    gap = value - moments[MEAN]
    moments[MEAN] += gap / moments[COUNT]
    moments[SQUARES] += gap * (value - moments[MEAN])


@kernel
def _deviation(moments: Array) -> float:
    return math.sqrt(max(moments[SQUARES], 0) / max(moments[COUNT], 1))


@kernel
def _stands_out(moments: Array, excess: float, deviations: float) -> bool:
    return bool(deviations != OFF and moments[COUNT] >= SETTLED and excess > deviations * _deviation(moments))


@kernel
def _fade(vector: Array, share: float) -> None:
    for f in range(0, len(vector), LANES):
        store(vector, f, load(vector, f) * max(share, FAINTEST))


class _Keeper(Rater):
    """The ratings of a model that keeps none of its own."""

    def __init__(self, held: Store) -> None:
        super().__init__()
        self.keep_ratings(held)


def forgetful(learner: FactorLearner, forget: str, retrains: bool = True) -> Learner:
    """Unless it `retrains`, dropped ratings only go missing from the next batch fit."""
    return Forgetful(learner, strategies_in(forget), retrains) if forget else learner


class Forgetful(Wrapper):
    """At each event: test the user's list, fade their vector, learn, drop ratings, and fade the item's vector."""

    inner: FactorLearner

    def __init__(self, inner: FactorLearner, strategies: dict[str, float], retrains: bool) -> None:
        super().__init__(inner)

        def strength(name: str, idle: float = OFF) -> float:
            return float(strategies.get(name, idle))

        self.sensitivity, self.global_sensitivity = strength("sensitivity"), strength("global-sensitivity")
        self.last, self.days = strength("last-n", math.inf), strength("recent-n", math.inf)
        self.recall_change, self.sensitivity_change = strength("recall-change"), strength("sensitivity-change")
        self.unpopular, self.popular = strength("unpopular", math.inf), strength("popular", 1)
        self.user_fading, self.sd_fading = strength("user-fading", 1), strength("sd-fading", 1)
        self.recall_fading = strength("recall-fading", 0)
        self.retrains = retrains
        self.tests = self.recall_change != OFF or self.recall_fading > 0
        self.fades_items = bool({"popular", "unpopular"} & strategies.keys())

        self.vectors = inner.vectors
        held, drops = self.vectors.store, any(name.endswith(("-n", "-change")) for name in strategies)
        self.keeper = _Keeper(held)
        self.keeps = drops and not isinstance(inner, Rater)
        self.ratings = inner.ratings if isinstance(inner, Rater) else self.keeper.ratings
        # The moments of each user's squared moves, of everyone's, and of each user's running recall.
        self.moves, self.all_moves = column(held.users.rows, np.float64, 3), fixed(np.float64, 3)
        self.recalls = column(held.users.rows, np.float64, 3, optional=True)
        self.recall = column(held.users.rows, np.float64, optional=True)
        self.before = fixed(np.float32, 2, len(self.vectors.users[0]), saved=False)
        self.ranking, self.scratch = Ranking(held), inner.new_scratch()

    @kernel
    def reserve(self, event: Event, steps: int) -> bool:
        return self.keeper.reserve(event, steps) & self.inner.reserve(event, steps)

    @routine
    def learn(self, event: Event, query: Query) -> None:
        user, vector = event.user, self.vectors.users[event.user]
        warm = not is_blank(vector)
        changed = warm and self.tests and self._recall_fell(event, query)
        if warm:
            self._fade_user(user)
        clear(self.before[0])
        add_scaled(self.before[0], 1.0, vector)
        if self.keeps:
            self.keeper.put(event, 1)
        self.inner.learn(event, query)
        if warm:
            changed |= self._judge_move(event)
        self._drop_earlier(event, 1.0 if changed else self.last)
        clear(self.before[0])
        clear(self.before[1])
        if self.fades_items and self.vectors.known[event.item]:
            events = self.vectors.store.items.counts[event.item] + 1.0
            _fade(self.vectors.items[event.item], (1 - self.unpopular**-events) * self.popular**-events)
            self.vectors.pin_item(self.vectors.items[event.item])
            self.vectors.item_changed(event.item)

    @kernel
    def _recall_fell(self, event: Event, query: Query) -> bool:
        """Score the list that the user would have had, unless the item could not be in it."""
        ranking, recalls = self.ranking, self.recalls[event.user]
        ranking.filters.begin(event.user, query.time)
        if not ranking.filters.is_open(event.item):
            return False
        hit = False
        if self.vectors.known[event.item]:
            ranking.begin(LIST, event.item)
            self.inner.score(query, self.scratch, ranking)
            hit = ranking.target_rank() > 0
        recall = self.recall[event.user]
        recall = self.recall[event.user] = recall + (hit - recall) * max(RECALL_RATE, 1 / (max(recalls[COUNT], 0) + 1))
        fell = _stands_out(recalls, recalls[MEAN] - recall, self.recall_change)
        _observe(recalls, recall)
        if fell:
            recalls[:] = 0
        return fell

    @kernel
    def _fade_user(self, user: int) -> None:
        share = self.user_fading * (1 - self.recall_fading * (1 - min(self.recall[user], 1)))
        if self.sd_fading > 1:
            share *= self.sd_fading ** -_deviation(self.moves[user])
        _fade(self.vectors.users[user], share)
        self.vectors.pin_user(self.vectors.users[user])

    @kernel
    def _judge_move(self, event: Event) -> bool:
        """Undo a move that stands out, or say that it marks a change."""
        vector, move, own, everyone = (
            self.vectors.users[event.user],
            self.before[1],
            self.moves[event.user],
            self.all_moves,
        )
        add_scaled(move, 1.0, vector)
        add_scaled(move, -1.0, self.before[0])
        size = dot(move, move)
        changed = _stands_out(own, size - own[MEAN], self.sensitivity_change)
        odd = _stands_out(own, size - own[MEAN], self.sensitivity)
        odd |= _stands_out(everyone, size - everyone[MEAN], self.global_sensitivity)
        _observe(own, size)
        _observe(everyone, size)
        if odd:
            clear(vector)
            add_scaled(vector, 1.0, self.before[0])
            cell = self.ratings.find(event.user, event.item)
            if cell != ABSENT:
                self.ratings.remove(cell)
        return changed and not odd

    @kernel
    def _drop_earlier(self, event: Event, kept: float) -> None:
        """Keep the user's last ratings that are recent, and retrain on those if any others went."""
        ratings, own = self.ratings, self.ratings.by_user
        held = own.lengths[event.user]
        now = self.vectors.store.clock.now  # One event dated far ahead must not empty a history.
        since = whole_seconds(event.time if event.time <= now + LEAP else now) - self.days * 86_400
        while own.lengths[event.user] > 1:
            if own.lengths[event.user] <= kept and ratings.times[own.oldest(event.user)] >= since:
                break
            ratings.remove(own.oldest(event.user))
        if self.retrains and own.lengths[event.user] < held and self.vectors.learned:
            self.inner.retrain(ratings, event.user, MOST_RETAINED)

    def merge_user(self, source: Query, target: int) -> None:
        self.inner.merge_user(source, target)
        self.keeper.merge_user(source, target)

    @kernel
    def erase_user(self, user: int) -> None:
        self.inner.erase_user(user)
        self.keeper.erase_user(user)
        self.moves[user][:] = self.recalls[user][:] = self.recall[user] = 0
