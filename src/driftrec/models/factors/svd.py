"""A truncated singular value decomposition, extended by fold-in."""

from typing import ClassVar

import numpy as np

from driftrec.compiled import Array, column, fixed, kernel, routine
from driftrec.compiled.lanes import LANES, load, padded, store
from driftrec.compiled.vectors import add_scaled
from driftrec.models.factors.batch import BatchLearner
from driftrec.models.factors.forgetting import forgetful
from driftrec.models.factors.steps import bounded
from driftrec.models.factors.strategies import STRATEGIES, Forget, Forgets
from driftrec.models.factors.vectors import FactorCount, Vectors
from driftrec.models.learner import Learner
from driftrec.models.parts.sparse import Matrix, matrix_of
from driftrec.models.rater import Feedback, Rated, Rater
from driftrec.models.spec import DOUBLING, BatchSpec, RefitEvery
from driftrec.ranking import Query
from driftrec.store import Event, Store
from driftrec.store.vocabulary import ABSENT

WEAKEST = 1e-9  # A direction with less of the strongest one's variance is rounding.
EVERY_RATING = 2**31 - 1


class SVD(Forgets, Rated, BatchSpec, frozen=True, kw_only=True):
    """A truncated SVD of the ratings matrix, onto which later events, users and items are projected.

    With R ≈ U S V', an item of the fit has q = its row of V, and every user has p = the sum of r * q over those
    items. An event on a later item adds r * p / S² to its q. The score is p·q. Sarwar, Karypis, Konstan and Riedl,
    "Incremental singular value decomposition algorithms for highly scalable recommender systems", 2002.
    """

    name: ClassVar[str] = "svd"
    cannot_forget: ClassVar[dict[str, str]] = {
        name: "it takes no steps to measure, and its items' vectors are a fixed basis"
        for name in STRATEGIES
        if name not in ("last-n", "recent-n", "recall-change", "user-fading", "recall-fading")
    }
    refit_every: RefitEvery = DOUBLING
    feedback: Feedback = "binary"
    factors: FactorCount = 32
    forget: Forget = ""

    def build(self, store: Store, seed: int) -> Learner:
        return forgetful(SVDLearner(self, store, seed), self.forget)


def _principal(matrix: Matrix, count: int, seed: int) -> tuple[Array, Array]:
    """The largest squared singular values, and their right vectors as columns."""
    from scipy.sparse.linalg import aslinearoperator, eigsh

    if matrix.shape[1] <= 4 * count or not matrix.data.any():
        squares, basis = np.linalg.eigh((matrix.T @ matrix)[: 4 * count, : 4 * count].toarray())
        basis = np.pad(basis, ((0, matrix.shape[1] - len(basis)), (0, 0)))
    else:  # `svds` would do this, but does not pass its seed on to ARPACK's restarts.
        gram = aslinearoperator(matrix.T) @ aslinearoperator(matrix)
        squares, basis = eigsh(gram, count, tol=1e-7, rng=seed)
    kept = np.argsort(-squares, kind="stable")[:count]
    kept = kept[squares[kept] > WEAKEST * squares.max()]
    return squares[kept], basis[:, kept]


class SVDLearner(BatchLearner):
    def __init__(self, spec: SVD, held: Store, seed: int) -> None:
        super().__init__(Vectors(held, spec.factors, seed), spec.feedback)
        self.in_basis = column(held.items.rows, np.uint8)
        self.inverse_squares = fixed(np.float32, padded(spec.factors))

    def fit_to(self, users: Array, items: Array, targets: Array) -> None:
        vectors = self.vectors
        roster, places = np.unique(items, return_inverse=True)
        matrix = matrix_of(targets, users, places, (vectors.store.users.rows.size, len(roster)))
        squares, basis = _principal(matrix, vectors.factors, vectors.random.bits())
        self.in_basis[: vectors.store.items.rows.size] = self.inverse_squares[:] = 0
        vectors.roster[: len(roster)], vectors.learned = roster, len(roster)
        vectors.known[roster] = self.in_basis[roster] = 1
        vectors.items[roster, : len(squares)], self.inverse_squares[: len(squares)] = basis, 1 / squares
        vectors.users[: matrix.shape[0], : len(squares)] = matrix @ basis

    @routine
    def learn(self, event: Event, query: Query) -> None:
        vectors, ratings = self.vectors, self.ratings
        old = ratings.find(event.user, event.item)
        before = 0.0 if old == ABSENT else self.target_of(float(ratings.values[old]))
        change = self.target_of(float(ratings.values[self.replace(event, 1)])) - before
        user, item = vectors.users[event.user], vectors.items[event.item]
        if self.in_basis[event.item]:
            self.teach(user, event.item, change, 0)
        elif self.fitted:
            if not vectors.known[event.item]:
                vectors.enlist(event.item)
            for f in range(0, len(item), LANES):
                store(item, f, bounded(load(item, f) + change * load(user, f) * load(self.inverse_squares, f)))
            vectors.item_changed(event.item)

    @kernel
    def teach(self, user: Array, item: int, target: float, key: int) -> None:
        if self.in_basis[item]:
            add_scaled(user, target, self.vectors.items[item])

    def merge_user(self, source: Query, target: int) -> None:
        Rater.merge_user(self, source, target)
        self.retrain(self.ratings, target, EVERY_RATING)
