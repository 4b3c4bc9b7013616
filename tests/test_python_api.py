"""The `headrace` package, from the checkout and from a wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import programs
import pytest
from harness import BINARY, ROOT, environment

FLOW = """
import pyarrow as pa
from headrace.flow import Flow, FlowInput
from headrace.tasks.duckdb import DuckDBTask
task = DuckDBTask().add_sql("SELECT sum(n) AS total FROM __THIS__")
print(Flow("total", FlowInput(pa.table({"n": [1, 2]}), "source"), tasks=[task]).run()["total"][0])
"""


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_programs_in_seeknals_style(headrace):
    variables = environment(HEADRACE_BIN=BINARY, HEADRACE_MASTER=headrace.master)
    output(
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        ROOT / "tests" / "flow_programs.py",
        env=variables,
    )


def test_a_submitted_program_runs_flows_in_its_own_session(embedded):
    done = programs.run(
        embedded, FLOW + "tell('views', spark.catalog.listTables())", env={"HEADRACE_BIN": "/no/binary"}
    )
    assert done.stdout.splitlines() == ["3", 'told ["views", []]']


@pytest.fixture
def wheel():
    if "HEADRACE_WHEEL" not in os.environ:
        pytest.skip("scripts/test builds the wheel, and names it in HEADRACE_WHEEL")
    return Path(os.environ["HEADRACE_WHEEL"]).resolve()


def test_the_wheel_is_the_whole_install(wheel, tmp_path):
    venv, work = tmp_path / "venv", tmp_path / "work"
    shutil.copytree(ROOT / "tests" / "cases" / "pyspark" / "python_udfs", work)
    try:
        output(sys.executable, "-m", "venv", "--without-pip", venv)
        pins = ROOT / "tests" / "requirements.txt"
        output(
            sys.executable,
            "-m",
            "pip",
            "--python",
            venv / "bin" / "python",
            "install",
            "--no-compile",
            "-c",
            pins,
            wheel,
        )
        # Nothing is on the path, so there is no other Python, no other binary and no JVM.
        options = {"cwd": work, "env": {"PATH": str(work), "TZ": "UTC"}}
        assert output(venv / "bin" / "python", "-c", FLOW, **options) == "3\n"
        output(venv / "bin" / "headrace", "submit", "job.py", "out", **options)
        assert sorted(os.listdir(work / "out")) == ["scored", "shifts", "spread", "z_scores"]
    finally:
        shutil.rmtree(venv, ignore_errors=True)
