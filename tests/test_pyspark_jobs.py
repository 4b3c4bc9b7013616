"""Whole PySpark jobs, against what Spark wrote for them."""

import os
import subprocess
import sys

import pytest
from harness import BINARY, ROOT, environment
from programs import run, told

CASES = ROOT / "tests" / "cases" / "pyspark"
JOBS = sorted(job.parent.name for job in CASES.glob("*/job.py"))
# They use `arrow_udf`, which came in PySpark 4.1.
NEW_JOBS = {"udf_shapes", "udf_values"}
# They use methods that the Connect client of PySpark 3.5 lacks.
NEW_JOBS |= {"df_driver_logic", "df_nested_orders", "df_profiling", "df_self_joins", "df_views_and_caches"}
# It uses `Column.try_cast`.
FROM_4_0 = {"medallion_rules"}
# Folders that each hold an older client and are named for its version, separated by colons.
OLD_CLIENTS = [folder for folder in os.environ.get("OLD_PYSPARK_CLIENTS", "").split(":") if folder]


def check(jobs, *flags, **variables):
    only = [word for job in jobs for word in ("--only", job)]
    command = [sys.executable, ROOT / "tests" / "tools" / "check_jobs.py", "--bin", BINARY, *flags, *only, CASES]
    done = subprocess.run(command, env=environment(**variables), capture_output=True, text=True)
    assert f"passed {len(jobs)}/{len(jobs)}" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("job", JOBS)
def test_embedded(job):
    check([job])


@pytest.mark.parametrize("job", JOBS)
def test_on_a_cluster(job, cluster):
    check([job], "--master", cluster.master)


@pytest.mark.parametrize("client", OLD_CLIENTS, ids=os.path.basename)
def test_an_older_client(client):
    too_new = NEW_JOBS | (FROM_4_0 if "3.5" in os.path.basename(client) else set())
    check([job for job in JOBS if job not in too_new], PYTHONPATH=client)


@pytest.mark.parametrize("client", OLD_CLIENTS, ids=os.path.basename)
def test_a_frames_star_is_its_own_columns(client, embedded):
    source = """
        left, right = spark.range(1), spark.range(1).toDF("other")
        both = left.crossJoin(right)
        tell("columns", both.select(right["*"], left["*"]).columns)
    """
    assert told(run(embedded, source, env={"PYTHONPATH": client})) == {"columns": ["other", "id"]}
