"""Each peer doing the same work as driftrec, as directly as its API allows.

A function here sets up, untimed, and returns the work to time. Peers get integer ids for free.
"""

import functools
import warnings

import cornac
import numpy as np
import polars as pl
import scipy.sparse
import vowpalwabbit
from flurs.data.entity import Event, Item, User
from flurs.recommender import BPRMFRecommender, MFRecommender
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender
from river.reco import FunkMF

FACTORS = 32


def numbered(table):
    """Users and items as integers, in order of first appearance."""
    codes = []
    for name in ("user", "item"):
        ids = table[name].unique(maintain_order=True)
        codes.append(table[name].replace_strict(ids, pl.int_range(len(ids), eager=True)).to_numpy())
    return codes


def _flurs_events(table):
    return [Event(User(user), Item(item)) for user, item in np.transpose(numbered(table)).tolist()]


def _flurs_model(kind="isgd"):
    model = MFRecommender(k=FACTORS, learn_rate=0.03) if kind == "isgd" else BPRMFRecommender(FACTORS, 0.0, 0.1)
    model.initialize()
    return model


def _flurs_learn(model, event):
    if model.is_new_user(event.user.index):
        model.register_user(event.user)
    if model.is_new_item(event.item.index):
        model.register_item(event.item)
    model.update(event)


def flurs_prequential(table, kind):
    """Its own evaluator builds Python sets at each event; a boolean matrix, as here, is faster."""
    events = _flurs_events(table)
    shape = table["user"].n_unique(), table["item"].n_unique()

    def work():
        model, unseen, hits, scored = _flurs_model(kind), np.ones(shape, bool), 0, 0
        for k, event in enumerate(events):
            user, item = event.user.index, event.item.index
            if k >= len(events) // 5 and not model.is_new_user(user) and unseen[user, item]:
                listed, _ = model.recommend(event.user, np.flatnonzero(unseen[user, : model.n_item]))
                hits += item in listed[:10]
                scored += 1
            _flurs_learn(model, event)
            unseen[user, item] = False
            if kind == "bpr" and len(model.users[user]["known_items"]) < model.n_item - 1:  # It needs a negative.
                model.users[user]["known_items"].add(item)
        return hits / scored

    return work


def flurs_learn_one(table):
    events = _flurs_events(table)

    def work():
        model = _flurs_model()
        for event in events:
            _flurs_learn(model, event)

    return work


def river_learn_one(table):
    pairs = np.transpose(numbered(table)).tolist()

    def work():
        model = FunkMF(n_factors=FACTORS)
        for user, item in pairs:
            model.learn_one(user, item, 1)

    return work


def _vowpal(table):
    """Its lines, and its options with the smallest table of weights, from the default, that has a slot for each id."""
    bits = max(18, (table["user"].n_unique() + table["item"].n_unique()).bit_length())
    users, items = numbered(table)
    lines = [f"1 |u {user} |i {item}" for user, item in zip(users.tolist(), items.tolist(), strict=True)]
    return lines, ["--quiet", "--rank", str(FACTORS), "-q", "ui", "-b", str(bits)]


def vowpal_learn_one(table):
    lines, options = _vowpal(table)

    def work():
        model = vowpalwabbit.Workspace(arg_list=options)
        for line in lines:
            model.learn(line)

    return work


def vowpal_learn_file(table, folder):
    lines, options = _vowpal(table)
    path = folder / "events.vw"
    path.write_text("\n".join(lines) + "\n")
    return lambda: vowpalwabbit.Workspace(arg_list=[*options, "-d", str(path)]).finish()


def cornac_fit(table, epochs, threads):
    data = cornac.data.Dataset.from_uir(table.select("user", "item", "rating").rows())
    options = {"use_bias": False, "num_threads": threads}
    return lambda: cornac.models.MF(k=FACTORS, max_iter=epochs, **options).fit(data)


def _matrix(users, items, shape=None):
    matrix = scipy.sparse.csr_matrix((np.ones(len(users), np.float32), (users, items)), shape)
    matrix.data[:] = 1
    return matrix


def _cosine(matrix, neighbours=20):
    model = CosineRecommender(K=neighbours, num_threads=1)
    with warnings.catch_warnings(action="ignore"):  # It warns about a conversion that it makes itself.
        model.fit(matrix, show_progress=False)
    return model


def _row(items, weights, width):
    return scipy.sparse.csr_matrix((weights, items, [0, len(items)]), (1, width))


def implicit_prequential(table, kind, last, size, refit_every):
    """implicit, refitted on a schedule and queried with the user's `last` items, which it does far better with.

    A `last` of 0 is all of them.

    `size` is the number of neighbours for `cosine`, and of factors for `als`.
    """
    users, items = numbered(table)
    shape, warm_up = (users.max() + 1, items.max() + 1), len(users) // 5

    def work():
        histories, hits, scored = [[] for _ in range(shape[0])], 0, 0
        als = AlternatingLeastSquares(size, regularization=10, alpha=3, iterations=3, num_threads=1, random_state=0)
        for k, (user, item) in enumerate(zip(users.tolist(), items.tolist(), strict=True)):
            history = histories[user]
            if k >= warm_up and (k - warm_up) % refit_every == 0:
                matrix = _matrix(users[:k], items[:k], shape)
                model = _cosine(matrix, size) if kind == "cosine" else als
                if kind == "als":
                    als.fit(matrix, show_progress=False)
            if k >= warm_up and history and item not in history:
                recent = history[-last:]
                row = _row(recent, np.ones(len(recent), np.float32), shape[1])
                options = {"filter_already_liked_items": False, "filter_items": history, "recalculate_user": True}
                hits += item in model.recommend(0, row, 10, **options)[0][:10]
                scored += 1
            history.append(item)
        return hits / scored

    return work


class Implicit:
    """ALS, fitted on a stream. Users are numbered in order of first appearance."""

    def __init__(self, table):
        self.matrix = _matrix(*numbered(table))
        self.als = AlternatingLeastSquares(FACTORS, iterations=3, num_threads=1, random_state=0)
        self.als.fit(self.matrix, show_progress=False)

    @functools.cached_property
    def cosine(self):
        return _cosine(self.matrix)

    def cosine_recommend(self, users):
        """With the building of each user's row, which a site has to do to reflect the last click."""
        held = [(row.indices.tolist(), row.data) for row in self.matrix[:users]]
        model, width = self.cosine, self.matrix.shape[1]

        def work():
            for user, (items, weights) in enumerate(held):
                model.recommend(user, _row(items, weights, width), 10)

        return work

    def cosine_recommend_many(self, users):
        model, rows = self.cosine, self.matrix[:users]
        return lambda: model.recommend(np.arange(users), rows, 10)

    def als_recommend(self, users):
        rows = [self.matrix[user] for user in range(users)]

        def work():
            for user, row in enumerate(rows):
                self.als.recommend(user, row, 10)

        return work

    def als_recommend_many(self, users):
        rows = self.matrix[:users]
        return lambda: self.als.recommend(np.arange(users), rows, 10)
