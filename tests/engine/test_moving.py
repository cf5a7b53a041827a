"""Examples and dossiers carry to another model what the events would have taught it."""

import msgspec
import numpy as np
import polars as pl
import pytest
from probes import everything, state

from driftrec import Recommender
from driftrec.engine.dossiers import Dossiers, order_by_activity, without_users
from driftrec.engine.examples import Drafter, Drafts, Examples
from driftrec.engine.judge import LEARN, Examination, Judge
from driftrec.engine.recommender import holding

pytestmark = pytest.mark.xdist_group("shards")


@pytest.mark.parametrize("sessions", [True, False])
def test_examples_teach_the_sources_exactly_what_their_events_did(shop, sessions):
    events = shop.events.drop([] if sessions else "session")
    events = events.with_columns(event=pl.when(pl.int_range(pl.len()) % 50 > 0).then("event").otherwise(pl.lit("skip")))
    sender, receiver = Recommender(), Recommender()
    for model in (sender, receiver):
        model.set_items(shop.items)
        model.delete_item("f1")
    engine = sender._engine
    drafts, reader = Drafts(engine.core, 400), Examination(engine, 10, True).reader
    for part in events.iter_slices(400):
        engine.learn_table(part, None, Drafter(Judge(reader, 10, np.full(len(part), LEARN, np.uint8)), drafts))
        sent = msgspec.json.encode(drafts.take())
        rest, first = (msgspec.json.decode(sent, type=Examples) for _ in range(2))
        first.facts, first.measures, rest.skip = first.facts[: 7 * 32], first.measures[: 7 * 16], 7
        for examples in (first, rest):
            list(examples.learning(receiver._engine, 0.01))
    taught = [{name: a for name, a in state(model)[1].items() if ".sources." in name} for model in (sender, receiver)]
    assert len(taught[0]) > 20
    assert [name for name in taught[0] if taught[0][name] != taught[1][name]] == []
    assert engine.core.told == receiver._store.examples == sender.info()["events"] < len(events)
    assert receiver.users() == []


@pytest.mark.parametrize("rules", [{}, {"exclude_events": "purchase", "exclude_for": 5e6}, {"max_users": 50}], ids=str)
def test_users_who_move_keep_their_lists(shop, rules):
    old = Recommender(**rules)
    old.learn_many(shop.events[:2000].with_columns(time=pl.int_range(pl.len()) * 5000 + 10**9, rating=3.5))
    old.learn_one("picky", "never-liked", event="dislike", time=1.01e9 + 5000)
    old.learn_one("picky", "f2", time=1.01e9 + 5000)
    store, new = old._store, without_users(old._engine)
    assert holding(new, "text").users() == []
    for users in np.array_split(np.flatnonzero(store.users.slots.in_use())[::-1], 3):
        moved = msgspec.json.decode(msgspec.json.encode(Dossiers.of(store, users)), type=Dossiers)
        moved.give(new, store.users.texts.get(users))
    order_by_activity(new.store)
    for model in (old, new := holding(new, "text")):
        model.learn_many(shop.events[2000:2100].drop("time"))
    assert everything(new) == everything(old)
    assert new.recommend("picky", 500) == old.recommend("picky", 500)
