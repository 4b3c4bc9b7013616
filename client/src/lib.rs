//! Submits and follows jobs on a cluster.
