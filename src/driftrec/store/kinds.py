"""Event types, and what an event of each does."""

import numpy as np

from driftrec.compiled import State, column
from driftrec.store.vocabulary import Vocabulary

MOST_KINDS = 10_000
UNTYPED = "(no type)"


class Kinds(State):
    def __init__(self) -> None:
        self.names = Vocabulary()
        self.positive = column(self.names.rows, np.uint8)  # whether models learn from it
        self.weights = column(self.names.rows, np.float32)
        self.marks = column(self.names.rows, np.uint8)  # what it adds to the seen set; 0 to ignore it
