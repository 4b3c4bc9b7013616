"""Times Headrace beside Spark, Sail and DuckDB. `python3 -m benchmarks --help`; docs/benchmarks.md has the method."""
