"""Times driftrec beside its peers. docs/benchmarks.md gives the method."""
