"""Pieces of state that several models share."""
