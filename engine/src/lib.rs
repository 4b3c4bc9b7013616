//! Sessions, physical planning and the embedded runner.
