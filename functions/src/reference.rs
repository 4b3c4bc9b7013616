//! Spark's own list of functions, and the reference page that is made from it.

/// What `SHOW SYSTEM FUNCTIONS` lists in Spark 4.
const SPARK_FUNCTIONS: &str = include_str!("spark_functions.txt");

pub(crate) fn is_spark_function(name: &str) -> bool {
    SPARK_FUNCTIONS.split_whitespace().any(|known| known == name)
}
