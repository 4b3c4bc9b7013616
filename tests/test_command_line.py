"""The `headrace` command as its users call it."""

import json
import os
import pty
import select
import signal
import subprocess
import time

import pyarrow.parquet as pq
import pytest

ROW = "SELECT 1 AS id, 'a,\"b\"' AS text, CAST(NULL AS INT) AS nothing, array(1.5) AS list, DATE '2024-02-29' AS day"
ENDLESS = "SELECT max(sha2(CAST(id AS STRING), 512)) FROM range(100000000000)"


def test_results_go_to_stdout_in_each_format(headrace):
    table = headrace.run("sql", "-e", ROW)
    assert table.stdout.splitlines()[1::2] == [
        "|id |text |nothing|list |day       |",
        '|1  |a,"b"|NULL   |[1.5]|2024-02-29|',
    ]
    assert "printed 1 row" in table.stderr
    csv = headrace.run("sql", "-e", ROW, "--format", "csv").stdout
    assert csv == 'id,text,nothing,list,day\n1,"a,""b""",,[1.5],2024-02-29\n'
    lines = headrace.run("sql", "-e", ROW, "--format", "json").stdout
    assert json.loads(lines) == {"id": 1, "text": 'a,"b"', "nothing": None, "list": [1.5], "day": "2024-02-29"}


def test_a_large_result_arrives_whole_and_in_order(headrace):
    ids = headrace.sql("SELECT id, repeat('x', 40) AS pad FROM range(1000000) ORDER BY id DESC")["id"]
    assert ids.to_pylist() == list(range(999_999, -1, -1))


def test_a_script_takes_parameters_as_values_and_writes_its_last_result(headrace):
    script = "SET n=3;\nCREATE TEMP VIEW v AS SELECT id FROM range(${n});\nSELECT id, '${who}' AS a, :who AS b FROM v;"
    (headrace.cwd / "job.sql").write_bytes(script.replace("\n", "\r\n").encode("utf-8-sig"))
    done = headrace.run("submit", "job.sql", "--param", "who=O'Neil; --", "--output", "out")
    assert "wrote 3 rows in" in done.stderr
    rows = pq.read_table(headrace.cwd / "out").sort_by("id").to_pylist()
    assert rows == [{"id": n, "a": "O'Neil; --", "b": "O'Neil; --"} for n in range(3)]


def test_explain_prints_stages_and_writes_nothing(headrace):
    (headrace.cwd / "job.sql").write_text("SELECT id % 3, count(*) FROM range(10000000) GROUP BY 1")
    stages = headrace.run("submit", "job.sql", "--output", "out", "--explain").stdout
    assert ("Stage 2 of 2" if headrace.master else "Stage 1 of 1") in stages
    assert [path.name for path in headrace.cwd.iterdir()] == ["job.sql"]


def test_a_spark_submit_line_runs_and_lists_what_has_no_effect(embedded):
    (embedded.cwd / "job.sql").write_text("SELECT 1 / 0 AS x, current_timezone() AS zone")
    (embedded.cwd / "spark.conf").write_text("# tuned\nspark.sql.ansi.enabled   false\nspark.serializer=Kryo\n")
    flags = ["--master", "local[1]", "--driver-memory", "8g", "--verbose", "--properties-file", "spark.conf"]
    done = embedded.run("submit", *flags, "job.sql", "--format", "csv", env={"TZ": "Asia/Jakarta"})
    assert done.stdout == "x,zone\n,Asia/Jakarta\n"
    assert "no effect: --driver-memory, --verbose, spark.serializer." in done.stderr


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["sql", "-e", "SELECT 1 / 0"], 1, "[DIVIDE_BY_ZERO]"),
        (["sql", "-e", "SET spark.hadoop.fs.s3a.endpoint=x"], 2, "CANNOT_MODIFY_CONFIG"),
    ],
)
def test_errors_have_sparks_class_and_a_status(embedded, words, status, message):
    assert message in embedded.run(*words, status=status).stderr


def test_set_hides_secrets(embedded):
    shown = embedded.run("sql", "-e", "SET", conf={"spark.hadoop.fs.s3a.secret.key": "hush"}).stdout
    assert "spark.hadoop.fs.s3a.secret.key" in shown
    assert "hush" not in shown


class Terminal:
    def __init__(self, headrace, *words):
        self.fd, device = pty.openpty()
        self.process = headrace.start(*words, env={"TERM": "xterm"}, stdin=device, stdout=device, stderr=device)
        os.close(device)

    def expect(self, text):
        seen, deadline = "", time.monotonic() + 60
        while text not in seen:
            assert select.select([self.fd], [], [], max(0, deadline - time.monotonic()))[0], seen
            seen += os.read(self.fd, 1).decode(errors="replace")

    def type(self, line):
        self.expect("> ")
        os.write(self.fd, line.encode() + b"\r")


def test_the_shell_keeps_its_session_through_errors_and_interrupts(headrace):
    shell = Terminal(headrace, "sql")
    try:
        shell.type("CREATE TEMP VIEW v AS")
        shell.type("SELECT 6 * 7 AS answer;")
        shell.expect("Done in")
        shell.type("SELECT nope;")
        shell.expect("UNRESOLVED_COLUMN")
        shell.type(ENDLESS + ";")
        shell.expect("Stage 1/")
        shell.expect(" rows")
        shell.process.send_signal(signal.SIGINT)
        shell.expect("cancelled")
        shell.type("SELECT * FROM v;")
        shell.expect("|42    |")
        shell.type("exit")
        assert shell.process.wait(30) == 0
    finally:
        shell.process.kill()


def test_an_interrupted_write_leaves_nothing(embedded):
    (embedded.cwd / "job.sql").write_text("SELECT sha2(CAST(id AS STRING), 512) AS h FROM range(100000000000)")
    job = embedded.start("submit", "job.sql", "--output", "out", stdout=subprocess.DEVNULL)
    while job.poll() is None and not list(embedded.cwd.glob(".*/**/*.parquet*")):
        time.sleep(0.02)
    job.send_signal(signal.SIGINT)
    job.communicate(timeout=30)
    assert job.returncode == 130
    assert [path.name for path in embedded.cwd.iterdir()] == ["job.sql"]
