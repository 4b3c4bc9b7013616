"""A PySpark client of a cluster that has TLS and roots."""

import json
import subprocess
import sys

from harness import TOKEN, Headrace, environment
from services import free_port
from test_roots import OUTSIDE, Confined, write_table
from test_secrets import CLUSTERS_OWN, SECRET, leaks

PROGRAM = """
import json, sys
from pyspark.sql import SparkSession, functions as F

spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()

def attempt(code):
    try:
        return str(eval(code))
    except Exception as error:
        return str(error)

print(json.dumps([attempt(code) for code in sys.argv[2:]]))
"""
UDF = "spark.range(3).select(F.udf(lambda n: n + 1, 'long')('id').alias('n')).agg(F.sum('n')).first()[0]"


def run(folder, flags, *attempts):
    """What each expression gives or raises, and then all that the cluster shows."""
    port, tls = free_port(), folder / "tls"
    Headrace(folder).run("certs", tls)
    flags = ["--allow-root", folder / "root", *flags]
    flags = {"scheduler": [*flags, "--connect-port", port], "executor": flags}
    conf = {"lake.password": CLUSTERS_OWN, "spark.hadoop.fs.s3a.secret.key": CLUSTERS_OWN}
    variables = {"HEADRACE_TLS_DIR": tls, "PYSPARK_PYTHON": sys.executable}
    with Confined(folder / "cluster", flags, conf=conf, env=variables) as cluster:
        command = [sys.executable, "-c", PROGRAM, f"sc://localhost:{port}/;use_ssl=true;token={TOKEN}", *attempts]
        trust = environment(GRPC_DEFAULT_SSL_ROOTS_FILE_PATH=tls / "ca.crt")
        done = subprocess.run(command, env=trust, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stderr
        jobs = json.dumps(Headrace(folder, cluster.master, env=variables).jobs("list"))
        return *json.loads(done.stdout), jobs + cluster.log("scheduler") + cluster.log("executor0")


def test_a_session_is_confined_and_shows_no_secret(tmp_path):
    write_table(tmp_path / "root", "open")
    write_table(tmp_path / "closed", "closed")
    inside, read, written, udf, *shown = run(
        tmp_path,
        [],
        f"spark.read.parquet('{tmp_path}/root').first().v",
        f"spark.read.parquet('{tmp_path}/closed').first().v",
        f"spark.range(1).write.parquet('{tmp_path}/new')",
        UDF,
        "spark.conf.getAll",
        "spark.conf.get('spark.hadoop.fs.s3a.secret.key')",
        "spark.sql('SET').collect()",
        "spark.sql(\"SELECT '${spark.hadoop.fs.s3a.secret.key}'\").collect()",
        f"spark.read.option('password', '{SECRET}').csv('{tmp_path}/root/{SECRET}').collect()",
        f"spark.read.jdbc('jdbc:mysql://me:{SECRET}@db/x', 't').collect()",
    )
    assert inside == "open" and OUTSIDE in read and OUTSIDE in written and "--allow-udfs" in udf
    assert not leaks("\n".join(shown))


def test_udfs_run_once_allowed_and_inherit_no_credential(tmp_path):
    peek = "spark.range(1).select(F.udf(lambda _: __import__('os').getenv('HEADRACE_TOKEN'))('id')).first()[0]"
    assert run(tmp_path, ["--allow-udfs"], UDF, peek)[:2] == ("6", "None")
