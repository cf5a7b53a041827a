"""The algorithms. Each has a file: its typed settings, its state and its kernels."""

from driftrec.models.auto import Auto
from driftrec.models.ensemble import Ensemble
from driftrec.models.factors.bpr import BPR
from driftrec.models.factors.brismf import BRISMF
from driftrec.models.factors.isgd import ISGD
from driftrec.models.factors.mf import MF
from driftrec.models.factors.raisgd import RAISGD
from driftrec.models.factors.rmfx import RMFX
from driftrec.models.factors.svd import SVD
from driftrec.models.markov import Markov
from driftrec.models.mixture import Mixture
from driftrec.models.neighbours.item_knn import ItemKNN
from driftrec.models.neighbours.session_knn import SessionKNN
from driftrec.models.neighbours.user_knn import UserKNN
from driftrec.models.popular import Popular
from driftrec.models.spec import MODELS, Spec, parse_spec
from driftrec.models.trending import Trending

DEFAULT = "auto"

__all__ = [
    "BPR",
    "BRISMF",
    "DEFAULT",
    "ISGD",
    "MF",
    "MODELS",
    "RAISGD",
    "RMFX",
    "SVD",
    "Auto",
    "Ensemble",
    "ItemKNN",
    "Markov",
    "Mixture",
    "Popular",
    "SessionKNN",
    "Spec",
    "Trending",
    "UserKNN",
    "parse_spec",
]
