"""Real Spark in one warm JVM, answering cases in the form that check_sql.py reads."""

import base64
import json
import subprocess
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
JAVA_OPTIONS = [
    *("-Xmx2g", "-Xmn400m", "-Xss16m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:ReservedCodeCacheSize=300m"),
    *("-Dfile.encoding=UTF-8", "-Duser.timezone=UTC", "-Dio.netty.tryReflectionSetAccessible=true"),
    *(
        f"--add-opens=java.base/{package}=ALL-UNNAMED"
        for package in "java.lang java.lang.invoke java.net java.nio java.util sun.nio.ch sun.util.calendar".split()
    ),
]


class Spark:
    """Starts on the first question. Use it in a `with`."""

    def __init__(self):
        self.scratch = tempfile.TemporaryDirectory()

    @cached_property
    def process(self):
        import pyspark

        jars, source = Path(pyspark.__file__).parent / "jars" / "*", Path(__file__).with_name("SparkAnswers.java")
        settings = [f"-D{name}={value}" for name, value in SETTINGS.items()]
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
        parts = [case["sql"]] if case["sql"].upper().startswith("BEGIN") else statements(case["sql"])
        reply = self.exchange({"statements": parts, "conf": conf})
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
