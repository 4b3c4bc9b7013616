"""Programs in Seeknal's style. `test_python_api.py` runs this file in a process of its own, which gets a session."""

import datetime
import importlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from harness import ROOT, Headrace
from headrace.entity import Entity
from headrace.extractors import BaseExtractor
from headrace.featurestore.duckdbengine.feature_group import FeatureGroupDuckDB, Materialization
from headrace.flow import Flow, FlowInput, FlowInputEnum, FlowOutput, FlowOutputEnum, run_flow
from headrace.spark import SparkSession
from headrace.tasks.duckdb import DuckDBTask
from headrace.tasks.duckdb import aggregators as DG
from headrace.tasks.duckdb import transformers as DT
from headrace.tasks.sparkengine import Extractor, Loader, SparkEngineTask
from headrace.tasks.sparkengine import aggregators as G
from headrace.tasks.sparkengine import transformers as T

CASES = ROOT / "tests" / "cases" / "flows"
EVENTS = FlowInput(str(CASES / "data" / "events.parquet"), FlowInputEnum.PARQUET)
ARROW = FlowOutput(kind=FlowOutputEnum.ARROW_DATAFRAME)
ORDERS = pa.table({"id": [1, 2, 3, None], "day": ["20240101", "20240102", "20240201", "20240301"], "n": [5, 0, 7, 1]})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(ORDERS, "orders.parquet")


def orders(*tasks, output=ARROW, name="orders"):
    source = FlowInput(Path("orders.parquet"), FlowInputEnum.PARQUET)
    return Flow(name, source, tasks=list(tasks), output=output).set_input_date_col("day")


def rows(table):
    return sorted((tuple(row.values()) for row in table.to_pylist()), key=repr)


def assert_as_recorded(case, task):
    got, expected = (
        Flow(case, EVENTS, tasks=[task], output=ARROW).run(),
        pq.read_table(CASES / case / "expected.parquet"),
    )
    assert got.column_names == expected.column_names
    for row, wanted in zip(rows(got), rows(expected), strict=True):
        assert row == tuple(pytest.approx(value) if isinstance(value, float) else value for value in wanted)


def test_the_output_chooses_the_result():
    spark = SparkEngineTask().add_filter_by_expr("id < 3").add_new_column("id / n", "ratio").drop_columns(["day"])
    duck = DuckDBTask().add_sql("SELECT id, n // 2 AS half FROM __THIS__").select_columns(["half"])
    frame = orders(spark, output=None).run()
    assert sorted(frame.collect()) == [(1, 5, 0.2), (2, 0, None)]
    assert frame.sparkSession.conf.get("spark.sql.ansi.enabled") == "true"
    assert rows(orders(spark, duck, output=FlowOutput()).run()) == [(0,), (2,)]
    assert sorted(orders(duck, output=FlowOutput(kind="pandas_dataframe")).run().half) == [0, 0, 2, 3]
    assert orders(duck, output=FlowOutput("out", FlowOutputEnum.PARQUET)).run() is None
    assert pq.read_table("out").num_rows == 4


def test_run_arguments():
    flow = orders(SparkEngineTask().add_filter_by_expr("n >= {least}").select_columns(["n"]))
    assert rows(flow.run({"least": 6})) == [(7,)]
    assert rows(flow.run({"least": 0}, date=[datetime.date(2024, 1, 2), "202403"])) == [(0,), (1,)]
    assert rows(flow.run({"least": 0}, {"day": "20240[12]"}, start_date=datetime.datetime(2024, 1, 2))) == [(0,), (7,)]
    with pytest.raises(Exception, match="least"):
        flow.run()


def test_last_n_days_give_what_seeknal_gave():
    total = DG.FunctionAggregator(inputCol="amount", outputCol="amount_sum_7d", accumulatorFunction="sum")
    week = DG.LastNDaysAggregator(group_by_cols=["user_id"], window=7, date_col="date_id", aggregators=[total])
    assert_as_recorded("guide_duckdb_last_7_days", DuckDBTask().add_stage(aggregator=week))
    default = {"defaultAggregateValue": "0", "defaultAggregateValueType": G.AggregateValueType.INT}
    recent = G.LastNDaysAggregator(
        group_by_cols=["user_id"],
        window=10,
        date_col="date_id",
        date_pattern="yyyyMMdd",
        renamed_cols=[G.RenamedCols(name="kinds", newName="event_kinds")],
        aggregators=[
            G.FunctionAggregator(inputCol="amount", outputCol="top", accumulatorFunction="max"),
            G.ExpressionAggregator(expression="count(DISTINCT event_type)", outputCol="kinds"),
            G.DayTypeAggregator(inputCol="amount", outputCol="spend", weekdayCol="is_weekday", **default),
        ],
    )
    task = SparkEngineTask().add_stage(transformer=T.Transformer(T.ClassName.ADD_DAY_TYPE, dateCol="date_id"))
    assert_as_recorded("spark_last_n_days", task.add_stage(aggregator=recent))


def test_tables_in_memory_and_views():
    class Clock(BaseExtractor):
        def extract(self):
            return pa.table({"id": [2**60, None], "at": [datetime.datetime(2024, 1, 1), None]})

    clock = Flow("clock", FlowInput(Clock(), FlowInputEnum.EXTRACTOR), tasks=[DuckDBTask()])
    assert clock.run().equals(Clock().extract())
    assert DuckDBTask().add_input(dataframe=ORDERS.slice(0, 0)).transform().schema == ORDERS.schema

    names = SparkSession.builder.getOrCreate().createDataFrame([(1, "one")], "key long, name string")
    join = {"right_df": names, "left_columns": ["id"], "right_columns": ["key"]}
    task = SparkEngineTask().add_input(dataframe=ORDERS.to_pandas()).add_stage("named", "JoinById", join)
    assert [(row.n, row.name) for row in task.transform().collect()] == [(5, "one")]
    names.createOrReplaceTempView("names")
    others = DT.TableJoinDef("names", "b", DT.JoinType.LEFT_ANTI, "a.id = b.key")
    assert orders(DuckDBTask().add_stage(transformer=DT.JoinTablesByExpr(tables=[others]))).run().num_rows == 3
    with pytest.raises(ValueError, match="in memory"):
        orders(task).as_yaml()
    with pytest.raises(ValueError, match="Give one of"):
        SparkEngineTask().add_input(dataframe=names, table="names")
    with pytest.raises(ValueError, match="has its own"):
        DuckDBTask().add_stage(transformer=DT.JoinTablesByExpr(tables=[others]), params={"select_stm": "a.*"})


def test_window_order_follows_the_dialect():
    def first(task, **order):
        rank = T.AddWindowFunction(
            inputCol="n",
            outputCol="r",
            windowFunction=T.WindowFunction.RANK,
            partitionCols=["k"],
            orderCols=["n"],
            **order,
        )
        task.add_new_column("1", "k").add_stage(transformer=rank).add_filter_by_expr("r = 1")
        return orders(task).run()["n"].to_pylist()

    assert [first(SparkEngineTask()), first(SparkEngineTask(), ascending=False), first(DuckDBTask())] == [[0], [7], [7]]


def test_an_export_runs_from_the_command_line():
    Path("in.csv").write_text("id,n\n1,2\n1,3\n")
    assert DuckDBTask().add_input(path="in.csv").transform(return_as_pandas=True).n.sum() == 5
    total = G.Aggregator(group_by_cols=["id"], aggregators=[G.FunctionAggregator(inputCol="n", outputCol="total")])
    flow = Flow(
        "csvTotals",
        FlowInput(Extractor(source="file", params={"path": "in.csv", "header": True}), FlowInputEnum.EXTRACTOR),
        tasks=[SparkEngineTask("sum").add_stage(aggregator=total)],
        output=FlowOutput(Loader(source="file", params={"path": "out", "format": "parquet"}), FlowOutputEnum.LOADER),
    )
    Headrace(".").submit(flow.as_yaml())
    assert pq.read_table("out").to_pylist() == [{"id": "1", "total": 5.0}]
    assert Flow.from_dict(yaml.safe_load(flow.as_yaml())).as_dict() == flow.as_dict()


def test_saved_flows():
    saved = orders(DuckDBTask().add_filter_by_expr("n > 5"), name="myFlow").get_or_create()
    assert saved.flow_id and Path("spark-warehouse/_flows/my_flow.yaml").exists()
    assert Flow("my_flow").get_or_create().tasks == saved.tasks
    assert run_flow("myFlow").num_rows == 1
    saved.update(name="../odd name", tasks=[])
    assert [(flow.name, flow.run().num_rows) for flow in Flow.list()] == [("../odd name", 4)]
    saved.delete()
    with pytest.raises(ValueError, match="no saved Flow"):
        saved.get()


def test_feature_groups_keep_versions():
    store = Materialization(event_time_col="day", offline_store_path="features")
    group = FeatureGroupDuckDB("totals", Entity("order", ["id"]).get_or_create(), store, "shop").get_or_create()
    for condition in ("n > 0", "n > 5"):
        orders(DuckDBTask().add_filter_by_expr(condition), output=FlowOutput(group, FlowOutputEnum.FEATURE_GROUP)).run()
    read = [
        Flow("read", FlowInput(each, "feature_group"), output=ARROW).run() for each in (group.get_version(1), group)
    ]
    assert [table.num_rows for table in read] == [3, 1]
    assert read[0].column_names == ["id", "event_time", "n", "name"]


def test_a_wrong_stage_is_named():
    with pytest.raises(Exception, match=r"(?s)UNRESOLVED_COLUMN.*task 1 `bad`"):
        orders(SparkEngineTask("bad").add_filter_by_expr("nn > 1")).run()


def test_stage_classes_have_the_engines_parameters():
    """The engine refuses an unknown class or key before it looks at any value."""
    stages = importlib.import_module("headrace.tasks.stages")
    classes = [kind for kind in vars(T).values() if isinstance(kind, type) and issubclass(kind, stages.Stage)]
    for kind in [kind for kind in classes if kind is not T.Transformer]:
        stage = kind(**dict.fromkeys(kind.__dataclass_fields__, [[0]]))
        with pytest.raises(Exception) as failure:
            orders(SparkEngineTask().add_stage(transformer=stage)).run()
        assert kind.__name__ in str(failure.value)
        assert not any(text in str(failure.value) for text in ("nknown", "is not a stage class")), failure.value
