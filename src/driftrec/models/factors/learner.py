"""What every factor model does with its vectors."""

import numpy as np

from driftrec.compiled import Array, State, fixed, kernel, routine
from driftrec.compiled.lanes import padded
from driftrec.compiled.vectors import add_scaled, clear
from driftrec.models.factors.coarse import CoarseQuery
from driftrec.models.factors.vectors import Vectors, is_blank
from driftrec.models.learner import Learner
from driftrec.models.parts.ratings import Ratings
from driftrec.models.rater import Rater
from driftrec.ranking import LONGEST_WINDOW, Query, Ranking
from driftrec.store.vocabulary import ABSENT


class Visitor(State):
    """The vector of someone who has none stored, and room for a scan."""

    def __init__(self, vectors: Vectors) -> None:
        self.vector = fixed(np.float32, padded(vectors.factors), saved=False)
        self.rough = CoarseQuery(vectors.coarse)


class FactorLearner(Learner):
    def __init__(self, vectors: Vectors) -> None:
        super().__init__()
        self.vectors = vectors

    def new_scratch(self) -> Visitor:
        return Visitor(self.vectors)

    @kernel
    def prefetch(self, user: int, item: int) -> None:
        self.vectors.prefetch(user, item)

    @kernel
    def teach(self, user: Array, item: int, target: float, key: int) -> None:
        """Learn a known item on the user's side alone. Nothing else changes, so `key` fixes any random choice."""

    @kernel
    def target_of(self, value: float) -> float:
        """The product that stands for a rating. For an event with none, it is 1."""
        return value

    @kernel
    def fold_in(self, query: Query, user: Array) -> bool:
        """Teach the query's events. False if it has none on a known item."""
        taught = False
        for back in range(query.count - 1, -1, -1):
            if self.vectors.known[query.items[back]]:
                self.teach(user, query.items[back], 1.0, back)
                taught = True
        return taught

    @kernel
    def rehearse(self, ratings: Ratings, user: int, most: int) -> None:
        """Teach a user their last ratings again, oldest first."""
        cell = ratings.by_user.first_of_last(user, most)
        while cell != ABSENT:
            item, target = ratings.by_item.owners[cell], self.target_of(float(ratings.values[cell]))
            if self.vectors.known[item]:
                self.teach(self.vectors.users[user], item, target, ratings.added)
            cell = ratings.by_user.newer(cell)

    @kernel
    def retrain(self, ratings: Ratings, user: int, most: int) -> None:
        """Make a user's vector again, from their last ratings alone."""
        clear(self.vectors.users[user])
        self.vectors.pin_user(self.vectors.users[user])
        self.rehearse(ratings, user, most)

    @routine
    def score(self, query: Query, scratch: Visitor, ranking: Ranking) -> None:
        vectors, user = self.vectors, scratch.vector
        clear(user)
        informed = query.user != ABSENT and not is_blank(vectors.users[query.user])
        if informed:
            add_scaled(user, 1.0, vectors.users[query.user])
        else:
            if query.user != ABSENT:
                query.recall(query.user, LONGEST_WINDOW, query.time, query.session)
            vectors.pin_user(user)
            informed = self.fold_in(query, user) and not is_blank(user)
        for virtual in query.context.virtual:
            if virtual != ABSENT and vectors.known[virtual]:
                self.teach(user, virtual, 1.0, 0)
                informed = True
        if informed:
            vectors.offer(user, scratch.rough, ranking)

    @kernel
    def similar(self, item: int, scratch: Visitor, ranking: Ranking) -> None:
        self.vectors.offer_similar(item, ranking)

    def merge_user(self, source: Query, target: int) -> None:
        users = self.vectors.users
        if users[target].any():
            self.fold_in(source, users[target])
        else:
            users[target] = users[source.user]

    @kernel
    def erase_user(self, user: int) -> None:
        clear(self.vectors.users[user])


class RatingFactorLearner(FactorLearner, Rater):
    """A factor model that keeps ratings."""

    @kernel
    def erase_user(self, user: int) -> None:
        clear(self.vectors.users[user])
        self.drop_all(user)

    def merge_user(self, source: Query, target: int) -> None:
        FactorLearner.merge_user(self, source, target)
        Rater.merge_user(self, source, target)
