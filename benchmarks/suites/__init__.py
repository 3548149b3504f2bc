"""One module for each kind of work. Each has `run_suite(bench)`, which yields its results."""
