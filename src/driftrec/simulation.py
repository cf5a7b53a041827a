"""A simulated furniture shop, for demos, tests and benchmarks."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from driftrec.compiled import Array
from driftrec.errors import SettingError, quoted

# In each room, the pieces in the order that someone who furnishes it tends to look at them.
ROOMS = {
    "living room": ["sofa", "armchair", "coffee table", "rug", "floor lamp", "bookcase"],
    "bedroom": ["bed", "mattress", "nightstand", "bedside lamp", "wardrobe", "dresser"],
    "dining room": ["dining table", "dining chair", "bench", "pendant lamp", "sideboard", "bar stool"],
    "office": ["desk", "desk chair", "desk lamp", "drawer unit", "shelf", "pinboard"],
    "garden": ["garden table", "folding chair", "parasol", "lounger", "planter", "lantern"],
}
STYLES = ["oak", "walnut", "white", "black steel", "rattan", "pine"]
SYLLABLES = ["al", "bo", "da", "el", "fi", "ha", "ka", "li", "mo", "nor", "ri", "sa", "tu", "ve", "vik", "by"]
PIECES = 6

# For each kind of shopper: its share, and the chances that a click moves to the room's next piece, keeps the
# style, and leaves for another room.
SHOPPERS = {
    "furnisher": (0.4, 0.55, 0.9, 0.02),
    "comparer": (0.3, 0.05, 0.45, 0.02),
    "stylist": (0.2, 0.3, 0.98, 0.35),
    "wanderer": (0.1, 0.3, 0.2, 0.7),
}
START = 1_767_225_600  # 2026-01-01
DAYS = 180
MEAN_CLICKS = 6  # in a session
NEW_SHARE = 0.3  # of the items arrive during the stream


@dataclass(frozen=True)
class Shop:
    events: pl.DataFrame
    """`user`, `item`, `time`, `event` (view, cart or purchase) and `session`, in time order."""
    items: pl.DataFrame
    """`item`, `title`, `category` (the room and the style), `price` and `released`."""


def simulate_shop(events: int = 100_000, *, users: int | None = None, items: int | None = None, seed: int = 0) -> Shop:
    """Simulate half a year of clicks. `users` is the number that may visit; the quietest may never do so.

    Shoppers have a favourite style and one of four ways of browsing, buy mostly in that style,
    and move on to the next piece once one is in the cart.
    Items keep arriving, draw attention while
    new, and the season moves demand from room to room.
    """
    users = max(events // 25, 1) if users is None and isinstance(events, int) else users
    items = int(np.clip(events // 80, 180, 10**6)) if items is None and isinstance(events, int) else items
    for name, count, least in (("events", events, 1), ("users", users, 1), ("items", items, 1), ("seed", seed, 0)):
        if not isinstance(count, int) or not least <= count < 2**31:
            raise SettingError(f"{name} must be a whole number from {least} to 2^31, not {quoted(count)}.")
    assert users is not None and items is not None
    random = np.random.default_rng(seed)
    shelves = _Shelves(items)
    return Shop(_clicks(events, users, shelves, random), shelves.catalogue(random))


class _Shelves:
    """Item k stands on shelf k % `count`, with others of its room, piece and style. Later ones arrive later."""

    def __init__(self, items: int) -> None:
        self.items = items
        self.count = min(len(ROOMS) * PIECES * len(STYLES), items)
        self.at_start = max(round(items * (1 - NEW_SHARE)), self.count)

    def pick(self, shelf: Array, progress: Array, random: np.random.Generator) -> Array:
        """An item from each shelf, among those on sale at that share of the half year."""
        shelf = shelf % self.count
        on_sale = self.at_start + (progress * (self.items - self.at_start + 1)).astype(np.int64)
        depth = (np.minimum(on_sale, self.items) - shelf - 1) // self.count + 1
        place = ((depth + 1.0) ** random.random(len(shelf))).astype(np.int64) - 1  # Zipf's law
        newest_first = random.random(len(shelf)) < 0.35
        return np.asarray(shelf + self.count * np.where(newest_first, depth - 1 - place, place))

    def catalogue(self, random: np.random.Generator) -> pl.DataFrame:
        item = np.arange(self.items)
        shelf = item % self.count
        kind, style = shelf % (len(ROOMS) * PIECES), pl.Series(STYLES).gather(shelf // (len(ROOMS) * PIECES))
        piece = pl.Series([piece for room in ROOMS.values() for piece in room]).gather(kind)
        first, second, third = (pl.Series(SYLLABLES).gather(random.integers(16, size=self.items)) for _ in range(3))
        arrival = np.maximum(item + 1 - self.at_start, 0) / (self.items - self.at_start + 1)
        return pl.DataFrame(
            {
                "item": _ids("f", item),
                "title": (first + second + third).str.to_titlecase() + " " + piece + ", " + style,
                "category": pl.Series(list(ROOMS)).gather(kind // PIECES) + "|" + style,
                "price": np.round(400 / (1 + kind % PIECES) * random.lognormal(0, 0.3, self.items)),
                "released": START + (arrival * DAYS * 86_400).astype(np.int64),
            }
        )


def _ids(prefix: str, numbers: Array) -> pl.Series:
    return prefix + (pl.Series(numbers) + 1).cast(pl.String)


def _latest(changes: Array) -> Array:
    """For each click, the index of the last one at which `changes` holds."""
    return np.maximum.accumulate(np.where(changes, np.arange(len(changes)), 0))


def _clicks(events: int, users: int, shelves: _Shelves, random: np.random.Generator) -> pl.DataFrame:
    def happens(chance: Array | float) -> Array:
        return random.random(events) < chance

    opens = happens(1 / MEAN_CLICKS)
    opens[0] = True
    session = np.cumsum(opens) - 1
    sessions = int(session[-1]) + 1
    user = (users * random.random(sessions) ** 1.6).astype(np.int64)[session]
    progress = np.sort(random.random(sessions))[session]
    habits = np.array(list(SHOPPERS.values()), np.float32)
    kind = random.choice(len(habits), users, p=habits[:, 0] / habits[:, 0].sum())[user]
    favourite = random.integers(len(STYLES), size=users)[user]

    styles = np.where(happens(habits[kind, 2]), favourite, random.integers(len(STYLES), size=events))
    style = styles[_latest(opens | ~happens(habits[kind, 2]))]
    carted = happens(np.where(style == favourite, 0.25, 0.03))
    in_season = (progress * len(ROOMS) + random.normal(0, 1.2, events)).astype(np.int64) % len(ROOMS)
    enters = _latest(opens | happens(habits[kind, 3]))
    moves = np.cumsum(happens(habits[kind, 1]) | np.roll(carted, 1))
    piece = (random.geometric(0.5, events)[enters] - 1 + moves - moves[enters]) % PIECES
    item = shelves.pick((style * len(ROOMS) + in_season[enters]) * PIECES + piece, progress, random)

    pauses = np.cumsum(random.integers(5, 90, events))
    table = {
        "user": _ids("u", user),
        "item": _ids("f", item),
        "time": START + np.ceil(progress * DAYS * 86_400).astype(np.int64) + pauses - pauses[_latest(opens)],
        "event": pl.Series(["view", "cart", "purchase"]).gather(carted.astype(np.int64) + (carted & happens(0.3))),
        "session": _ids("s", session),
    }
    return pl.DataFrame(table).sort("time", maintain_order=True)
