"""What comes next, from what came after the user's last items."""

from typing import Annotated, ClassVar

from driftrec.compiled import State, kernel, routine
from driftrec.models.learner import Learner
from driftrec.models.parts.successors import PRIOR, Successors
from driftrec.models.parts.tally import Tally
from driftrec.models.spec import Spec, setting
from driftrec.ranking import LONGEST_WINDOW, Query, Ranking
from driftrec.store import Event, Store
from driftrec.store.vocabulary import ABSENT


class Markov(Spec, frozen=True, kw_only=True):
    """Transitions and sequence rules: what followed the user's last items for others.

    An event adds 1/d to w(j, i) and backward/d to w(i, j), where i is its item and j the user's item
    d events earlier, for d up to `window`. Then, over the user's last `history` items j_0, j_1, ...,

        score(i) = sum over k of decay^k * w(j_k, i) / (total of row j_k + 5).

    `window=1,backward=0,history=1` is a first-order Markov chain.
    """

    name: ClassVar[str] = "markov"
    reads_virtual_items: ClassVar[bool] = True
    window: Annotated[int, setting("earlier items that an event is linked to", 1, LONGEST_WINDOW)] = 10
    backward: Annotated[float, setting("the weight of a link against the order of events", 0, 10)] = 0.5
    history: Annotated[int, setting("last items that a list is made from", 1, LONGEST_WINDOW)] = 12
    decay: Annotated[float, setting("the weight of each of those against the next newer", 0, 1)] = 0.7
    successors: Annotated[int, setting("links kept for each item, rounded up to 16s", 1, 65_536)] = 128

    def build(self, store: Store, seed: int) -> Learner:
        return MarkovLearner(self, store, seed)


class MarkovLearner(Learner):
    def __init__(self, spec: Markov, store: Store, seed: int) -> None:
        super().__init__(window=max(spec.window, spec.history))
        self.items = store.items.rows
        self.reach, self.backward = spec.window, spec.backward
        self.history, self.decay = spec.history, spec.decay
        self.successors = Successors(self.items, spec.successors, seed)

    def new_scratch(self) -> State:
        return Tally(self.items)

    @routine
    def learn(self, event: Event, query: Query) -> None:
        for back in range(min(query.count, self.reach)):
            earlier = query.items[back]
            self.successors.add(earlier, event.item, 1 / (back + 1))
            if self.backward and earlier != event.item:
                self.successors.add(event.item, earlier, self.backward / (back + 1))
        for virtual in event.context.virtual:
            if virtual != ABSENT:
                self.successors.add(virtual, event.item, 1.0)

    @routine
    def score(self, query: Query, scratch: Tally, ranking: Ranking) -> None:
        weight = 1.0
        for earlier in query.items[: min(query.count, self.history)]:
            self._add_row(earlier, weight * (earlier != query.muted), scratch)
            weight *= self.decay
        for virtual in query.context.virtual:
            if virtual != ABSENT:
                self._add_row(virtual, 1.0, scratch)
        scratch.offer(ranking)
        scratch.clear()

    @routine
    def similar(self, item: int, scratch: Tally, ranking: Ranking) -> None:
        self._add_row(item, 1.0, scratch)
        scratch.offer(ranking)
        scratch.clear()

    @kernel
    def _add_row(self, row: int, weight: float, tally: Tally) -> None:
        rows = self.successors
        scale = weight * rows.share_per_weight(row, PRIOR)
        for at in range(rows.sizes[row]):
            tally.add(rows.items[row, at], scale * rows.weights[row, at])
