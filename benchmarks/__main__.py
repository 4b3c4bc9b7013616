"""Moves to an interpreter that has the benchmark's own packages, then runs it."""

import os
import sys

from benchmarks import environments, options

chosen = options.parse()
# delta-rs warns about the statistics of every file.
os.environ.setdefault("RUST_LOG", "error")
python = environments.python_with("harness", chosen.cache)
if python != sys.executable:
    os.execv(python, [python, "-m", "benchmarks", *sys.argv[1:]])
else:
    from benchmarks.run import run

    sys.exit(run(chosen))
