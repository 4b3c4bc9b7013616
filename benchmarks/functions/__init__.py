"""Times one function at a time beside Spark."""
