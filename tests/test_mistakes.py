"""Ordinary mistakes. Each message must name the cause, and say what to do."""

import shlex
import shutil
import socket
import sys

import pytest
from harness import TOKEN, Cluster, wait_until
from services import ACCESS_KEY, SECRET_KEY
from shell import Shell

ORDERS = "name: t\ninput: {kind: csv, value: orders.csv, options: {header: true}}\n"
EXAMPLE = "examples/customer_spend"
SELECT = "headrace sql -e 'SELECT 1'"


def submit(name, text, options=""):
    return f"printf %s {shlex.quote(text)} > {name}; headrace submit {options} {name}"


def flow(text, options=""):
    return submit("flow.yaml", text + "\n", options)


def given(text):
    return flow(f"name: t\ninput:{text}")


def stage(text):
    return flow(f"{ORDERS}tasks:\n- stages:\n  - {text}")


def sql(text):
    return submit("job.sql", text)


# What the user types, the exit status, and then the cause and the remedy.
MISTAKES = [
    # The command line
    ("headrace sumbit flow.yaml", 2, "sumbit", "'submit'"),
    ("headrace flow.yaml", 2, "unrecognized subcommand", "run `headrace submit flow.yaml`"),
    ("headrace run flow.yaml", 2, "takes no file", "`headrace submit flow.yaml`"),
    (f"headrace submit {EXAMPLE}", 2, "is a folder", "Name a Flow"),
    ("headrace submit orders.csv", 2, "is not a job's file", "a SQL script (.sql)"),
    (f"headrace submit {EXAMPLE}/flow.yml", 2, "Cannot read", "Did you mean `flow.yaml`?"),
    (f"headrace submit {EXAMPLE}/spent.py", 2, "Cannot read", "Did you mean `spend.py`?"),
    ("headrace submit s3://lake/job.py", 2, "Cannot read", "Copy it to this machine"),
    (f"headrace submit {EXAMPLE}/spend.sql since=2024", 2, "since=2024", "--param NAME=VALUE"),
    (f"headrace submit {EXAMPLE}/spend.sql", 2, "`:since` has no value", "--param NAME=VALUE"),
    (f"headrace submit {EXAMPLE}/spend.sql --date 20240101", 2, "select a Flow's input", "--param"),
    ("cd examples; headrace submit customer_spend/flow.yaml", 2, "PATH_NOT_FOUND", "starts at the working folder"),
    ("headrace sql 'SELECT 1'", 2, "SELECT 1", "in quotes after -e"),
    ("headrace sql -e SELECT 1", 2, "unexpected argument", "in quotes after -e"),
    (f"{SELECT} --fromat csv", 2, "--fromat", "'--format'"),
    (f"{SELECT} --format parquet", 2, "parquet", "table, csv, json, arrow"),
    (f"{SELECT} --output out", 2, "--output", "headrace submit FILE.sql --output DIR"),
    (f"{SELECT} --memory 1.5g", 2, "1.5g", "such as 512m or 4g"),
    # Settings
    (f"{SELECT} --conf spark.sql.ansi.enabled", 2, "--conf", "NAME=VALUE"),
    (f"{SELECT} --conf spark.sql.ansi.enabled=no", 2, "not `no`", "true or false"),
    (f"{SELECT} --conf spark.sql.ansi.enable=false", 2, "does not support", "mean `spark.sql.ansi.enabled`?"),
    (f"{SELECT} --conf spark.sql.legacy.timeParserPolicy=LEGACY", 2, "only with the value", "Leave it out if"),
    (f"{SELECT} --conf sprak.sql.ansi.enabled=false", 0, "only defines a variable", "`spark.sql.ansi.enabled`?"),
    (f"{SELECT} --conf fs.s3a.endpoint.region=x", 0, "only defines", "`spark.hadoop.fs.s3a.endpoint.region`?"),
    (f"{SELECT} --conf spark.sql.session.timeZone=Mars", 2, "`Mars` is invalid", "America/Los_Angeles"),
    # Spark's command lines
    ("headrace spark-submit --master yarn job.py", 2, "spark-submit", "write `headrace submit` in place of"),
    ("headrace submit /opt/spark/bin/spark-submit job.py", 2, "job.py", "write `headrace submit` in place of"),
    ("headrace submit --master yarn --num-executors 4 job.py", 2, "`yarn` is not", "headrace://HOST:PORT"),
    ("headrace submit --class a.Main app.jar 1", 2, "no JVM", "Submit PySpark, SQL or a Flow"),
    ("headrace submit app.jar --its-own-flag", 2, "no JVM", "Submit PySpark, SQL or a Flow"),
    ("headrace submit --files a.conf job.py", 2, "--files is not supported", "submitter's folder"),
    (f"{SELECT} --hivevar a=1", 2, "--hivevar", "--param NAME=VALUE"),
    (f"{SELECT} --driver-memory 2g", 0, "--driver-memory", "no effect"),
    # Clusters
    (f"{SELECT} --master headrace://$CLOSED", 2, "Cannot read the cluster's token", "Start the scheduler"),
    (f"HEADRACE_TOKEN=wrong {SELECT} --master headrace://$CLOSED", 1, "Nothing answers", "Start `headrace scheduler`"),
    (f"HEADRACE_TOKEN=wrong {SELECT} --master $MASTER", 2, "refused the token", "HEADRACE_TOKEN"),
    ("HEADRACE_TOKEN=wrong headrace executor --master $MASTER", 2, "refused the token", "HEADRACE_TOKEN"),
    ("HEADRACE_TOKEN=$TOKEN headrace jobs status 12 --master $MASTER", 2, "no job `12`", "headrace jobs list"),
    ("headrace jobs list --master $MASTER --tls-dir tls --token-file x", 2, "tls/ca.crt", "headrace certs"),
    (f"headrace submit {EXAMPLE}/flow.yaml --deploy-mode cluster", 2, "--deploy-mode", "needs --master"),
    ("headrace executor", 2, "needs its scheduler's address", "--master headrace://"),
    ("headrace scheduler --port ${MASTER##*:} --http-port 0", 2, "already in use", "Choose another --port"),
    ("headrace scheduler --port 0 --http-port ${MASTER##*:}", 2, "already in use", "Choose another --http-port"),
    ("headrace scheduler --bind node1", 2, "expected an IP address", "--advertise"),
    # Python
    (f"PYSPARK_PYTHON=python9 headrace submit {EXAMPLE}/spend.py", 2, "Cannot start `python9`", "PYSPARK_PYTHON"),
    (f"PYSPARK_PYTHON=bare-python headrace submit {EXAMPLE}/spend.py", 2, "lacks PySpark", "pip install"),
    (submit("job.py", "import seeknal.flow"), 1, "No module named 'seeknal'", "Change `seeknal` to `headrace`"),
    (submit("job.py", "import our_helpers"), 1, "No module named 'our_helpers'", "--py-files"),
    # SQL
    (sql("SELECT 1;\nSELECT amont FROM VALUES (1) t(amount)"), 2, "statement 2, line 2, column 8", "mean `amount`?"),
    (sql("CREATE TABLE sales AS SELECT 1 a; FROM sale"), 2, "TABLE_OR_VIEW_NOT_FOUND", "mean `sales`?"),
    (sql("SELECT uper('a')"), 2, "no function named `uper`", "mean `upper`?"),
    (sql("SELEC 1"), 2, "Syntax error", "mean `SELECT`?"),
    (sql("SELECT id, FROM range(1)"), 2, "comma after the last item", "Remove it"),
    (sql("SELECT id, count(*) FROM range(1)"), 2, "neither grouped nor aggregated", "Add it to GROUP BY"),
    (sql("SELECT CAST('x' AS INT)"), 1, "[CAST_INVALID_INPUT]", "try_cast"),
    (sql("SELECT * FROM csv.`order.csv`"), 2, "does not exist", "mean `orders.csv`?"),
    (sql("SELECT * FROM csv.`hdfs:///a`"), 2, "cannot reach `hdfs://`", "s3://"),
    (sql("SELECT amount FROM csv.`orders.csv`"), 2, "no column named `amount`", "option `header`"),
    (sql("SELECT * FROM 'orders.csv'"), 2, "expected a table", "with backticks"),
    (sql("SELECT 1\nSELECT 2"), 2, "line 2, column 1", "semicolons"),
    (sql("SELECT \u2018a\u2019"), 2, "Syntax error", "straight quotes"),
    (sql("SELECT strftime(now(), '%Y')"), 2, "no function named `strftime`", "DuckDB's"),
    (sql("SELECT CAST(1 AS INTEGR)"), 2, "no data type", "mean `integer`?"),
    (sql("SELECT to_date('2024-01-01', 'YYYY-MM-DD')"), 1, "week-based", "the year is `yyyy`"),
    # YAML
    (given("\n\tkind: csv"), 2, "line 3", "Indent with spaces"),
    (given("\n  kind: csv\n   value: a"), 2, "line 4", "Check the indent"),
    (given("\n   kind: csv\n  value: a"), 2, "line 4", "Check the indent"),
    (given("\nkind: csv\nvalue: a"), 2, "line 3", "Indent `kind` under `input`"),
    (given("\n  kind:csv\n  value: a"), 2, "not valid YAML", "space after the colon on line 3"),
    (given("\n  kind: csv\n  value:a"), 2, "not valid YAML", "space after the colon on line 4"),
    (given(" {kind: csv, value: a\ntasks: []"), 2, "line 3", "Close each `{`"),
    (given("\n  value: *.csv"), 2, "line 3", "Put quotes around"),
    (given('\n  value: "data\\orders"'), 2, "line 3", "Use single quotes"),
    (stage("filter: 'paid' = status"), 2, "line 5", "Put quotes around"),
    (stage("sql: SELECT 'a: b'"), 2, "line 5", "Put quotes around"),
    (stage("sql: |\n    SELECT 1"), 2, "line 6", "text below a `|`"),
    (stage("add_column: {name: x, expr: coalesce(amount, 0)}"), 2, "a key with no value", "Put quotes around"),
    (flow(f"```yaml\n{ORDERS}```"), 2, "not valid YAML", "Delete the code fence"),
    (given("\n  value:\u00a0orders"), 2, "no-break space", "type an ordinary one"),
    # Flows
    (flow("nmae: t"), 2, "`nmae` is not known", "mean `name`?"),
    (given(" orders.csv"), 2, "must be a mapping", "input: {kind: csv, value:"),
    (given(" {value: orders.csv}"), 2, "cannot be found", "give its format as `kind`"),
    (given(" {value: data/orders.parquet}"), 2, "`value` on line 2", "give its format as `kind`"),
    (given(" {kind: cvs, value: orders.csv}"), 2, "`cvs` is not", "mean `csv`?"),
    (given(" {kind: csv, value: orders.csv, header: true}"), 2, "`header` is not known", "options: {header: true}"),
    (flow(ORDERS + "stages: [{filter: a}]"), 2, "Stages belong to a task", "tasks: [{"),
    (flow(ORDERS + "tasks:\n- filter: a"), 2, "`filter` is not known", "stages: [{filter:"),
    (flow(ORDERS + "tasks:\n  stages: []"), 2, "must be a list", "start each entry with `- `"),
    (stage("fliter: amount > 1"), 2, "task 1, stage 1", "mean `filter`?"),
    (stage("filter amount > 1"), 2, "must be a mapping", "- filter: amount > 0"),
    (stage("filter: amont > 1"), 2, "filter on line 5", "mean `amount`?"),
    (stage("filter: amount > {floor}"), 2, "Nothing binds", "--param floor=VALUE"),
    (stage("filter: amount > 1\n    select: [amount]"), 2, "`select` is not known", "each start with `- `"),
    (stage("drop: amount, status"), 2, "line 5", "drop: [amount, status]"),
    (stage("add_column: amount * 2"), 2, "must be a mapping", "{name: gross, expr:"),
    (stage("rename: [a, b]"), 2, "must be a mapping", "{old: new}"),
    (stage("sql: SELECT * FROM this"), 2, "cannot be found", "`__THIS__`"),
    (stage("className: FilterByExp"), 2, "not a stage class", "mean `FilterByExpr`?"),
    (stage("className: SQL\n    params:\n    statement: a"), 2, "`statement` is not known", "under `params`"),
    (flow(ORDERS, "--date 20240105"), 2, "no column named `date_id`", "`input_date_col`"),
    (flow(ORDERS, "--start-date 05/01/2024"), 2, "is not a date", "yyyy-MM-dd"),
    (flow(ORDERS + "output: {value: out}"), 0, "Nothing is written", "`kind: parquet`"),
    (flow(ORDERS + "output: {kind: csv, value: out, mode: overwite}"), 2, "`overwite`", "mean `overwrite`?"),
    (flow(ORDERS + f"output: {{kind: csv, value: {EXAMPLE}/data}}"), 2, "already exists", "mode `overwrite`"),
    (flow(ORDERS, "--output o") + "; headrace submit flow.yaml --output o", 2, "already exists", "or delete it"),
    # Projects and pipelines
    ("headrace submit examples/project", 2, "is a folder", "run `headrace apply`"),
    ("headrace submit examples/project/seeknal.yml", 2, "`input` is missing", "run `headrace apply`"),
    (flow("tables:\n\tlanding: {}", "--timeslice 2023-07-30"), 2, "line 2", "Indent with spaces"),
    ("headrace submit examples/medallion/pipeline.yaml", 1, "No file matches", "starts at the working folder"),
    ("headrace apply", 2, "no project here", "seeknal.yml"),
    ("cd examples/project; headrace repl -e 'FROM transform.spend'", 2, "no results yet", "`headrace apply`"),
    ("cd examples/project; headrace apply -n transform.spnd", 2, "transform.spnd", "mean `transform.spend`?"),
    ("cd examples/project; headrace promote dev", 2, "has no plan", "headrace plan dev"),
    ("headrace submit examples/medallion/pipeline.yaml --step claen", 2, "no step `claen`", "mean `clean`?"),
    ("headrace submit examples/timeslices/pipeline.yaml --timeslice 2023-07", 2, "not a timeslice", "2023-07-*"),
]

KEYS = f"AWS_ACCESS_KEY_ID={ACCESS_KEY} AWS_SECRET_ACCESS_KEY={SECRET_KEY}"
# The variables, the bucket, and then as above.
S3_MISTAKES = [
    ("", "lake", 2, "no credentials", "Set AWS_ACCESS_KEY_ID"),
    (KEYS.split()[0], "lake", 2, "no credentials", "AWS_SECRET_ACCESS_KEY"),
    (KEYS, "pond", 1, "`pond` does not exist", "Check its name"),
    (f"{KEYS} AWS_ENDPOINT_URL=http://$CLOSED", "lake", 1, "cannot be reached", "Check the endpoint"),
    (f"{KEYS}x", "lake", 1, "refused access", "Check the credentials"),
]


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("idle"), executors=0) as cluster:
        yield cluster


@pytest.fixture
def shell(tmp_path, idle):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{deaf.getsockname()[1]}"
        with Shell(tmp_path, MASTER=idle.master, TOKEN=TOKEN, CLOSED=closed) as started:
            shutil.copy(started.root / EXAMPLE / "data" / "orders.csv", started.root)
            started.install("bare-python", f'exec {shlex.quote(sys.executable)} -S "$@"')
            yield started


def check(done, status, cause, remedy):
    assert (done.returncode, cause in done.stderr, remedy in done.stderr) == (status, True, True), done.stderr


@pytest.mark.parametrize(("typed", "status", "cause", "remedy"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_a_mistake(shell, typed, status, cause, remedy):
    check(shell.run(typed), status, cause, remedy)


@pytest.mark.parametrize(("variables", "bucket", "status", "cause", "remedy"), S3_MISTAKES)
def test_a_mistake_with_s3(shell, s3, variables, bucket, status, cause, remedy):
    query = f"headrace sql -c headrace.store.retries=0 -e 'SELECT * FROM parquet.`s3://{bucket}/t`'"
    check(shell.run(f"AWS_ENDPOINT_URL={s3.endpoint} {variables} {query}"), status, cause, remedy)


def test_a_job_says_that_it_waits_for_an_executor(shell):
    shell.output(f"HEADRACE_TOKEN=$TOKEN headrace submit {EXAMPLE}/flow.yaml --master $MASTER 2> log &")
    log = shell.root / "log"
    wait_until(lambda: log.exists() and "Waiting for an executor. Start one with" in log.read_text())
