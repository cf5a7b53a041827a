"""The Markov-chain mixture: its arithmetic, its fit to a log, and its form as a model. `driftrec.private` ships it."""

from driftrec.models.mixture.model import Mixture

__all__ = ["Mixture"]
