"""Ways of looking at a recommender that several test files use."""

from driftrec.compiled.snapshot import capture


def ids(found):
    return [recommendation.item for recommendation in found]


def everything(recommender):
    """Every user's list with its scores, and the fallback."""
    return {user: recommender.recommend(user, 20) for user in [*recommender.users(), "nobody"]}


def state(recommender):
    """All that a model file would hold."""
    numbers, arrays = capture(recommender._engine.core)
    return numbers, {name: array.tobytes() for name, array in arrays.items()}


def learn_singly(recommender, table):
    for row in table.iter_rows(named=True):
        recommender.learn_one(**row)
    return recommender
