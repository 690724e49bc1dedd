"""Each module here is one suite. Its `rows()` yields `benchmarks.harness.Row`s."""
