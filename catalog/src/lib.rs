//! Tables by name, and the commands that create and write them.
