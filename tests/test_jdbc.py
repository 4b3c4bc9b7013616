"""Spark's `jdbc` format, on a real PostgreSQL."""

import json
import random
import shutil
import signal
import subprocess
import time
from decimal import Decimal

import programs
import pytest
from databases import PASSWORD
from failover import Deployment, Etcd, finish
from harness import wait_until

# A column's type and value, and then the type and text that Spark 4.3 gives them when its JVM is in Jakarta.
TYPES = [
    ("int2", "1", "smallint", "1"),
    ("oid", "5", "decimal(20,0)", "5"),
    ("numeric", "1.1234567890123456785", "decimal(38,18)", "1.123456789012345679"),
    ("numeric(50,20)", "1.5", "decimal(38,8)", "1.50000000"),
    ("numeric(50,2)", "1.5", "decimal(38,0)", "2"),
    ("numeric(3,5)", "0.001", "decimal(5,5)", "0.00100"),
    ("money", "1234.5", "string", "$1,234.50"),
    ("char(4)", "'a'", "string", "a   "),
    ("varchar(4)", "'a'", "string", "a"),
    ("name", "'a'", "string", "a"),
    ("time", "'10:11:12.345678'", "timestamp", "1970-01-01 03:11:12.345"),
    ("timetz", "'10:11:12.345+02'", "timestamp", "1970-01-01 08:11:12.345"),
    ("interval", "'1 year 2 days 3 sec'", "string", "1 year 2 days 00:00:03"),
    ("bit(1)", "B'1'", "boolean", "true"),
    ("bit(4)", "B'0101'", "binary", "0101"),
    ("varbit", "B'01'", "string", "01"),
    ("inet", "'1.2.3.4'", "string", "1.2.3.4"),
    ("inet[]", "'{1.2.3.4}'", "array<string>", "[1.2.3.4]"),
    ("jsonb", """'{"b":1,"a":[1]}'""", "string", '{"a": [1], "b": 1}'),
    ("mood", "'x'", "string", "x"),
    ("mood[]", "'{x}'", "array<string>", "[x]"),
    ("pair", "ROW(NULL, NULL)", "string", "(,)"),
    ("int4range", "'[1,3)'", "string", "[1,3)"),
    ("int[][]", "'{{1,2},{3,4}}'", "array<array<int>>", "[[1, 2], [3, 4]]"),
    ("numeric(5,2)[]", "'{1.5}'", "array<decimal(5,2)>", "[1.50]"),
    ("numeric[]", "'{1.5}'", "array<decimal(38,18)>", "[1.500000000000000000]"),
    ("timestamp[]", "'{2024-01-01 10:00}'", "array<timestamp>", "[2024-01-01 03:00:00]"),
    ("char(3)[]", "'{a}'", "array<string>", "[a  ]"),
    ("price", "3", "decimal(6,1)", "3.0"),
    ("timestamp", "'2024-01-01 10:00'", "timestamp", "2024-01-01 03:00:00"),
    ("timestamp", "'infinity'", "timestamp", "9999-12-31 23:59:59.999"),
    ("date", "'infinity'", "date", "9999-12-31"),
    ("date", "'-infinity'", "date", "0001-01-03"),
    ("date", "'1500-01-01'", "date", "1500-01-01"),
    ("xml", "'<a/>'", "string", "<a/>"),
    ("point", "'(1,2)'", "string", "(1,2)"),
]


def test_types_are_sparks(embedded, postgres):
    postgres.run(
        "CREATE TYPE mood AS ENUM ('x'); CREATE TYPE pair AS (a int, b int); CREATE DOMAIN price AS numeric(6,1)"
    )
    postgres.run(f"CREATE TABLE t ({', '.join(f'c{n} {case[0]}' for n, case in enumerate(TYPES))})")
    postgres.run(f"INSERT INTO t VALUES ({', '.join(case[1] for case in TYPES)}); INSERT INTO t DEFAULT VALUES")
    shown = ", ".join(f"typeof(c{n}), string(c{n})" for n in range(len(TYPES)))
    place = {"env": {"TZ": "Asia/Jakarta"}, "conf": {"spark.sql.session.timeZone": "UTC"}}
    values, nulls = embedded.rows(f"{postgres.view()} SELECT {shown} FROM t", **place)
    assert list(zip(values[::2], values[1::2], strict=True)) == [case[2:] for case in TYPES]
    assert set(nulls[1::2]) == {None}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": "jdbc:mysql://127.0.0.1/x"}, "no mysql ones"),
        ({"url": "jdbc:postgresql://,/x"}, "list of them"),
        ({"prepareQuery": "WITH x AS (SELECT 1)"}, "`preparequery`"),
        ({"partitionColumn": "a"}, "all or none"),
        ({"password": "hush-wrong"}, "password authentication failed"),
        ({"dbtable": "nothing"}, "TABLE_OR_VIEW_NOT_FOUND"),
        ({"query": "SELECT 'NaN'::numeric AS n"}, "`n` holds NaN"),
        ({"query": "SELECT 1e20::numeric AS n"}, "`n` holds a value that is too large"),
        ({"query": "SELECT ARRAY[ARRAY[1]] AS n"}, "dimensions"),
        ({"query": "SELECT 1 AS a) AS q; DROP TABLE t; SELECT * FROM (SELECT 1"}, "multiple commands"),
        ({"query": "SELECT true AS b", "customSchema": "b DATE"}, "`customSchema` cannot read `b`"),
    ],
)
def test_what_cannot_be_read_is_named(embedded, postgres, options, message):
    postgres.run("CREATE TABLE t (a int)")
    error = embedded.error(f"{postgres.view(**options)} SELECT * FROM t")
    assert message in error and "hush" not in error


@pytest.mark.parametrize("rest", ["hush", "hush=last"])
def test_no_part_of_a_password_is_named_as_an_option(embedded, postgres, rest):
    error = embedded.error(postgres.view(url=f"{postgres.url}?password=first&{rest}") + " SELECT * FROM t")
    assert "URL is malformed" in error and "hush" not in error


def test_random_values_cross_unchanged_both_ways(headrace, postgres):
    """Headrace copies a table, and PostgreSQL compares the two."""
    chance = random.Random(5)
    shapes = [
        (38, 0),
        (38, 38),
        (1, 1),
        (9, 4),
        *((p := chance.randint(2, 38), chance.randint(0, p)) for _ in range(10)),
    ]

    def decimal(precision, scale):
        digits = "".join(chance.choices(chance.choice(["0123456789", "09", "0001"]), k=chance.randint(1, precision)))
        return Decimal(f"{chance.choice('+-')}{digits}e-{scale}")

    def text():
        return "".join(chance.choices("a'\"\\\t\n,{}é漢🙂 ", k=chance.choice([0, 1, 12, 13, 200])))

    def moment():
        return f"{chance.randint(1, 9999):04}-02-28 23:59:59.{chance.randint(0, 999999):06}"

    makers = {f"numeric({p},{s})": lambda p=p, s=s: decimal(p, s) for p, s in shapes} | {
        "bool": lambda: chance.random() < 0.5,
        "int2": lambda: chance.randint(-(2**15), 2**15 - 1),
        "int4": lambda: chance.randint(-(2**31), 2**31 - 1),
        "int8": lambda: chance.choice([-(2**63), 2**63 - 1, chance.getrandbits(40)]),
        "float4": lambda: chance.choice(["NaN", "-0", "Infinity", str(chance.random())]),
        "float8": lambda: chance.choice(["NaN", "-Infinity", "5e-324", str(chance.random())]),
        "text": text,
        "bytea": lambda: chance.randbytes(chance.randint(0, 20)),
        "date": moment,
        "timestamp": moment,
        "timestamptz": moment,
        "text[]": lambda: [chance.choice([None, text()]) for _ in range(chance.randint(0, 3))],
        "int8[][]": lambda: chance.choice(["{}", "{{1,NULL,3},{4,5,6}}", "{{7}}"]),
    }
    postgres.run(f"CREATE TABLE t ({', '.join(f'c{n} {name}' for n, name in enumerate(makers))})")
    row = "(" + ", ".join(["%s"] * len(makers)) + ")"
    values = [None if chance.random() < 0.1 else make() for _ in range(300) for make in makers.values()]
    postgres.run(f"INSERT INTO t VALUES {', '.join([row] * 300)}", *values)
    view = postgres.view(preferTimestampNTZ="true")
    headrace.run("sql", "-e", f"{view} CREATE TABLE copy {postgres.using(dbtable='u')} AS SELECT * FROM t")
    assert postgres.run("SELECT u::text FROM u ORDER BY 1") == postgres.run("SELECT t::text FROM t ORDER BY 1")
    assert headrace.rows("SELECT count(*) FROM copy") == [(300,)]
    assert "hush" not in headrace.run("sql", "-e", "DESCRIBE EXTENDED copy; DROP TABLE copy").stdout
    assert postgres.run("SELECT count(*) FROM u") == [(300,)]


SENT = [
    *("i > 2", "i IN (1, 3, 5, 7, 9) OR i IS NULL", "NOT (i = 2)", "b", "NOT b", "n >= 1.25", "n = -0.5", "f IS NULL"),
    *("s = 'a'", "s < 'a'", "s >= 'é'", "s <> 'A'", "s NOT IN ('a', 'b', 'c', 'd')", r"s = 'x\'; DROP TABLE t; --\\'"),
    *("d < DATE '2024-01-02'", "z >= TIMESTAMP '2024-01-01 10:00:00'", "w > TIMESTAMP '2024-01-01 10:00:00'"),
]
KEPT = ["f > 1", "f = double('NaN')", "f = 0", "c = 'a'", "e > 'low'", "u = 0.1", "s LIKE 'a%'", "i IN (1, NULL)"]


def test_a_filter_is_sent_only_if_it_means_the_same(embedded, postgres):
    postgres.run("""
        CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TYPE level AS ENUM ('low', 'high');
        CREATE TABLE t (i int2, b bool, n numeric(5,2), f float8, s text COLLATE blind, d date, z timestamptz,
                        w timestamp, c char(3), e level, u numeric);
        INSERT INTO t VALUES
          (1, true, 1.25, 'NaN', 'a', '2024-01-01', '2024-01-01 10:00+07', '2024-01-01 10:00', 'a', 'low', 0.1),
          (2, false, -0.5, '-0', 'A', '2024-01-02', '2024-01-01 09:59+07', '2024-01-01 10:01', 'b', 'high', 0.1000000000000000000001),
          (3, true, 9, 2, 'é', '0100-01-01', '2024-01-01 10:00+00', '2024-01-01 04:00', 'a  ', 'high', 1),
          (4, NULL, 0, 1, 'B', NULL, NULL, NULL, NULL, NULL, NULL),
          (NULL, NULL, NULL, NULL, E'x''; DROP TABLE t; --\\\\', NULL, NULL, NULL, NULL, NULL, NULL)""")
    query = " UNION ALL ".join(f"SELECT {n} AS test, i FROM t WHERE {test}" for n, test in enumerate(SENT + KEPT))
    zone = {"env": {"TZ": "Asia/Jakarta"}}
    sent, kept = (embedded.rows(postgres.view(pushDownPredicate=flag) + query, **zone) for flag in ("true", "false"))
    assert sorted(sent, key=repr) == sorted(kept, key=repr)
    assert {test for test, _ in sent} >= set(range(len(SENT)))
    plan = embedded.rows(f"{postgres.view()} EXPLAIN {' UNION ALL '.join(f'SELECT i FROM t WHERE {t}' for t in SENT)}")[
        0
    ][0]
    assert plan.count("columns=[i], filters=") == len(SENT) and "FilterExec" not in plan and "hush" not in plan


def test_a_sent_filter_compares_infinity_itself(embedded, postgres):
    """Spark does not test the rows of a filter that it has sent."""
    postgres.run("CREATE TABLE t AS SELECT date 'infinity' AS d")
    query = "SELECT count(*) FROM t WHERE d = DATE '9999-12-31'"
    counts = [embedded.rows(postgres.view(pushDownPredicate=flag) + query) for flag in ("true", "false")]
    assert counts == [[(0,)], [(1,)]]


def test_saving_as_a_table_leaves_the_database_alone(embedded, postgres):
    postgres.run("CREATE TABLE t AS SELECT 1 AS n")
    embedded.run("sql", "-e", f"CREATE TABLE a {postgres.using(dbtable='t')}")
    (embedded.cwd / "job.py").write_text("""
from pyspark.sql import SparkSession
try:
    SparkSession.builder.getOrCreate().range(3).write.mode("overwrite").saveAsTable("a")
except Exception as error:
    assert "is a `jdbc` table" in str(error), error
""")
    embedded.run("submit", "job.py")
    assert postgres.run("TABLE t") == [(1,)]


def test_ranges_leave_no_row_out(headrace, postgres):
    postgres.run(
        "CREATE TABLE t AS SELECT nullif(n, 7) AS n, date '2024-01-01' + n AS d FROM generate_series(-5, 99) n"
    )
    views = [
        postgres.view("a", dbtable="T", partitionColumn="N", lowerBound=10, upperBound=50, numPartitions=7),
        postgres.view(
            "b",
            dbtable="(SELECT * FROM t) x",
            partitionColumn="d",
            lowerBound="2024-01-10",
            upperBound="2024-01-13",
            numPartitions=9,
        ),
        postgres.view("c", query="SELECT * FROM t -- all\n;", customSchema="n BIGINT, d STRING"),
    ]
    query = " UNION ALL ".join(f"SELECT count(*), sum(n), count(DISTINCT d) FROM {name}" for name in "abc")
    assert headrace.rows("".join(views) + query) == [(105, sum(range(-5, 100)) - 7, 105)] * 3
    wait_until(lambda: postgres.sessions() == 0)


def test_slices_share_a_snapshot(headrace, postgres):
    """The first slice to connect passes, and the other waits while rows move from the table's start to its end."""
    postgres.run("CREATE TABLE t AS SELECT n FROM generate_series(0, 99) n; CREATE SEQUENCE turn")
    setup = "SELECT pg_advisory_xact_lock(1) WHERE nextval('turn') > 1"
    view = postgres.view(partitionColumn="n", lowerBound=0, upperBound=100, numPartitions=2, sessionInitStatement=setup)
    with postgres.holding("SELECT pg_advisory_xact_lock(1); UPDATE t SET n = 1000 - n"):
        words = ("sql", "-e", f"{view} SELECT count(*), max(n) FROM t", "--format", "csv")
        client = headrace.start(*words, conf={"spark.sql.shuffle.partitions": 2})
        wait_until(lambda: postgres.sessions("wait_event = 'advisory'") or client.poll() is not None)
    assert finish(client)[0].split()[-1] == "100,99"


def test_a_large_table_is_read_by_its_pages(headrace, postgres):
    postgres.run(
        "CREATE TABLE t WITH (fillfactor = 10) AS SELECT n, repeat('x', 500) AS s FROM generate_series(1, 4500) n"
    )
    postgres.run(f"ALTER DATABASE {postgres.name} SET log_statement = 'all'", user="admin")
    query = f"{postgres.view()} SELECT count(*), sum(n) FROM t"
    assert headrace.rows(query, conf={"spark.sql.shuffle.partitions": 2}) == [(4500, 4500 * 4501 // 2)]
    assert "ctid >= '(2250,0)'" in (postgres.folder / "log").read_text()
    wait_until(lambda: postgres.sessions() == 0)


def test_dataframes(headrace, postgres):
    postgres.run("""CREATE TABLE kept (id int PRIMARY KEY, "Key" uuid, doc jsonb, note varchar(3) DEFAULT 'new')""")
    source = f"""
        url, login = {postgres.url!r}, dict(user="etl", password={PASSWORD!r}, driver="org.postgresql.Driver")
        ids = lambda table, **more: sorted(row.id for row in spark.read.jdbc(url, table, properties=login, **more).collect())
        spark.range(3).write.jdbc(url, "T", properties=login)
        tell("error", failure(lambda: spark.range(9).write.jdbc(url, "t", properties=login)))
        spark.range(9).write.jdbc(url, "t", "ignore", login)
        spark.range(3, 5).coalesce(1).write.jdbc(url, "t", "append", login)
        tell("appended", ids("t"))
        tell("predicates", ids("t", predicates=["id < 2", "id = 1 OR id = 4"]))
        tell("ranges", ids("t", column="id", lowerBound=0, upperBound=4, numPartitions=3))
        own = spark.read.format("jdbc").options(url=url, dbtable="t", **login).load()
        own.selectExpr("id * 10 AS id").write.jdbc(url, "t", "overwrite", login)
        own.where("id > 10").write.option("truncate", True).jdbc(url, "t", "overwrite", login)
        tell("overwritten", ids("t"))
        rows = spark.sql("SELECT 1L AS ID, '00000000-0000-0000-0000-000000000001' AS key, '[1]' AS doc")
        rows.write.option("truncate", True).jdbc(url, "kept", "overwrite", login)
        tell("twice", failure(lambda: rows.selectExpr("2 AS id").union(rows.select("id")).write.jdbc(url, "kept", "append", login)))
        tell("long", failure(lambda: rows.selectExpr("3L AS id", "'four' AS note").write.jdbc(url, "kept", "append", login)))
        tell("extra", failure(lambda: rows.selectExpr("3 AS idd").write.jdbc(url, "kept", "append", login)))
        tell("map", failure(lambda: rows.selectExpr("map(1, 2) AS m").write.jdbc(url, "kept", "overwrite", login)))
        rows.write.options(createTableColumnTypes="doc VARCHAR(9)", tableComment="it's").jdbc(url, "typed", properties=login)
        own.explain()
    """
    done = programs.run(headrace, source, "--packages", "org.postgresql:postgresql:42.7.4")
    told = programs.told(done)
    assert (told["appended"], told["ranges"], told["predicates"]) == ([0, 1, 2, 3, 4], [0, 1, 2, 3, 4], [0, 1, 1, 4])
    assert told["overwritten"] == [20, 30, 40]
    causes = {
        "error": "already exists",
        "twice": "duplicate key",
        "long": "too long",
        "extra": "`id`?",
        "map": "`m` holds MAP",
    }
    assert all(cause in told[name] for name, cause in causes.items()), told
    assert postgres.run("SELECT * FROM kept") == [(1, "00000000-0000-0000-0000-000000000001", [1], "new")]
    columns = "SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute WHERE attrelid = 'typed'::regclass AND attnum > 0"
    assert postgres.run(columns) == [
        ("ID", "bigint", True),
        ("key", "text", True),
        ("doc", "character varying(9)", True),
    ]
    assert "PostgresScanExec" in done.stdout and "hush" not in done.stdout + done.stderr
    wait_until(lambda: postgres.sessions() == 0)


def test_a_flow_and_an_insert(headrace, postgres):
    postgres.run("CREATE TABLE t (id int, name text)")
    headrace.run("sql", "-e", f"{postgres.view()} INSERT INTO t VALUES (1, 'a'); INSERT INTO t (name) VALUES ('b')")

    def connector(kind, table):
        return {"kind": kind, "value": {"source": "generic", "params": postgres.options(format="jdbc", dbtable=table)}}

    done = headrace.submit({"name": "copy", "input": connector("extractor", "t"), "output": connector("loader", "u")})
    assert "2 rows to u at postgresql://" in done.stderr
    assert postgres.run("SELECT * FROM u ORDER BY name") == [(1, "a"), (None, "b")]


def test_every_sslmode(embedded, postgres, tmp_path):
    """The user `sealed` may come in only with TLS, and `open` only without."""
    embedded.run("certs", "other", "--host", "localhost")
    own, other = postgres.folder / "tls/ca.crt", "other/ca.crt"

    def attempt(**options):
        view = postgres.view(query="SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", **options)
        done = embedded.run(
            "sql", "-e", f"{view} SELECT * FROM t", "--format", "csv", status=None, env={"HOME": tmp_path}
        )
        return done.stderr if done.returncode else done.stdout.split()[-1]

    for options, outcome in [
        ({}, "true"),
        ({"user": "open"}, "false"),
        ({"sslmode": "disable", "user": "sealed"}, "no encryption"),
        ({"sslmode": "allow"}, "false"),
        ({"sslmode": "allow", "user": "sealed"}, "true"),
        ({"sslmode": "require"}, "true"),
        ({"sslmode": "require", "user": "open"}, "SSL encryption"),
        ({"sslmode": "require", "sslrootcert": other}, "invalid peer certificate"),
        ({"sslmode": "verify-ca", "sslrootcert": other}, "invalid peer certificate"),
        ({"sslmode": "verify-full", "sslrootcert": own}, "true"),
        ({"sslrootcert": "system"}, "invalid peer certificate"),
        ({"ssl": "true"}, "Set `sslrootcert`"),
        ({"sslcert": "client.crt"}, "`sslcert`"),
    ]:
        assert outcome in attempt(**options), options

    # PostgreSQL's manual makes a certificate like this: its own root, with only a common name.
    files = [postgres.folder / name for name in ("self.crt", "self.key")]
    request = [
        "openssl",
        "req",
        "-new",
        "-x509",
        "-nodes",
        "-subj",
        "/CN=localhost",
        "-out",
        files[0],
        "-keyout",
        files[1],
    ]
    subprocess.run(request, check=True, capture_output=True)
    shutil.chown(files[1], postgres.folder.owner())
    by_name = postgres.url.replace("127.0.0.1", "localhost")
    try:
        for setting, file in zip(("ssl_cert_file", "ssl_key_file"), files, strict=True):
            postgres.run(f"ALTER SYSTEM SET {setting} = '{file}'", user="admin")
        postgres.run("SELECT pg_reload_conf()", user="admin")
        wait_until(lambda: attempt(sslmode="verify-ca", sslrootcert=files[0]) == "true", seconds=10)
        assert attempt(sslmode="verify-full", sslrootcert=files[0], url=by_name) == "true"
        assert "invalid peer certificate" in attempt(sslmode="verify-full", sslrootcert=files[0])
    finally:
        postgres.run("ALTER SYSTEM RESET ALL", user="admin")
        postgres.run("SELECT pg_reload_conf()", user="admin")


def test_a_cluster_keeps_to_its_roots_and_stores_no_password(tmp_path, postgres):
    postgres.run("CREATE TABLE t AS SELECT 1 AS n")
    roots = ["--allow-root", tmp_path, "--allow-root", postgres.url.removeprefix("jdbc:")]
    with Deployment(tmp_path, executors=1, flags=roots) as cluster:
        client = cluster.headrace
        assert client.rows(f"{postgres.view()} INSERT INTO t SELECT n + 1 FROM t; SELECT sum(n) FROM t") == [(3,)]
        elsewhere = postgres.view(url=postgres.url.replace(postgres.name, "postgres"))
        assert "outside the roots" in client.error(elsewhere)
        assert "outside the roots" in client.error(postgres.view(sslrootcert=postgres.folder / "tls/ca.crt"))
        shown = json.dumps([client.jobs("status", job["id"]) for job in client.jobs("list")])
        assert "hush" not in shown + "".join(node.log for node in cluster.nodes.values())


def test_changing_a_table_does_not_store_its_password(tmp_path, postgres):
    postgres.run("CREATE TABLE t AS SELECT 1 AS n")
    # A variable is put in as text, here between quotes.
    flags = ["--conf", "lake.password=" + PASSWORD.replace("\\", "\\\\").replace("'", "\\'")]
    with Etcd(tmp_path / "etcd") as etcd, Deployment(tmp_path, etcd.url, executors=1, flags=flags) as cluster:
        client = cluster.headrace
        using = postgres.using(dbtable="u", password="${lake.password}")
        assert client.rows(f"CREATE TABLE c {using} AS SELECT 2 AS n; SELECT n FROM c") == [(2,)]
        client.run("sql", "-e", f"CREATE TABLE a {postgres.using(dbtable='t')}")
        changes = "ALTER TABLE a SET TBLPROPERTIES ('k' = 'v'); ALTER TABLE a RENAME TO b"
        assert client.rows(f"{changes}; SELECT n FROM b") == [(1,)]
        client.run("sql", "-e", "DROP TABLE b")
        latest = json.loads(etcd.ctl("get", "/", "--write-out=json"))["header"]["revision"]
        for revision in range(1, latest + 1):
            assert b"hush" not in etcd.ctl("get", "--prefix", "/", f"--rev={revision}")


# A deferred trigger holds a transaction inside its COMMIT, and one of the other kind before it.
GATE = """
CREATE TABLE t (id bigint);
CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
CREATE CONSTRAINT TRIGGER gate AFTER INSERT ON t INITIALLY {} FOR EACH ROW EXECUTE FUNCTION gate()
"""


@pytest.mark.parametrize(("timing", "fault"), [("DEFERRED", signal.SIGKILL), ("IMMEDIATE", signal.SIGSTOP)])
def test_a_takeover_repeats_no_row(tmp_path, postgres, timing, fault):
    """The first leader's transaction commits after its death, or stays open while it is frozen."""
    postgres.run(GATE.format(timing))
    with Etcd(tmp_path / "etcd") as etcd, Deployment(tmp_path, etcd.url, executors=1) as cluster:
        with postgres.holding("SELECT pg_advisory_xact_lock(1)"):
            client = cluster.start("sql", "-e", f"{postgres.view()} INSERT INTO t SELECT id FROM range(100)")
            wait_until(lambda: postgres.sessions("wait_event = 'advisory'"))
            leader = cluster.leader
            leader.signal(fault)
        assert "took the job over" in finish(client)[1]
        leader.signal(signal.SIGCONT)
        time.sleep(0.2)
        assert postgres.run("SELECT count(*), count(DISTINCT id) FROM t") == [(100, 100)]
        assert b"hush" not in etcd.ctl("get", "--prefix", "/")


def test_a_write_outlasts_an_executor_and_stops_when_told(tmp_path, postgres):
    postgres.run("CREATE TABLE t AS SELECT n FROM generate_series(1, 100) n; CREATE TABLE u (n int)")
    held = postgres.view(query="SELECT n FROM t, pg_advisory_xact_lock_shared(1)")
    script = f"{held} {postgres.view('u')} INSERT INTO u SELECT n FROM t"
    with Deployment(tmp_path, executors=1) as cluster:
        with postgres.holding("SELECT pg_advisory_xact_lock(1)"):
            stopped = cluster.start("sql", "-e", script)
            wait_until(lambda: postgres.sessions("wait_event = 'advisory'") == 1)
            stopped.terminate()
            finish(stopped, status=130)
            client = cluster.start("sql", "-e", script)
            wait_until(lambda: postgres.sessions("wait_event = 'advisory'") == 2)
            cluster.executors[0].signal(signal.SIGKILL)
            cluster.add_executor()
        finish(client)
    assert postgres.run("SELECT count(*), sum(n) FROM u") == [(100, 5050)]
