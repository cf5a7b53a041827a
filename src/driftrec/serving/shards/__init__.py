"""The service as several Ray actors, each of which owns a range of users. docs/scaling.md describes it."""
