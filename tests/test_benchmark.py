"""The benchmark at a tiny size, with the engines that need no environment of their own."""

import json
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from harness import BINARY, ROOT, environment

sys.path.insert(0, str(ROOT))
from benchmarks import plot
from benchmarks.answers import fingerprint
from benchmarks.options import MATRIX


@pytest.mark.parametrize(("choice", "jobs"), [("--data=numbers", 18), ("--data=strings", 18), ("--suite=tables", 15)])
def test_every_kind_gives_duckdbs_answer(tmp_path, choice, jobs):
    options = ["--rows", "30k", choice, "--memory", "4", "--cache", tmp_path, "--json", tmp_path / "out.json"]
    engines = ["--engines", "duckdb,delta-rs,headrace-cluster,headrace", "--bin", BINARY]
    command = [sys.executable, "-m", "benchmarks", *options, *engines]
    done = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Every answer is right." in done.stdout
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert len(results) == jobs
    assert all(result["seconds"] > 0 and result["fault"] is None for result in results)


@pytest.mark.parametrize(
    ("changed", "fault"),
    [
        ("SELECT id::INT AS id, x * (1 + 1e-13) AS x FROM t ORDER BY id DESC", None),
        ("SELECT id, x AS y FROM t", "columns"),
        ("SELECT * FROM t WHERE id > 0", "rows"),
        ("SELECT greatest(id, 1) AS id, x FROM t", "keys"),
        ("SELECT id, nullif(x, 0) AS x FROM t", "NULLs"),
        ("SELECT id, x + (id = 7)::INT * 0.01 AS x FROM t", "fractional"),
        ("SELECT id, (99999 - id) / 7 AS x FROM t", "fractional"),
    ],
)
def test_fingerprints_notice_one_wrong_row(changed, fault):
    with duckdb.connect() as db:
        db.execute("CREATE TABLE t AS SELECT range AS id, range / 7 AS x FROM range(100000)")
        difference = fingerprint(db.sql(changed)).difference_from(fingerprint(db.sql("SELECT * FROM t")))
    assert difference is None if fault is None else fault in difference


def test_tpch_gives_duckdbs_answers(tmp_path):
    # The queries come from Sail's environment, which is kept between runs.
    (tmp_path / "environments").symlink_to(kept_environments())
    options = ["--suite", "tpch", "--scale", "0.1", "--memory", "4", "--cache", tmp_path, "--bin", BINARY]
    engines = "headrace-cluster,headrace,headrace-pyspark"
    command = [sys.executable, "-m", "benchmarks", *options, "--engines", engines]
    done = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "| q22 " in done.stdout


def test_the_matrix_gives_duckdbs_answers_and_reruns_a_part(tmp_path):
    def run(*choice):
        options = ["--rows", "1k", "--memory", "4", "--cache", tmp_path, "--json", tmp_path / "out.json", "--update"]
        command = [sys.executable, "-m", "benchmarks", "--suite", "matrix", "--bin", BINARY, *options, *choice]
        done = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return [line for line in done.stdout.splitlines() if " 1,000 |" in line]

    assert len(run("--engines", "headrace")) == len(MATRIX)
    doors = "headrace,headrace-sql,headrace-pyspark,headrace-python,headrace-cluster-project"
    assert len(run("--engines", doors, "--kinds", "base")) == len(MATRIX) + 4


def test_the_plot_shows_the_benchmark_pages_figures():
    assert plot.PLOT.read_text() == plot.draw(plot.PAGE.read_text()), "run `python3 -m benchmarks.plot`"


def kept_environments():
    folder = Path.home() / ".cache/headrace/bench/environments"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def test_the_smallest_jobs_are_timed():
    command = [sys.executable, "-m", "benchmarks.startup", "--bin", BINARY, "--repeat", "1", "--without-spark"]
    done = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [float(line.split("|")[2]) > 0 for line in done.stdout.splitlines()[2:]] == [True] * 3
