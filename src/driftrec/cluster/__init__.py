"""Ray, which needs the `cluster` extra. Nothing here knows about recommending."""

from driftrec.cluster.connection import LOCAL, connected, unwrapped
from driftrec.cluster.tasks import as_finished, share

__all__ = ["LOCAL", "as_finished", "connected", "share", "unwrapped"]
