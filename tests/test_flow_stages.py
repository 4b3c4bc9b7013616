"""Each stage class on a few rows, with the defaults, NULLs and edges that the recorded cases lack.

Expected rows follow from the definitions in docs/flows.md, or come from DuckDB or Python.
"""

import math
from datetime import date
from decimal import ROUND_DOWN, ROUND_UP, Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from flows import Flows, bag, duck, spark, spark2


@pytest.fixture
def flows(headrace):
    return Flows(headrace)


PEOPLE = {"id": [1, 2, 3, None], "name": ["a", "", None, "d"]}
PETS = {"id": [1, 1, 5], "name": ["rex", "tom", "zed"], "age": [3, 9, 4]}


def test_setting_a_column_replaces_it_in_place_in_any_case(flows):
    for engine in ("spark", "duckdb"):
        result = flows.run({"a": [1], "b": [2]}, [{"add_column": {"name": "A", "expr": "a + b"}}], engine)
        assert result.to_pydict() == {"A": [3], "b": [2]}


def test_select_reaches_into_structs(flows):
    result = flows.run(
        {"s": [{"f": 1, "g": "x"}], "odd.name": [2]},
        [spark("AddColumnRenamed", inputCol="s.f", outputCol="h"), {"select": ["s.*", "h", "`odd.name`"]}],
    )
    assert result.to_pydict() == {"f": [1], "g": ["x"], "h": [1], "odd.name": [2]}


def test_casts(flows):
    types = {"INT": "int32", "bigint": "int64", "Float": "float", "double": "double", "decimal": "decimal128(10, 2)"}
    stages = [spark("CastColumn", inputCol="x", outputCol=name, dataType=name) for name in types]
    stages.append(spark("CastColumn", inputCol="x", outputCol="x", dataType="decimal", precision=3, scale=1))
    result = flows.run({"x": ["12.75", "junk"]}, stages)
    assert [str(field.type) for field in result.schema] == ["decimal128(3, 1)", *types.values()]
    assert bag(result) == bag([(Decimal("12.8"), 12, 12, 12.75, 12.75, Decimal("12.75")), (None,) * 6])
    assert "boolean" in flows.error({"x": [1]}, [spark("CastColumn", inputCol="x", outputCol="y", dataType="boolean")])
    to_int = duck("CastColumn", inputCol="x", outputCol="x", dataType="INTEGER")
    assert "junk" in flows.error({"x": ["junk"]}, [to_int], "duckdb", status=1)


def test_values_and_names_are_never_sql(flows):
    odd = 'it\'s \\ `x` "y"'
    stages = [
        spark(
            "ColumnValueRenamed", inputCol="v", outputCol="a'b c", valueMappings=[{"fromValue": odd, "toValue": "'"}]
        ),
        spark("FilterByIsIn", inputCol="v", valueCol=[odd, 1]),
    ]
    assert bag(flows.run({"v": [odd, "1", "2", None]}, stages)) == bag([(odd, "'"), ("1", "1")])


def test_distinct_attributes(flows):
    table = {"n": [0, 0, 1, 2, None], "s": ["a", "a", "", None, "b"]}
    assert bag(flows.run(table, [spark("DistinctAttributes", inputCols=["s", "n"])])) == [("a", 0)]
    assert flows.run(table, [spark("DistinctAttributes", inputCols=["n", "s"], nullFilter=False)]).num_rows == 4


@pytest.mark.parametrize(("option", "rounding"), [({}, ROUND_DOWN), ({"booleanParam": True}, ROUND_UP)])
def test_truncate_decimal(flows, option, rounding):
    values = [1.15, 4.35, -1.159, 0.29, 1e-7, 123456789012.345, 0.0]
    result = flows.run({"x": [*values, None]}, [spark("TruncateDecimal", inputCol="x", outputCol="y", **option)])
    cut = [(x, float(Decimal(repr(x)).quantize(Decimal("0.01"), rounding))) for x in values]
    assert bag(result) == bag([*cut, (None, None)])


def test_dates(flows):
    stages = [
        spark("AddDate", inputCol="month", outputCol="month", inputPattern="yyyyMM", removeInputCol=True),
        spark("AddWeek", inputCol="day", firstDayOfWeek="SUNDAY", outputPattern="dd/MM"),
        spark("AddDayType", weekends=["FRIDAY"]),
        spark("AddDateDifference", startDate="day", endDate="due"),
        {"drop": ["day", "due"]},
    ]
    table = {"month": ["202402", None, "202312"], "day": [20240301, None, 20240303], "due": ["20240228"] * 3}
    result = flows.run(table, stages, input_date_col={"dateCol": "day"})
    assert result.column_names == ["month", "week", "is_weekday", "difference"]
    assert bag(result) == bag([("2024-02-01", "25/02", False, -2), (None,) * 4, ("2023-12-01", "03/03", True, -4)])


def test_a_bad_date_fails_the_job_unless_it_was_filtered_out(flows):
    table, stage = {"d": ["20240101", "20240230"]}, spark("AddDate", inputCol="d", outputCol="e")
    message = flows.error(table, [stage], status=1)
    assert "20240230" in message and "stage 1 (AddDate" in message
    guarded = [{"filter": "d <> '20240230'"}, stage, {"filter": "e > '2023'"}]
    assert bag(flows.run(table, guarded)) == [("20240101", "2024-01-01")]


def kilometres(lat1, lon1, lat2, lon2):
    lat1, lon1, lat2, lon2 = map(math.radians, (lat1, lon1, lat2, lon2))
    return 6371 * math.acos(math.sin(lat1) * math.sin(lat2) + math.cos(lat1) * math.cos(lat2) * math.cos(lon2 - lon1))


def test_distances(flows):
    table = {"a": [1.29, 86.0, 86.0, 1.0], "b": [2.0, 0.0, None, -181.0], "c": [-3.99] * 4, "d": [4] * 4}
    stages = [
        spark("AddLatLongDistance", sourcePoint="a,b", targetPoint="c, d", decimalOffset=1),
        spark2("AddLatLongDistance", lat1_col="a", lon1_col="b", lat2_col="c", lon2_col="d", output_col="km"),
    ]
    result = flows.run(table, stages).to_pydict()
    assert result["distance"] == [round(kilometres(1.2, 2, -3.9, 4), 1), 0.0, None, 0.0]
    assert result["km"][:3] == pytest.approx([kilometres(1.29, 2, -3.99, 4), kilometres(86, 0, -3.99, 4), None])


def test_entropy_of_groups(flows):
    rows = [
        ("u", 1, "a", 1, True, 1.0),
        ("u", 1, "a", 1, True, 1.0),
        ("u", 1, None, 2, True, 1.0),
        ("u", 1, "zero", 0, True, 1.0),
        ("u", 1, "null", None, True, 1.0),
        ("u", 1, "b", 9, False, 0.0),
        ("u", 1, "b", 9, None, 0.0),
        ("v", 1, "a", None, True, 0.0),
        (None, 1, "a", 1, True, None),
        ("u", None, "a", 1, False, 0.0),
    ]
    table = dict(zip(["id", "day", "g", "n", "ok", "want"], zip(*rows, strict=True), strict=True))
    stage = spark("AddEntropy", idCol="id", groupByCols=["g"], entityCol="n", entropyCol="h", filterExpression="ok")
    result = flows.run(table, [stage])
    assert result.column_names == [*table, "h"]
    assert result["h"].to_pylist() == pytest.approx(result["want"].to_pylist())


def test_spark_windows_put_nulls_low_and_keep_a_null_value(flows):
    table = {"t": [None, 1, 2, 3, 4], "v": [10, 20, None, 40, 50], "mark": [False, None, True, False, True]}
    window = {"inputCol": "v", "partitionCols": [], "orderCols": ["t"]}
    stages = [
        spark("AddWindowFunction", windowFunction="row_number", outputCol="down", ascending=False, **window),
        spark("AddWindowFunction", windowFunction="lead", outputCol="next", offset=2, **window),
        spark("AddWindowFunction", windowFunction="last_distinct", outputCol="v", expression="mark", **window),
        {"select": ["down", "next", "v"]},
    ]
    assert bag(flows.run(table, stages)) == bag(
        [(5, None, 10), (4, 40, 10), (3, 50, None), (2, None, None), (1, None, 50)]
    )
    assert "`offset`" in flows.error(table, [spark("AddWindowFunction", windowFunction="lag", outputCol="o", **window)])


@pytest.mark.parametrize("ascending", [None, True])
def test_duckdb_windows(flows, ascending):
    table = pa.table({"k": [1, 1, 1, 1, 2], "t": [None, 1, 2, 3, 1], "v": [1, 2, 4, None, 8]})
    calls = {name: f"{name}(v)" for name in ("sum", "avg", "count", "stddev", "variance", "lag", "lead")}
    calls |= {name: f"{name}()" for name in ("rank", "row_number", "cume_dist")} | {"ntile": "ntile(1 + 1)"}
    window = {
        "inputCol": "v",
        "partitionCols": ["k"],
        "orderCols": ["t"],
        "ascending": ascending,
        "expression": "1 + 1",
    }
    stages = [duck("AddWindowFunction", windowFunction=name, outputCol=name, **window) for name in calls]
    over = f"OVER (PARTITION BY k ORDER BY t {'ASC' if ascending else 'DESC'})"
    expected = duckdb.from_arrow(table).project(", ".join(["*", *(f"{call} {over}" for call in calls.values())]))
    assert bag(flows.run(table, stages, "duckdb")) == bag(expected.fetchall())


def aggregator(name, **params):
    return {"className": f"ai.eureka.featureengine.aggregators.{name}", "params": params}


def test_pivots(flows):
    table = {"k": [1, 1, 2], "p": [7, 8, 7], "v": [5, None, 6]}
    default = {"defaultAggregateValue": "-1", "defaultAggregateValueType": "log"}
    aggregators = [
        aggregator("FunctionAggregator", inputCol="v", outputCol="s", **default),
        aggregator("ExpressionAggregator", expression="count(v)", outputCol="n"),
    ]
    stage = spark("GroupByColumns", inputCols=["k"], pivotKeyCol="p", pivotValueCols=["8", 7])
    result = flows.run(table, [stage | {"aggregators": aggregators}])
    assert result.column_names == ["k", "8_s", "8_n", "7_s", "7_n"]
    assert bag(result) == bag([(1, -1, 0, 5, 1), (2, None, None, 6, 1)])


def test_aggregating_everything_by_day_type(flows):
    table = {"v": [1, 2, 4], "is_weekday": [True, True, None]}
    stage = spark(
        "GroupByColumns",
        inputCols=[],
        colsByExpression=[{"newName": "rest", "expression": "v_alldays - v_wkday"}],
        renamedCols=[{"name": "rest", "newName": "unknown"}],
    )
    stage["aggregators"] = [aggregator("DayTypeAggregator", inputCol="v", outputCol="v", defaultAggregateValue="0")]
    assert flows.run(table, [stage]).to_pydict() == {
        "v_alldays": [7],
        "v_wkday": [3],
        "v_wkend": [None],
        "unknown": [4],
    }


@pytest.mark.parametrize(
    ("kind", "ids"),
    [
        (None, [1, 2, 3, None]),
        ("inner", [1]),
        ("rightOuter", [1, 5]),
        ("outer", [1, 2, 3, 5, None]),
        ("leftsemi", [1]),
        ("anti", [2, 3, None]),
    ],
)
def test_join_by_id(flows, kind, ids):
    flows.table("pets", {"age": PETS["age"], "id": PETS["id"]})
    stage = spark("JoinById", targetTable="pets", inputCols=["id"], joinType=kind, filterExpression="age < 5")
    result = flows.run(PEOPLE, [stage])
    assert result.column_names == ["id", "name", "age"][: 2 if kind in ("leftsemi", "anti") else 3]
    assert bag(result.select(["id"])) == bag([(each,) for each in ids])


def test_join_sides_keep_their_names_until_a_query(flows):
    flows.table("pets", PETS)
    join = spark("JoinByExpr", targetTable="pets", joinExpression="a.id = b.id")
    stages = [
        join,
        spark("CreateTemporaryTable", statement="SELECT age FROM __THIS__", tempTableName="ages"),
        {"filter": "b.age IN (SELECT max(age) FROM ages)"},
        {"add_column": {"name": "both", "expr": "concat(a.name, b.name)"}},
        {"rename": {"b.name": "pet"}},
        {"drop": ["b.id"]},
    ]
    assert flows.run(PEOPLE, stages).to_pylist() == [{"id": 1, "name": "a", "pet": "tom", "age": 9, "both": "atom"}]
    assert "COLUMN_ALREADY_EXISTS" in flows.error(PEOPLE, [join])
    assert "UNRESOLVED_COLUMN" in flows.error(PEOPLE, [join, {"sql": "SELECT a.id FROM __THIS__"}])


def test_a_join_on_pairs_keeps_both_keys(flows):
    flows.table("pets", PETS)
    join = spark2("JoinById", right_df="pets", left_columns=["id"], right_columns=["id"], join_type="right")
    query = spark2("SQL", query="SELECT count(*) AS n, sum(age) AS age FROM v", view_name="v")
    assert flows.run(PEOPLE, [join, query]).to_pylist() == [{"n": 3, "age": 16}]


def test_a_temporary_table_hides_a_table_only_from_later_spark_stages(flows):
    flows.table("t", {"n": [1, 2]})
    spark_stages = [
        {"sql": "SELECT * FROM t"},
        spark("CreateTemporaryTable", statement="SELECT n * 10 AS n FROM t", tempTableName="t"),
        spark("CreateTemporaryTable", statement="SELECT n * 100 AS n FROM __THIS__", tempTableName="u"),
        {"sql": "SELECT * FROM __THIS__ UNION ALL SELECT * FROM t UNION ALL SELECT * FROM u"},
    ]
    later = {"engine": "duckdb", "stages": [{"filter": "n NOT IN (SELECT n FROM t)"}]}
    result = flows.run({"x": [0]}, [], tasks=[{"stages": spark_stages}, later])
    assert sorted(result["n"].to_pylist()) == [10, 20, 100, 200]
    unused = spark("CreateTemporaryTable", statement="SELECT nope FROM __THIS__", tempTableName="t")
    assert "UNRESOLVED_COLUMN" in flows.error({"x": [0]}, [unused])


@pytest.mark.parametrize("engine", ["spark", "duckdb"])
def test_an_expression_may_read_its_input_again(flows, engine):
    assert bag(flows.run({"n": [1, 2, 6]}, [{"filter": "n > (SELECT avg(n) FROM __THIS__)"}], engine)) == [(6,)]


def test_union_takes_the_latest_of_the_filtered_rows(flows):
    for year, month, value in [(2023, 12, 1), (2024, 2, 2), (2024, 10, 3), (2024, 11, -4)]:
        flows.table(f"history/y={year}/m={month}", {"v": [value]})
    table = {"extra": ["x"], "m": [1], "y": [2025], "v": [0.5]}
    union = spark("UnionTable", tableName="history", filterExpression="v > 0", latestData=True)
    assert bag(flows.run(table, [union])) == bag([(3.0, 2024, 10), (0.5, 2025, 1)])
    union["params"]["partitionCols"] = ["m"]
    assert bag(flows.run(table, [union])) == bag([(1.0, 2023, 12), (0.5, 2025, 1)])


def test_melt_keeps_nulls_in_the_common_type(flows):
    melt = spark("Melt", keyCols=["k"], inputCols=["n", "s"], outputKeyCol="c", outputValueCol="v")
    result = flows.run({"k": [1], "n": [5], "s": pa.array([None], pa.string()), "other": [0]}, [melt])
    assert bag(result) == bag([(1, "n", "5"), (1, "s", None)])


@pytest.mark.parametrize(
    ("params", "row"),
    [
        ({}, {"a": 1, "b": 2, "s": {"a": 1, "b": 2}}),
        ({"removeInputCol": True}, {"s": {"a": 1, "b": 2}}),
        ({"inputCols": ["b", "a"]}, {"a": 1, "b": 2, "s": {"b": 2, "a": 1}}),
        ({"inputCols": ["a"], "excludeCols": ["a", "absent"]}, {"a": 1, "b": 2, "s": {"b": 2}}),
        ({"excludeCols": ["a"], "removeInputCol": True}, {"s": {"b": 2}, "a": 1}),
        ({"inputCols": ["a"], "outputCol": "a", "removeInputCol": True}, {"b": 2, "a": {"a": 1}}),
    ],
)
def test_struct_assembler(flows, params, row):
    result = flows.run({"a": [1], "b": [2]}, [spark("StructAssembler", **({"outputCol": "s"} | params))])
    assert repr(result.to_pylist()) == repr([row])


def test_duckdb_is_strict_about_columns(flows):
    assert "absent" in flows.error(PEOPLE, [{"rename": {"absent": "x"}}], "duckdb")
    assert "stage 1 (drop" in flows.error(PEOPLE, [{"drop": ["id", "NAME"]}], "duckdb")


def test_a_sum_of_integers_is_a_decimal_in_the_next_stage(flows):
    stages = [{"sql": "SELECT sum(id) AS s FROM __THIS__"}, {"add_column": {"name": "t", "expr": "typeof(s)"}}]
    assert flows.run(PEOPLE, stages, "duckdb").to_pylist() == [{"s": Decimal(6), "t": "DECIMAL(38,0)"}]


@pytest.mark.parametrize(("engine", "shape"), [("spark", spark2), ("duckdb", duck)])
def test_join_tables(flows, engine, shape):
    flows.table("pets", PETS)
    flows.table("sizes", {"size": ["s", "l"]})
    pq.write_table(pa.table(PETS), flows.folder / "pets.parquet")
    pets = "'pets.parquet'" if engine == "duckdb" else "pets"
    tables = [
        {"table": pets, "alias": "p", "joinType": "left_anti", "joinExpression": "p.id = me.id"},
        {"table": "pets", "alias": "q", "joinType": "left_semi", "joinExpression": "q.age = me.id"},
        {"table": "sizes", "alias": "s", "joinType": "cross", "joinExpression": ""},
    ]
    stage = shape("JoinTablesByExpr", alias="me", tables=tables, select_stm="me.id, upper(s.size) AS size")
    assert bag(flows.run(PEOPLE, [stage], engine)) == [(3, "L"), (3, "S")]


def test_a_joined_table_takes_no_clauses(flows):
    flows.table("pets", PETS)
    table = "pets QUALIFY row_number() OVER (PARTITION BY id ORDER BY age) = 1"
    tables = [{"table": table, "alias": "p", "joinType": "inner", "joinExpression": "p.id = a.id"}]
    assert "nothing more" in flows.error(PEOPLE, [duck("JoinTablesByExpr", tables=tables)], "duckdb")


@pytest.mark.parametrize(
    ("params", "in_spark", "in_duckdb"),
    [
        ({}, range(1, 6), range(1, 6)),
        ({"offset": 1, "length": 2}, [3, 4], [3, 4]),
        ({"how": "future", "offset": 1, "length": 2}, [4, 5], [6, 7]),
        ({"how": "now", "offset": 2, "length": 9}, [3], [5]),
        # Spark's `length` bound is in WHERE, so it drops the earlier rows and leaves no unmatched one.
        ({"length": 2, "join_type": "LEFT JOIN"}, [4, 5], range(1, 10)),
    ],
)
def test_point_in_time(flows, params, in_spark, in_duckdb):
    flows.table("spine", {"id": [1, 2], "applied": ["2024-01-05", "2024-01-09"]})
    table = {"id": [1] * 9, "event_time": [date(2024, 1, day) for day in range(1, 10)]}
    for engine, shape, days in [("spark", spark2, in_spark), ("duckdb", duck, in_duckdb)]:
        stage = shape("PointInTime", spine="spine", app_date="applied", broadcast=True, **params)
        assert bag(flows.run(table, [stage], engine)) == [(1, date(2024, 1, day)) for day in days]


HISTORY = {
    "id": [1] * 5 + [2],
    "day": ["20240110", "20240109", "20240108", "20240101", "20240111", "20240111"],
    "application_date": ["2024-01-10"] * 6,
    "x": [4, 4, 2, 0, 100, None],
    "y": ["a", "b", "b", "c", "c", "d"],
}


def second_order(*rules):
    return spark2("SecondOrderAggregator", idCol="id", featureDateFormat="yyyyMMdd", rules=list(rules))


def test_second_order_in_spark(flows):
    days = {"dayLimitLower1": 0, "dayLimitUpper1": "2"}
    stage = second_order(
        {"name": "basic", "features": "x", "aggregations": "avg", "filterCondition": "", "dayLimitLower1": ""},
        {"name": "basic_days", "features": "y", "aggregations": "entropy,most_frequent", **days},
        {"name": "basic_days", "features": "x, y", "aggregations": "count", "filterCondition": "x IN (2, 3),", **days},
        {
            "name": "ratio",
            "features": "x",
            "aggregations": "sum,count",
            "dayLimitLower2": 3,
            "dayLimitUpper2": 9,
            **days,
        },
        {"name": "since", "features": "x", "aggregations": "count,max,std", "filterCondition": "_days_between < 2"},
    )
    result = flows.run(HISTORY, [stage])
    assert result.schema.field("y_ENTROPY_0_2").type == pa.float32()
    assert result.sort_by("id").to_pydict() == {
        "id": [1, 2],
        "x_AVG": [2.5, None],
        "y_ENTROPY_0_2": pytest.approx([math.log2(3) - 2 / 3, None]),
        "y_MOST_FREQUENT_0_2": ["b", None],
        "x_COUNT_0_2": [1, 0],
        "y_COUNT_0_2": [3, 0],
        "x_SUM02_SUM39": [None, None],
        "x_COUNT02_COUNT39": [3.0, None],
        "SINCE_COUNT_x": [3, None],
        "SINCE_MAX_x": [1, None],
        "SINCE_STD_x": pytest.approx([96 / math.sqrt(3), None]),
    }
    assert "order of rows" in flows.error(
        HISTORY, [second_order({"name": "basic", "features": "x", "aggregations": "last"})]
    )


def test_second_order_in_duckdb(flows):
    days = {"dayLimitLower1": 0, "dayLimitUpper1": 2, "dayLimitLower2": 3, "dayLimitUpper2": 9}
    rules = [
        {"name": "ratio", "features": "x", "aggregations": "sum, count", "filterCondition": "false", **days},
        {"name": "since", "features": "x,y", "aggregations": "max"},
    ]
    stage = duck(
        "SecondOrderAggregator", idCol="id", featureDateCol="day", applicationDateCol="application_date", rules=rules
    )
    table = HISTORY | {"day": [f"2024-01-{day[6:]}" for day in HISTORY["day"]]}
    result = flows.run(table, [stage], "duckdb")
    names = ["id", "x_SUM0_2_SUM3_9", "x_COUNT0_2_COUNT3_9", "SINCE_MAX_x_GEO_D", "SINCE_MAX_y_GEO_D"]
    assert result.column_names == names
    assert bag(result) == bag([(1, None, 3.0, 4, "c"), (2, None, None, None, None)])


@pytest.mark.parametrize("engine", ["spark", "duckdb"])
def test_five_hundred_stages(flows, engine):
    def round_of(n):
        return [
            {"add_column": {"name": "m", "expr": "n + 1"}},
            {"drop": ["n"]},
            {"rename": {"m": "n"}},
            {"filter": f"k <> {n + 2}"},
            {"sql": "SELECT k, n FROM __THIS__"},
        ]

    stages = [stage for n in range(100) for stage in round_of(n)]
    assert bag(flows.run({"k": [1, 50], "n": [0, 0]}, stages, engine)) == [(1, 100)]


def test_a_flow_that_doubles_at_every_stage_is_refused(flows):
    stages = [{"sql": "SELECT * FROM __THIS__ UNION SELECT * FROM __THIS__"}] * 40
    assert "5000 stages" in flows.error({"n": [1]}, stages)
