//! Runs the tasks that a scheduler hands out.
