"""Writes captures from Python: for importers, the tests, the benchmarks and the launcher."""
