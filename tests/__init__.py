"""A package, so that the benchmarks can share the references and generators in it."""
