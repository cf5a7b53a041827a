"""Neighbourhood models: items, users or sessions that are alike."""
