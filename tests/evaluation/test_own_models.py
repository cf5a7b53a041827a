from collections import Counter

import pytest

from driftrec import InputError, Recommender, SettingError, evaluate

pytestmark = pytest.mark.xdist_group("popular")


class Counting:
    """Popularity, with no idea of what a user has had."""

    def __init__(self):
        self.counts = Counter()

    def learn_one(self, user, item):
        self.counts[item] += 1

    def recommend(self, user, *, n=10):
        return self.counts.most_common(n)


@pytest.mark.parametrize("protocol", ["prequential", "temporal", "leave-one-out", "holdout"])
@pytest.mark.parametrize("given", [Counting, Counting(), lambda: Counting()], ids=["class", "object", "function"])
def test_an_object_is_held_to_the_rules_of_the_built_in_models(shop, protocol, given):
    given = Counting() if isinstance(given, Counting) else given
    hidden = [{"item": shop.events["item"].mode()[0], "hidden": True}]
    report = evaluate(shop.events, given, protocol=protocol, exposure=True, items=hidden)
    own, built_in = report.models
    assert own.model == "Counting"
    assert own.cutoffs == built_in.cutoffs
    assert own.events_per_second > 0


def test_it_is_told_what_it_has_parameters_for():
    told = []

    class Rated(Counting):
        name = "rated"

        def learn_one(self, user, item, rating, weather="fine"):
            told.append((user, item, rating, weather))

    events = {"user": [1, 1, 1, 2], "item": [7, 8, 9, 7], "rating": [5, 1, 4, 4], "time": [1, 2, 3, 4]}
    report = evaluate(events, [Rated(), Rated], min_rating=3)
    assert told == [(1, 7, 5, "fine"), (1, 9, 4, "fine"), (2, 7, 4, "fine")] * 2
    assert [result.model for result in report.models] == ["rated", "rated (2)", "popular"]


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (type("Mute", (Counting,), {"recommend": lambda self, user, n: None}), {}, InputError, "Mute.recommend must"),
        (type("Odd", (Counting,), {"recommend": lambda self, user, n: [0.5]}), {}, InputError, "Odd.recommend"),
        (type("Broken", (Counting,), {"learn_one": lambda *_: 1 / 0}), {}, ZeroDivisionError, "division"),
        (dict, {}, SettingError, "lacks learn_one"),
        (object(), {}, SettingError, "learn_one"),
        (Recommender("popular"), {"protocol": "holdout"}, SettingError, "a function that makes one"),
    ],
)
def test_a_model_that_will_not_do_says_why(shop, model, options, error, message):
    with pytest.raises(error, match=message):
        evaluate(shop.events, [model], **options)
