"""What is remembered about users and items, whichever model learns from it."""

from driftrec.store.store import Event, Store

__all__ = ["Event", "Store"]
