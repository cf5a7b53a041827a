"""Matrix factorisation: a vector for each user and item, whose product is a score."""
