"""The `headrace` package, from the checkout and from a wheel."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import programs
import pytest
import tomllib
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
def wheel(tmp_path):
    """`HEADRACE_WHEEL`, or else one of the same layout around the binary under test, which takes no Rust build."""
    if given := os.environ.get("HEADRACE_WHEEL"):
        return Path(given).resolve()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = "".join(f"Requires-Dist: {package}\n" for package in project["dependencies"])
    platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    with zipfile.ZipFile(path := tmp_path / f"headrace-0-py3-none-{platform}.whl", "w") as archive:
        for file in (ROOT / "python").rglob("*.py"):
            archive.write(file, file.relative_to(ROOT / "python"))
        archive.write(BINARY, "headrace-0.data/scripts/headrace")
        archive.writestr("headrace-0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: headrace\nVersion: 0\n{needs}")
        archive.writestr("headrace-0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
        archive.writestr("headrace-0.dist-info/RECORD", "")
    return path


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
        for packed in tmp_path.glob("*.whl"):
            packed.unlink()
