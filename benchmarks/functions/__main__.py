"""Moves to an interpreter that has Spark, then runs the suite."""

import os
import sys

from benchmarks import environments
from benchmarks.functions import suite

options = suite.parse()
python = sys.executable if options.without_spark else environments.python_with("spark", options.cache)
if python != sys.executable:
    os.execv(python, [python, "-m", "benchmarks.functions", *sys.argv[1:]])
sys.exit(suite.run(options))
