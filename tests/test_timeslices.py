"""Timeslices, path templates and table lists, from the command line and from Python."""

import json
import shutil
from datetime import datetime

import pytest
import yaml
from deltalake import DeltaTable
from harness import BINARY, ROOT
from headrace.yetl import Config, StageType, Timeslice, TimesliceUtcNow
from projects import delta_rows, write

EXAMPLE = ROOT / "examples" / "timeslices"
MASKS = "%Y/%m/%d", "%Y%m%d", "%Y%m%d%H%M"
FORMATTED = {
    "2023-07-30": ("2023/07/30", "20230730", "202307300000"),
    "2023-07-*": ("2023/07/*", "202307*", "202307*0000"),
    "2023-*-*": ("2023/*/*", "2023**", "2023**0000"),
    "*": ("*/*/*", "***", "***0000"),
    "*-07-04": ("*/07/04", "*0704", "*07040000"),
    "2023-07-30T*": ("2023/07/30", "20230730", "20230730*00"),
}


class Lake:
    """The example as one file, with its parts to change."""

    def __init__(self, headrace):
        self.headrace, self.table = headrace, headrace.cwd / "out/raw/shop/orders"
        self.definition = yaml.safe_load((EXAMPLE / "pipeline.yaml").read_text())
        self.definition["tables"] = yaml.safe_load((EXAMPLE / "tables.yaml").read_text())
        self.read = self.definition["defaults"]["landing"]["read"]
        self.orders = self.definition["tables"]["raw"]["delta_lake"]["shop"]["orders"]

    def land(self, day, *ids, name="a", broken=0):
        lines = [json.dumps({"order_id": id}) for id in ids] + ["{broken"] * broken
        file = f"landing/orders/{day.replace('-', '/')}/orders-{day.replace('-', '')}-{name}.json"
        write(self.headrace.cwd, {file: "\n".join(lines)})

    def run(self, timeslice, *words, **options):
        return self.headrace.submit(self.definition, "--timeslice", timeslice, *words, **options)

    def ids(self):
        return sorted(id for (id,) in delta_rows(self.table, "order_id") if id is not None)


@pytest.fixture
def lake(embedded):
    return Lake(embedded)


@pytest.mark.parametrize("text", FORMATTED)
def test_masks_in_python_and_in_paths(lake, text):
    timeslice = Timeslice.parse_iso_date(text)
    assert tuple(map(timeslice.strftime, MASKS)) == FORMATTED[text]
    lake.read |= {"container": "lake", "location": "s3://{{container}}/landing/{{table.lower()}}/{{path_date_format}}"}
    folder, day, _ = FORMATTED[text]
    assert f"reads s3://lake/landing/orders/{folder}/orders-{day}*.json\n" in lake.run(text, "--explain").stdout
    lake.read["filename_date_format"] = "%y.%j.%U.%W.%%d.%H"
    assert (
        f"orders-{timeslice.strftime('%y.%j.%U.%W.%%d')}.**.json" in lake.run(timeslice.argument(), "--explain").stdout
    )


def test_timeslices_in_python():
    assert str(Timeslice(2023, 7)) == "2023-07-* 00:00:00.000000"
    assert Timeslice("*", 2, 29).strftime("%m%d %j %%d") == "0229 * %d"
    assert Timeslice(2023, 7, 30, 5).argument() == "2023-07-30T05:*:*.*"
    assert "*" not in TimesliceUtcNow().argument()
    with pytest.raises(ValueError, match="%b"):
        Timeslice(2023).strftime("%b")


@pytest.mark.parametrize("text", ["2023-07", "2023-7-1", "2023-13-01", "2023-02-30", "0999-01-01", "2023-07-30T24"])
def test_what_is_no_timeslice(lake, text):
    assert text in lake.run(text, "--explain", status=2).stderr
    with pytest.raises(ValueError):
        Timeslice.parse_iso_date(text)


def test_loading_a_slice_again_replaces_it(headrace):
    lake = Lake(headrace)
    lake.orders |= {"delta_constraints": {"sane": "order_id > 0"}, "delta_properties": {"owner": "me"}}
    lake.definition["defaults"]["base"] = {"delta_lake": {"managed": True}}
    lake.definition["tables"]["base"] = {"delta_lake": {"shop": {"orders": {"depends_on": ["raw.shop.ord*"]}}}}
    for day, id in ("2023-07-04", 1), ("2023-07-30", 2), ("2023-08-04", 3):
        lake.land(day, id)
    lake.run("2023-07-*")
    assert delta_rows(lake.table) == [(1, datetime(2023, 7, 4)), (2, datetime(2023, 7, 30))]
    lake.land("2023-07-30", 20)
    lake.land("2023-07-30", 21, name="b")
    lake.run("2023-07-30", env={"TZ": "America/New_York"})
    assert lake.ids() == [1, 20, 21]
    lake.run("*-*-04")
    assert lake.ids() == [1, 3, 20, 21]
    lake.run("*")
    assert lake.ids() == [1, 3, 20, 21]
    assert headrace.rows("SELECT count(*) FROM shop.orders") == [(4,)]
    assert DeltaTable(lake.table).metadata().configuration == {"owner": "me", "delta.constraints.sane": "order_id > 0"}
    lake.land("2023-07-30", -1)
    assert "sane" in lake.run("2023-07-30", status=1).stderr
    assert lake.ids() == [1, 3, 20, 21]


def test_a_glob_loads_no_file_of_another_slice(lake):
    lake.read["location"] = "flat"
    write(lake.headrace.cwd, {f"flat/orders-2023{day}.json": f'{{"order_id": {int(day)}}}' for day in ("0415", "0704")})
    lake.run("2023-*-04")
    assert lake.ids() == [704]


def test_a_time_of_day_is_not_cut_to_fit_the_table(lake):
    for day, moment, kind, status in ("04", "", "DATE", 0), ("05", "T10:00:00", "TIMESTAMP", 1):
        record = json.dumps({"order_id": int(day), "placed": f"2023-07-{day}{moment}"})
        write(lake.headrace.cwd, {f"landing/orders/2023/07/{day}/orders-202307{day}.json": record})
        lake.read["schema"] = f"order_id INT, placed {kind}"
        said = lake.run(f"2023-07-{day}", status=status).stderr
    assert "`placed` as DATE" in said and lake.ids() == [4]


def test_thresholds(lake):
    lake.land("2023-07-30", *range(97), broken=3)
    assert "Warning: in raw.shop.orders, 3 invalid rows" in lake.run("2023-07-30").stderr
    assert len(delta_rows(lake.table, "_corrupt_record")) == 100
    lake.land("2023-07-30", *range(95), broken=5)
    lake.run("2023-07-30")
    lake.land("2023-07-30", *range(94), broken=6)
    assert "`invalid_ratio`" in lake.run("2023-07-30", status=1).stderr
    assert len(lake.ids()) == 95


def test_missing_files_and_triggers(lake):
    del lake.orders["exception_thresholds"]
    lake.land("2023-07-30", 1)
    assert "landing/orders/2023/07/31/orders-20230731*.json" in lake.run("2023-07-31", status=1).stderr
    lake.read["trigger"] = "ready-{{filename_date_format}}*.flg"
    assert "ready-20230730*.flg" in lake.run("2023-07-30", status=1).stderr
    lake.read["allow_empty"] = True
    assert "nothing to load" in lake.run("2023-07-30").stderr
    write(lake.headrace.cwd, {"landing/orders/2023/07/30/ready-20230730.flg": ""})
    lake.run("2023-07-30")
    assert lake.ids() == [1]


def test_a_reload_keeps_the_rows_of_an_absent_source(lake):
    lake.read["allow_empty"] = True
    lake.definition["tables"]["landing"]["read"]["shop"]["refunds"] = {"allow_empty": True}
    lake.orders["depends_on"].append("landing.shop.refunds")
    lake.land("2023-07-30", 1)
    lake.run("2023-07-30")
    lake.run("2023-07-30")
    refunds = "landing/refunds/2023/07/30/refunds-20230730.json"
    write(lake.headrace.cwd, {refunds: '{"order_id": 2}'})
    lake.run("2023-07-30")
    (lake.headrace.cwd / refunds).unlink()
    assert "lack 1 stored row" in lake.run("2023-07-30", status=1).stderr
    assert lake.ids() == [1, 2]


@pytest.mark.parametrize(
    ("read", "table", "message"),
    [
        ({"filename": "{{tabel}}.json"}, {}, "Did you mean `table`"),
        ({"path_date_format": "%Y/%b"}, {}, "`%b`"),
        ({"filename_date_format": "%Y%m"}, {}, "slice_date: path_date_format"),
        ({}, {"depends_on": ["landing.shop.nope*"]}, "No table matches"),
        ({}, {"vacuum": 31}, "needs a unit"),
    ],
)
def test_a_wrong_list(lake, read, table, message):
    lake.read |= read
    lake.orders |= table
    assert message in lake.run("2023-07-30", status=2).stderr


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("tables.yaml", lambda text: "\ufeff" + text.replace("\n", "\r\n"), None),
        ("tables.yaml", lambda text: "", "is empty"),
        ("tables.yaml", lambda text: f"```yaml\n{text}```\n", "fence"),
        ("tables.yaml", lambda text: text.replace("orders: null", "orders:\u00a0null"), "no-break space"),
        ("pipeline.yaml", lambda text: text.replace("  ", "\t"), "not valid YAML"),
    ],
)
def test_a_list_as_people_save_it(embedded, name, save, message):
    files = {own: (EXAMPLE / own).read_text() for own in ("pipeline.yaml", "tables.yaml")}
    write(embedded.cwd, files | {name: save(files[name])})
    done = embedded.run("submit", "pipeline.yaml", "--timeslice=2023-07-30", "--explain", status=2 if message else 0)
    assert (message or "orders-20230730*.json") in done.stdout + done.stderr


def test_a_bronze_source_may_be_a_read(lake):
    lake.land("2023-07-30", 1)
    lake.land("2023-07-31", 2)
    bronze = {"orders": {"source": lake.read, "rules": {"order_id": "positive"}}}
    silver = {"kept": {"sql": "SELECT * FROM orders", "rules": {"order_id": "positive"}}}
    lake.definition = {"schema": "s", "bronze": bronze, "silver": silver}
    lake.run("2023-07-31")
    assert delta_rows(lake.headrace.cwd / "spark-warehouse/s.db/kept") == [(2, datetime(2023, 7, 31))]


def test_a_yetl_project_from_python(lake, monkeypatch):
    monkeypatch.setenv("HEADRACE_BIN", BINARY)
    monkeypatch.delenv("HEADRACE_MASTER", raising=False)
    monkeypatch.chdir(lake.headrace.cwd)
    tables, defaults = lake.definition["tables"], lake.definition["defaults"]
    lake.read |= {
        "spark_schema": "../schema/{{table}}.yaml",
        "options": {"columnNameOfCorruptRecord": "bad", "multiLine": False},
    }
    defaults["raw"]["delta_lake"] |= {"delta_properties": {"lost": 1}, "sql": "../{{project}}.sql"}
    tables["raw"]["delta_lake"]["delta_properties"] = {"a": 1, "b": 1}
    lake.orders |= {"delta_properties": {"b": 2}, "custom_properties": {"group": 1}}
    schema = {"type": "struct", "fields": [{"name": "order_id", "type": "long", "nullable": True, "metadata": {}}]}
    files = {
        "shop/shop.yaml": "name: shop",
        "shop/shop.sql": "CREATE TABLE {{database}}.{{table}} (order_id INT) USING delta LOCATION '{{location}}' TBLPROPERTIES ({{delta_properties}})",
        "shop/schema/orders.yaml": schema,
        "shop/pipelines/nightly.yaml": {"version": "3.0.0", "tables": "./tables.yaml"} | defaults,
        "shop/pipelines/tables.yaml": tables,
    }
    write(lake.headrace.cwd, files)
    config = Config("shop", "nightly", Timeslice(2023, 7))
    mapping = config.get_table_mapping(StageType.raw, "shop", "orders")
    assert mapping.source.path == "landing/orders/2023/07/*/orders-202307**.json"
    assert mapping.source.spark_schema.names == ["order_id", "bad"] and mapping.source.options["multiLine"] is False
    assert (mapping.destination.location, mapping.destination.delta_properties) == (
        "out/raw/shop/orders",
        {"a": 1, "b": 2},
    )
    assert mapping.destination.checkpoint == "shop.orders-shop.orders"
    assert mapping.destination.exception_thresholds.invalid_ratio == 0.05
    assert config.lookup_table("*", table="ord*", first_match=False, group=1) == [mapping.destination]
    with pytest.raises(LookupError):
        config.lookup_table(StageType.raw, group=2)
    lake.land("2023-07-30", 1)
    config.load()
    config.load()
    assert delta_rows(lake.table, "order_id", "bad") == [(1, None)]


def test_the_example(embedded):
    shutil.copytree(EXAMPLE, embedded.cwd, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    embedded.run("submit", "pipeline.yaml", "--timeslice", "2023-07-*")
    assert delta_rows(embedded.cwd / "out/raw/shop/orders", "order_id") == [(1,), (2,), (3,)]
