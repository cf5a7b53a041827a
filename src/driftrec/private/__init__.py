"""Recommendations that are made on the visitor's device, from one published file."""

from driftrec.private.activity import Activity
from driftrec.private.building import build_pack
from driftrec.private.embeddings import embed_images, embed_texts
from driftrec.private.pack import Pack
from driftrec.private.pictures import plot_map, plot_posterior
from driftrec.private.site import write_site
from driftrec.private.visitor import Visitor

__all__ = [
    "Activity",
    "Pack",
    "Visitor",
    "build_pack",
    "embed_images",
    "embed_texts",
    "plot_map",
    "plot_posterior",
    "write_site",
]
