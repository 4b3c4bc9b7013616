//! Accepts jobs and drives them across executors.
