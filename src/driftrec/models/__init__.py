"""The algorithms. Each is one file: its typed settings, its state and its kernels."""

from driftrec.models.auto import Auto
from driftrec.models.isgd import ISGD
from driftrec.models.markov import Markov
from driftrec.models.mixture import Mixture
from driftrec.models.popular import Popular
from driftrec.models.raisgd import RAISGD
from driftrec.models.spec import MODELS, Spec, parse_spec
from driftrec.models.trending import Trending

DEFAULT = "auto"

__all__ = [
    "DEFAULT",
    "ISGD",
    "MODELS",
    "RAISGD",
    "Auto",
    "Markov",
    "Mixture",
    "Popular",
    "Spec",
    "Trending",
    "parse_spec",
]
