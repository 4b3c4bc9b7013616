//! PostgreSQL tables as sources and targets.
