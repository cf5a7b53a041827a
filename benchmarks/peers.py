"""Each peer doing the same work as driftrec, as directly as its API allows.

A function here sets up, untimed, and returns the work to time. Peers get integer ids for free.
"""

import numpy as np
import polars as pl
import scipy.sparse
import vowpalwabbit
from flurs.data.entity import Event, Item, User
from flurs.recommender import MFRecommender
from implicit.als import AlternatingLeastSquares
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


def _flurs_model():
    model = MFRecommender(k=FACTORS, learn_rate=0.03)
    model.initialize()
    return model


def _flurs_learn(model, event):
    if model.is_new_user(event.user.index):
        model.register_user(event.user)
    if model.is_new_item(event.item.index):
        model.register_item(event.item)
    model.update(event)


def flurs_prequential(table):
    """Its own evaluator builds Python sets at each event; a boolean matrix, as here, is faster."""
    events = _flurs_events(table)
    shape = table["user"].n_unique(), table["item"].n_unique()

    def work():
        model, unseen, hits, scored = _flurs_model(), np.ones(shape, bool), 0, 0
        for k, event in enumerate(events):
            user, item = event.user.index, event.item.index
            if k >= len(events) // 5 and not model.is_new_user(user) and unseen[user, item]:
                listed, _ = model.recommend(event.user, np.flatnonzero(unseen[user, : model.n_item]))
                hits += item in listed[:10]
                scored += 1
            _flurs_learn(model, event)
            unseen[user, item] = False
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


def _matrix(users, items, shape=None):
    matrix = scipy.sparse.csr_matrix((np.ones(len(users), np.float32), (users, items)), shape)
    matrix.data[:] = 1
    return matrix


class Implicit:
    """ALS, fitted on a stream. Users are numbered in order of first appearance."""

    def __init__(self, table):
        self.matrix = _matrix(*numbered(table))
        self.als = AlternatingLeastSquares(FACTORS, iterations=3, num_threads=1, random_state=0)
        self.als.fit(self.matrix, show_progress=False)

    def als_recommend(self, users):
        rows = [self.matrix[user] for user in range(users)]

        def work():
            for user, row in enumerate(rows):
                self.als.recommend(user, row, 10)

        return work

    def als_recommend_many(self, users):
        rows = self.matrix[:users]
        return lambda: self.als.recommend(np.arange(users), rows, 10)
