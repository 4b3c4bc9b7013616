"""The benchmark of single functions: what it covers, and that its queries run."""

import json
import re
import subprocess
import sys

from harness import BINARY, ROOT, environment

sys.path.insert(0, str(ROOT))
from benchmarks.functions import suite

FUNCTIONS = set((ROOT / "functions/src/spark_functions.txt").read_text().split())
CALL = re.compile(r"\w+(?=\()|[-+*/%|&^~!<=>]+|\b(?:and|or|not|in|div|between|case|r?like|ilike|regexp)\b")


def called(sql):
    """Spark's functions and operators in a text, apart from its strings and its types' brackets."""
    return FUNCTIONS.intersection(CALL.findall(re.sub(r"'[^']*'|(array|map|struct)<.*>", "", sql.lower())))


def test_it_times_every_function_of_the_core_cases():
    cases = [json.loads(line) for file in ROOT.glob("tests/cases/sql/*.jsonl") for line in file.open()]
    wanted = {name for case in cases if "core" in case.get("tags", []) for name in called(case["sql"])}
    assert len(wanted) > 150
    assert wanted - {name for call, _ in suite.queries(1) for name in called(call)} == set()


def test_every_query_runs(tmp_path):
    options = ["--rows", "100", "--without-spark", "--cache", tmp_path, "--bin", BINARY]
    command = [sys.executable, "-m", "benchmarks.functions", *options]
    done = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == len(list(suite.queries(100)))


def test_only_fractions_may_differ():
    assert suite.agree("1.00000000001E10", "1.0E10")
    assert not suite.agree("100000000001", "100000000000")
    assert not suite.agree("1.001", "1.0")
    assert not suite.agree("NULL", "1.0")
