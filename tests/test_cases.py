"""The answers recorded from Spark and DuckDB, checked by the tools in `tools/`."""

import subprocess
import sys

import pytest
from harness import BINARY, ROOT, environment

CASES = ROOT / "tests" / "cases"


def check(tool, headrace, *words):
    master = ["--master", headrace.master] if headrace.master else []
    command = [sys.executable, ROOT / "tests" / "tools" / tool, "--bin", BINARY, *master, *words]
    done = subprocess.run(command, cwd=headrace.cwd, env=environment(), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_flows(headrace):
    check("check_flows.py", headrace, CASES / "flows")


@pytest.mark.parametrize("family", sorted(CASES.glob("sql/*.jsonl")), ids=lambda path: path.stem)
def test_sql(headrace, family):
    check("check_sql.py", headrace, "--jobs", "2", family)
