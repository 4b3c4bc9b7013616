"""Tasks: lists of stages, in the dialect of Spark or of DuckDB."""
