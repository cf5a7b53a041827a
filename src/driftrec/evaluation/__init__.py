"""Measures models on a stream."""
