"""Runs Python programs with `headrace submit`."""

import json
import sys
import textwrap

from harness import ROOT

VARIABLES = {"PYSPARK_PYTHON": sys.executable, "PYTHONPATH": ROOT / "python"}
PROLOGUE = """\
import json, os, sys, time
from pyspark.sql import SparkSession, functions as F
spark = SparkSession.builder.getOrCreate()
def tell(name, value): print("told", json.dumps([name, value], default=str), flush=True)
def failure(action):
    try: action()
    except Exception as error: return f"{type(error).__name__}: {error}"
"""


def write(headrace, source, prologue=PROLOGUE):
    (headrace.cwd / "job.py").write_text(prologue + textwrap.dedent(source))
    return "job.py"


def run(headrace, source, *flags, arguments=(), env=None, prologue=PROLOGUE, **options):
    program = write(headrace, source, prologue)
    return headrace.run("submit", *flags, program, *arguments, env=VARIABLES | (env or {}), **options)


def told(done):
    """What the program passed to `tell`, by name."""
    return dict(json.loads(line[5:]) for line in done.stdout.splitlines() if line.startswith("told "))
