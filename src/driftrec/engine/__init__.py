"""`Recommender`: everything that is the same for all models."""
