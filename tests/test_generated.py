"""A short run of the comparison with real Spark, embedded and on a cluster."""

import subprocess
import sys

from harness import BINARY, ROOT, environment


def test_random_expressions_and_queries_agree_with_spark(tmp_path):
    sizes = ["--seed", "1", "--expressions", "500", "--queries", "20"]
    command = [sys.executable, ROOT / "tests/tools/compare_with_spark.py", "--bin", BINARY, *sizes, "--cluster"]
    done = subprocess.run([*command, "--cache", tmp_path], env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
