"""Where each of a candidate's features lies."""

from driftrec.compiled.lanes import LANES

# The first 16 are sums over the rows that name the item. The next 16 are its pulse.
NEAR_LAST, NEAR_SECOND, NEAR_STEEP, NEAR_GENTLE, NEAR_FLAT, NEAR_VISIT, NEAR_COUNT, NEAR_SURE, NEAR_ROWS = range(9)
NEAR_TYPED, NEXT_LAST, NEXT_FADING, TWO_STEPS, OWN_COUNT, OWN_RECENCY, OWN_VISIT = range(9, LANES)
PULSE = LANES
CHEAP = 2 * LANES
SEQUENCE, SEQUENCE_BACKWARD, KINSHIP, KINSHIP_FLAT, KINSHIP_LAST, CATEGORY, VECTOR, HAD, FEATURES = range(
    CHEAP, CHEAP + 9
)

# After those comes one for each dimension of context.

SOURCES = {
    "successors": list(range(TWO_STEPS)),
    "two steps": [TWO_STEPS],
    "embeddings": [SEQUENCE, SEQUENCE_BACKWARD, KINSHIP, KINSHIP_FLAT, KINSHIP_LAST],
    "popularity": list(range(PULSE, CHEAP)),
    "repeats": [OWN_COUNT, OWN_RECENCY, OWN_VISIT, HAD],
    "catalogue": [CATEGORY, VECTOR],
}
