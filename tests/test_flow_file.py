"""Everything in a Flow but its stage classes: shapes, inputs, outputs, `common`, run arguments and errors."""

import json
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from flows import Flows, bag, duck, spark


@pytest.fixture
def flows(embedded):
    return Flows(embedded)


ONE = {"n": [7]}
HALVE = [{"sql": "SELECT CAST(n / 2 AS INT) AS n FROM __THIS__"}]


@pytest.mark.parametrize(
    ("task", "is_duckdb"),
    [
        ({}, False),
        ({"is_spark_job": False}, True),
        ({"kind": "DuckDBTask", "is_spark_job": True}, True),
        ({"class_name": "a.b.SparkEngineTask", "kind": "duckdb"}, False),
        ({"engine": "duckdb", "class_name": "SparkEngineTask", "input": {"table": "x"}, "date": "2020"}, True),
    ],
)
def test_a_tasks_dialect(flows, task, is_duckdb):
    # DuckDB rounds 3.5, and Spark cuts it.
    assert bag(flows.run(ONE, [], tasks=[task | {"stages": HALVE}])) == [(4 if is_duckdb else 3,)]


def test_common_applies_to_the_whole_flow_and_the_top_level_wins(flows):
    flows.table("shop.db/orders_eu", {"n": [1, 2, 3, 4], "method": ["card", "o'cash", "card", "coupon"]})
    exported = {
        "sources": [{"id": "orders", "table": "shop.orders_{region}"}, {"id": "unused", "source": "kafka"}],
        "rules": [{"id": "paid", "rule": {"value": ["card", "o'cash"]}}, {"id": "step", "rule": {"value": 1}}],
        "transformations": [{"id": "more", **spark("AddColumnByExpr", expression="n + {step}", outputCol="n")}],
    }
    tasks = [
        {"stages": [{"id": "more", "tags": ["a"], "description": "b"}, {"filter": "method IN {paid}"}]},
        {"engine": "duckdb", "stages": [{"filter": "method IN {paid} AND {big}"}], "common": json.dumps(exported)},
        {"stages": [{"type": "id", "id": "more", "params": {"expression": "{floor}", "outputCol": "method"}}]},
    ]
    rules = {"step": 10, "big": "n > 11", "floor": 0}
    common = {"rules": [{"id": name, "rule": {"value": value}} for name, value in rules.items()]}
    source, args = {"kind": "source", "value": {"name": "orders"}}, ["--param", "region=eu", "--param", "floor=-5"]
    assert bag(flows.run(None, [], input=source, tasks=tasks, common=common, args=args)) == [(12, -5), (13, -5)]


@pytest.mark.parametrize("engine", ["spark", "duckdb"])
def test_a_parameter_stays_inside_its_quotes(flows, engine):
    value = "x' OR '1'='1\\ {v} \" ` --"
    name = "`{v}`" if engine == "spark" else '"{v}"'
    stages = [{"sql": f"SELECT '{{v}}' AS {name}, '{{{{v}}}}{{2}}' AS braces FROM __THIS__ -- it's {{unbound}}"}]
    assert flows.run(ONE, stages, engine, args=["--param", f"v={value}"]).to_pylist() == [
        {value: value, "braces": "{v}{2}"}
    ]
    assert "one number" in flows.error(ONE, [{"filter": "n = {v}"}], engine, args=["--param", "v=1 OR true"])


def test_a_parameter_cannot_end_the_hint_that_holds_it(flows):
    stages = [{"sql": "SELECT /*+ REPARTITION({v}) */ 1 AS one FROM __THIS__"}]
    assert flows.run(ONE, stages, args=["--param", "v=2"]).to_pylist() == [{"one": 1}]
    assert "stands in a hint" in flows.error(ONE, stages, args=["--param", "v='*/ 2 AS two --'"])


def test_regexes_keep_their_braces(flows):
    stages = [spark("RegexFilter", inputCol="{c}", regex=r"^\p{L}{2}{end}")]
    assert bag(flows.run({"s": ["éa!", "e1!", "abc"]}, stages, args=["--param", "c=s", "--param", "end=!"])) == [
        ("éa!",)
    ]


DAYS = [date(2023, 12, 31), date(2024, 1, 1), date(2024, 1, 15), date(2024, 2, 1), date(2999, 1, 1)]


@pytest.mark.parametrize(
    ("pattern", "strftime", "args", "chosen"),
    [
        (None, "%Y%m%d", [], [0, 1, 2, 3, 4]),
        (None, "%Y%m%d", ["--date", "2024-01-15"], [2]),
        (None, "%Y%m%d", ["--date", "202401", "--filter", "n=[02]", "--filter", "date_id=2"], [2]),
        (None, "%Y%m%d", ["--start-date", "2024-01-15"], [2, 3]),
        (None, "%Y%m%d", ["--end-date", "20240101"], [0, 1]),
        ("yyyy-MM-dd", "%Y-%m-%d", ["--date", "20240201"], [3]),
        ("yyyy-MM-dd", "%Y-%m-%d", ["--date", "2024-01"], [1, 2]),
        ("yyyyMM", "%Y%m", ["--start-date", "2024-01-20", "--end-date", "202401"], [1, 2]),
        ("dd-MM-yyyy", "%d-%m-%Y", ["--start-date", "31-12-2023", "--end-date", "20240115"], [0, 1, 2]),
        ("ddMMyyyy", "%d%m%Y", ["--start-date", "2024-01-01", "--end-date", "01022024"], [1, 2, 3]),
    ],
)
def test_dates_select_partitions(flows, pattern, strftime, args, chosen):
    for n, day in enumerate(DAYS):
        flows.table(f"days/date_id={day.strftime(strftime)}/n={n}", {"v": [0]})
    result = flows.run(None, [], input={"value": "days"}, input_date_col={"datePattern": pattern}, args=args)
    assert sorted(result["n"].to_pylist()) == chosen


def test_partitions_that_are_not_selected_are_not_read(flows):
    flows.table("days/date_id=20240101", ONE)
    flows.table("days/date_id=20240102", ONE)
    (flows.folder / "spark-warehouse/days/date_id=20240102/part-0.parquet").write_text("damaged")
    for args in (["--date", "20240101"], ["--end-date", "20240101"], ["--filter", "date_id=.*01$"]):
        assert flows.run(None, HALVE, "duckdb", input={"value": "days"}, args=args).num_rows == 1


def test_today(flows):
    today = datetime.now(UTC)
    table = {"d": [f"{today - timedelta(days=back):%d/%m/%Y}" for back in range(6)]}
    keys = {"input_date_col": {"dateCol": "d", "datePattern": "dd/MM/yyyy"}}
    result = flows.run(table, [{"add_column": {"name": "p", "expr": "'{date}'"}}], args=["--date", "today-3"], **keys)
    assert bag(result) == [(table["d"][3],) * 2]
    assert flows.run(table, [], args=["--start-date", "today-1"], **keys).num_rows == 2


def test_connectors(flows):
    (flows.folder / "in.txt").write_text("a;b\n1;x\n2;NA\n3;y\n")
    common = {
        "connection": [{"id": "local", "params": {"sep": ";", "header": False}}],
        "sources": [{"id": "s", "source": "generic", "connId": "local", "params": {"path": "in.txt", "header": True}}],
    }
    source = {"kind": "extractor", "value": {"id": "s", "source": "hive", "limit": 2, "repartition": 3}}
    assert bag(flows.run(None, [], input=source, common=common)) == [("1", "x"), ("2", "NA")]
    source = {"kind": "csv", "value": "{f}.txt", "schema": "n INT, s STRING"}
    source["options"] = {"sep": ";", "header": True, "nullValue": "NA"}
    assert bag(flows.run(None, [], input=source, args=["--param", "f=in"])) == [(1, "x"), (2, None), (3, "y")]
    assert bag(flows.run(ONE, [], input={"kind": "source", "value": "given"})) == [(7,)]


def test_a_loader_overwrites_by_default(flows):
    table = {"n": [1, 2], "p": ["a", "b"]}
    to_file = {"source": "file", "path": "out", "partitions": ["p"], "params": {"header": True}}
    to_table = {"table": "{t}", "params": {"mode": "append"}, "limit": 1}
    for _ in range(2):
        flows.submit(table, [], output={"kind": "loader", "value": to_file})
        flows.submit(table, [], output={"kind": "loader", "value": to_table}, args=["--param", "t=kept"])
    assert [file.read_text() for file in flows.folder.glob("out/p=b/*.csv")] == ["n\n2\n"]
    assert flows.headrace.rows("SELECT count(*) FROM kept") == [(2,)]


def test_a_data_frame_is_printed(flows):
    printed = flows.submit({"n": range(1000, 1030)}, [], output={"kind": "pandas_dataframe"}).stdout
    assert sum(str(n) in printed for n in range(1000, 1030)) == 20


def test_feature_groups(flows):
    group = {
        "name": "spend",
        "entity": {"name": "user", "join_keys": ["id"]},
        "materialization": {"event_time_col": "date_id", "offline_store_path": "store"},
        "features": ["v"],
    }

    def write(rows, mode=None, args=()):
        table = pa.table(list(zip(*rows, strict=True)), names=["id", "date_id", "v"])
        output, dates = {"kind": "feature_group", "value": group, "mode": mode}, {"datePattern": "yyyy-MM-dd"}
        flows.submit(
            table, [{"add_column": {"name": "other", "expr": "1"}}], output=output, input_date_col=dates, args=args
        )

    def read(version=None):
        return flows.run(None, [], input={"kind": "feature_group", "value": group | {"version": version}})

    first, second = date(2024, 1, 1), date(2024, 1, 2)
    write([(1, first, 1), (2, second, 2)])
    write([(1, first, 3), (3, first, 4)], "merge")
    write([(4, second, 5), (5, first, 6)], args=["--start-date", "20240102", "--end-date", "20240102"])
    assert read().column_names == ["id", "event_time", "v", "name"]
    assert bag(read(2)) == [(1, first, 3, "spend"), (2, second, 2, "spend"), (3, first, 4, "spend")]
    assert sorted(read()["v"].to_pylist()) == [3, 4, 5]
    assert pq.read_table(flows.folder / "store/default/user/spend/data.parquet").num_rows == 3


GROUP = {"name": "g", "entity": {"name": "e"}}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"name": None}, ["`name` is missing"]),
        ({"taks": []}, ["`taks`", "Did you mean `tasks`?"]),
        ({"input": {"kind": "parqet", "value": "x"}}, ["`parqet`", "Did you mean `parquet`?", "the input"]),
        ({"input": {"value": "{t}"}}, ["`{t}`", "--param t="]),
        ({"input": {"kind": "extractor", "value": {"id": "nope"}}}, ["common.sources", "`nope`"]),
        ({"input": {"kind": "extractor", "value": {"table": "t", "serde": [{"className": "A"}]}}}, ["serde"]),
        ({"input": {"kind": "extractor", "value": {"source": "kafka"}}}, ["kafka", "streaming"]),
        ({"input": {"kind": "feature_group", "value": GROUP | {"materialization": {"online": True}}}}, ["online"]),
        ({"output": {"kind": "feature_group", "value": GROUP | {"name": "../g"}}}, ["../g"]),
        ({"output": {"kind": "feature_serving"}}, ["feature_serving"]),
        ({"output": {"kind": "parquet", "value": "o", "mode": "merge"}}, ["`merge`", "the output"]),
        ({"output": {"value": "o", "mode": "append"}}, ["`mode`"]),
        ({"tasks": [{"name": "t", "feature": {"className": "Mine"}}]}, ["`feature`", "task 1 `t`"]),
        ({"tasks": [{}, {"engine": "flink"}]}, ["`flink`", "task 2"]),
        ({"tasks": [{"stages": [{"filtr": "n > 1"}]}]}, ["Did you mean `filter`?", "task 1, stage 1"]),
        ({"tasks": [{"stages": [{"filter": "n > 1", "drop": ["n"]}]}]}, ["`drop`"]),
        ({"tasks": [{"stages": [{"id": "nope"}]}]}, ["common.transformations", "`nope`"]),
        ({"tasks": [{"stages": [spark("FilterByExpr", expresion="n > 1")]}]}, ["`expresion`", "mean `expression`?"]),
        ({"tasks": [{"stages": [spark("Coalesce", inputCols=["n"], outputCol=None)]}]}, ["`outputCol` is missing"]),
        ({"tasks": [{"engine": "duckdb", "stages": [duck("Melt")]}]}, ["`Melt`", "DuckDB task"]),
        ({"tasks": [{"stages": [{"sql": "DROP TABLE given"}]}]}, ["stage 1 (sql"]),
        ({"tasks": [{"stages": [*HALVE, {"filter": "n >"}]}]}, ["PARSE_SYNTAX_ERROR", "stage 2 (filter"]),
        ({"tasks": [{"stages": [{"filter": "nn > 1"}, *HALVE]}]}, ["UNRESOLVED_COLUMN", "stage 1 (filter"]),
    ],
)
def test_mistakes_are_named(flows, keys, words):
    message = flows.submit(ONE, [], status=2, **keys).stderr
    assert all(word in message for word in words), message
    assert message.count("stage ") <= 1 or "class" in message, message


def test_wrong_run_arguments(flows):
    assert "--date" in flows.error({"date_id": [1]}, [], args=["--date", "2024", "--end-date", "20240101"])
    assert "2024-13-01" in flows.error({"date_id": [1]}, [], args=["--start-date", "2024-13-01"])
    assert "UNRESOLVED_COLUMN" in flows.error(ONE, [], args=["--date", "2024"])


def test_an_error_gives_the_line(embedded):
    text = "name: x\ninput: {value: t}\ntasks:\n- stages:\n  - className: SQL\n    params:\n      statment: SELECT 1\n"
    message = embedded.submit(text, status=2).stderr
    assert "flow.yaml, task 1, stage 1 (SQL on line 5), line 7" in message
