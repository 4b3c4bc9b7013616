"""Real Spark in one warm JVM, which answers cases in the form that check_sql.py reads, and a cluster to compare."""

import base64
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from check_sql import DEFAULT_CONF, Garbled, declared_type, statements, table_rows

# Queries here are tiny, so compiling them costs more than running them.
SETTINGS = {
    "spark.master": "local[1]",
    "spark.app.name": "answers",
    "spark.ui.enabled": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.artifact.isolation.enabled": "false",
}
COMPILED = {"spark.sql.codegen.wholeStage": "true", "spark.sql.codegen.factoryMode": "FALLBACK"}
JAVA_OPTIONS = [
    *("-Xmx4g", "-Xmn400m", "-Xss16m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:ReservedCodeCacheSize=300m"),
    *("-Dfile.encoding=UTF-8", "-Duser.timezone=UTC", "-Dio.netty.tryReflectionSetAccessible=true"),
    *(
        f"--add-opens=java.base/{package}=ALL-UNNAMED"
        for package in "java.lang java.lang.invoke java.net java.nio java.util sun.nio.ch sun.util.calendar".split()
    ),
]


class Spark:
    """Starts on the first question. Use it in a `with`."""

    def __init__(self, settings=None):
        self.settings, self.scratch = SETTINGS | (settings or {}), tempfile.TemporaryDirectory()

    @cached_property
    def process(self):
        import pyspark

        jars, source = Path(pyspark.__file__).parent / "jars" / "*", Path(__file__).with_name("SparkAnswers.java")
        settings = [f"-D{name}={value}" for name, value in self.settings.items()]
        with open(Path(self.scratch.name, "log"), "w") as log:
            return subprocess.Popen(
                ["java", *JAVA_OPTIONS, *settings, f"-Djava.io.tmpdir={self.scratch.name}", "-cp", jars, source],
                cwd=self.scratch.name,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
            )

    def ask(self, case):
        """`columns` and `rows`, or `error` and `message`. The error is empty if Spark gives it no class."""
        conf = DEFAULT_CONF | {"spark.sql.ansi.enabled": "true"} | case.get("conf", {})
        reply = self.exchange({"statements": statements(case["sql"]), "conf": conf})
        if "OutOfMemoryError" in reply.get("message", ""):
            raise Garbled(reply["message"])
        if "error" in reply:
            return {"error": reply["error"], "message": reply["message"][:300]}
        from pyspark.sql.types import StructType

        columns = [[f.name, declared_type(f.dataType)] for f in StructType.fromJson(json.loads(reply["schema"]))]
        stream = base64.b64decode(reply["arrow"])
        try:
            return {"columns": columns, "rows": table_rows(pa.ipc.open_stream(stream).read_all()) if stream else []}
        except pa.ArrowException as error:
            raise Garbled(str(error)) from error

    def exchange(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"Spark stopped: {Path(self.scratch.name, 'log').read_text()[-2000:]}")
        return json.loads(line)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if "process" in vars(self):
            self.process.kill()
            self.process.communicate()
        self.scratch.cleanup()


class Answers:
    """Spark's answers, kept in a file."""

    def __init__(self, spark, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.spark, self.path = spark, path
        self.known = dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}

    def to(self, case, conf=None):
        """The case with its answer, or None if Spark has none that can be compared."""
        case = {key: case[key] for key in ("id", "tags", "sql")} | {"conf": case["conf"] | (conf or {})}
        key = hashlib.sha256(json.dumps([case["sql"], case["conf"]]).encode()).hexdigest()[:20]
        if key not in self.known:
            try:
                self.known[key] = self.spark.ask(case)
            except Garbled:
                self.known[key] = None
            with self.path.open("a") as file:
                print(json.dumps([key, self.known[key]]), file=file)
        answer = self.known[key]
        return case | answer if answer and answer.get("error") != "INTERNAL_ERROR" else None


def cluster_of(binary, folder, **options):
    """A new cluster, which this process's children can use. Use it in a `with`."""
    sys.path.append(str(Path(__file__).parent.parent))
    os.environ["HEADRACE_BIN"] = os.path.abspath(binary)
    from harness import TOKEN, Cluster

    os.environ["HEADRACE_TOKEN"] = TOKEN
    return Cluster(folder, **options)
