"""The two sides of scoring: what a model is asked, and the list that it offers items to."""

from driftrec.ranking.query import LONGEST_WINDOW, Query
from driftrec.ranking.ranking import Ranking

__all__ = ["LONGEST_WINDOW", "Query", "Ranking"]
