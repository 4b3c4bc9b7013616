"""Times one medallion pipeline on Headrace, and the same steps on Spark with Parquet tables."""
