"""Trials that tests run briefly, and that benchmarks run at length."""
