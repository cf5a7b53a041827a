"""The default model: several sources, each learned online, under a blend that is learned online too."""

from driftrec.models.auto.model import Auto

__all__ = ["Auto"]
