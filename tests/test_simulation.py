import polars as pl
import pytest

from driftrec import SettingError, simulate_shop


def test_it_is_seeded():
    assert simulate_shop(500).events.equals(simulate_shop(500).events)
    assert not simulate_shop(500).events.equals(simulate_shop(500, seed=1).events)


@pytest.mark.parametrize(("events", "users", "items"), [(1, 1, 1), (50, 3, 7), (30_000, 500, 900)])
def test_any_size_gives_a_consistent_shop(events, users, items):
    shop = simulate_shop(events, users=users, items=items)
    clicks = shop.events.join(shop.items, on="item")
    assert (len(clicks), len(shop.items)) == (events, items)
    assert shop.events["time"].is_sorted()
    assert shop.events["user"].n_unique() <= users
    assert (clicks["time"] >= clicks["released"]).all()
    assert clicks.group_by("session").agg(pl.col("user").n_unique())["user"].max() == 1


def test_demand_drifts_and_new_items_arrive():
    shop = simulate_shop(30_000)
    clicks = shop.events.join(shop.items, on="item", maintain_order="left")
    early, middle = (
        part["category"].str.starts_with("dining").mean() for part in (clicks[:3000], clicks[13_500:16_500])
    )
    assert middle > 2 * early
    assert (clicks[-3000:]["released"] > shop.items["released"].min()).mean() > 0.1


def test_a_bad_size_is_refused():
    with pytest.raises(SettingError, match="events"):
        simulate_shop(0)
