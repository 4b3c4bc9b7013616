"""A project's CSV and JSON sources: as DuckDB detects them, and as people and spreadsheets save them."""

import csv
import gzip
import io
import random
from datetime import date, datetime, timedelta

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from projects import Project, rows_of

HEADER = ["id", "city", "amount", "day"]
ROWS = [
    (n, city, n * 1.5, date(2024, 1, 10) + timedelta(9 * n)) for n, city in enumerate(["Oslo", "Köln", "Lima"] * 2, 1)
]


def saved(delimiter=",", day="%Y-%m-%d", point=".", end="\n", rows=ROWS):
    lines = [HEADER] + [[str(n), city, str(x).replace(".", point), when.strftime(day)] for n, city, x, when in rows]
    return "".join(delimiter.join(line) + end for line in lines)


SAME = {
    "windows": "\ufeff" + saved(end="\r\n"),
    "old_mac": saved(end="\r"),
    "semicolons": saved(";", point=","),
    "tabs": saved("\t"),
    "spaces": saved(", "),
    "title": "Sales report,,,\n,,,\n" + saved(),
    "bare_title": 'The "big" list, 2024\n\n' + saved(";"),
    "comments": "# Exported: 2024-05-01\n# By: me\n" + saved(),
    "groups": "Where,,What,\n" + saved(),
    "sep_line": "sep=|\n" + saved("|"),
    "empty_rows": saved().replace("\n3", "\n\n  \n,,,\n3") + ",,,\n\n",
    "last_column_empty": saved(end=",\n"),
    "day_first": saved(day="%d/%m/%Y"),
    "month_first": saved(day="%-m/%-d/%Y"),
    "dots": saved(";", day="%d.%m.%Y"),
    "year_first": saved(day="%Y/%m/%d"),
    "month_name": saved(day="%d %b %Y"),
}
EARLY = [(*row[:3], date(2024, 2, row[0])) for row in ROWS]
REFUSED = {
    "ambiguous": (saved(day="%d/%m/%Y", rows=EARLY), {}, ["`01/02/2024`", "line 2", 'dateformat: "%m/%d/%Y"']),
    "thousands": ("a;b\nx;1,234\ny;5,678\n", {}, ["`1,234`", "decimal_separator"]),
    "totals": (saved() + "Total,,31.5,\n", {}, ["line 8", "totals: drop"]),
    "twin": ("firm,x\nTotal,1\nShell,2\nTotal,3\n", {"params": {"totals": "drop"}}, ["an earlier row"]),
    "units": (saved().replace("day\n", "day\n,,EUR,\n"), {}, ["Line 2", "units"]),
    "ragged": (saved() + "7,Rio, Brazil,1,2024-01-01\n", {}, ["Line 8 has 5 values"]),
    "fence": ("```csv\n" + saved() + "```\n", {}, ["Line 9", "```"]),
    "serial": ("id,day\n1,45342\n", {"columns": {"day": "DATE"}}, ["`45342` is not a DATE", "line 2"]),
    "renamed": (saved(), {"columns": {"amounts": "DOUBLE"}}, ["Did you mean `amount`"]),
    "latin": (saved().encode("cp1252"), {}, ["not UTF-8", "encoding"]),
    "empty": ("", {}, ["is empty"]),
}
LIKE_DUCKDB = [
    "a,b,c,d\n007,1,yes,y\n12,-2,no,n\n",
    "1,2.5,x\n3,4.5,y\n",
    "x,y\nz,w\n",
    "a,a,,A\n1,2,3,4\n",
    'a,b\n"",1\n"x, ""y""\nz",\n',
    'a,b\n"x\\"y",1\n',
    "a,b\n'x,y',1\n",
    'a,b\n5" x,+2\n',
    "a,b\n",
    "a,b,c\n,1e3,10:00:00\n,.5,11:30:00\n",
    "a|b\n2024-01-01T10:00:00Z|2024-01-01 10:00:00.25\n",
    "name\nAnn Lee\nBo\n",
    "a,b\n1,x\n 2,y \n",
]


def duckdb_table(path, reader):
    """Through Parquet, as a node's result is."""
    with duckdb.connect() as db:
        db.execute("SET TimeZone = 'UTC'")
        return db.sql(f"FROM {reader}('{path}')").to_arrow_table()


def assert_like_duckdb(project, name, reader, file):
    ours, theirs = project.table(f"source.{name}"), duckdb_table(project.root / file, reader)
    assert ours.column_names == theirs.column_names, name
    assert repr(rows_of(ours)).replace("datetime.timezone.utc", "Z") == repr(rows_of(theirs)).replace(
        "datetime.timezone.utc", "Z"
    ), name


def test_every_way_to_save_a_file_gives_the_same_rows(headrace):
    project = Project(headrace)
    for name, text in SAME.items():
        project.source(name, text)
    project.source("gzip", gzip.compress(SAME["title"].encode()), "data/a.csv.gz")
    project.source("latin", saved().encode("cp1252"), params={"encoding": "windows-1252"})
    project.source("totals", saved() + "Total,,31.5,\n", params={"totals": "drop"})
    for node in project.apply("--parallel"):
        assert (project.table(node).column_names, project.rows(node)) == (HEADER, ROWS), node
    assert len(project.statuses()) == len(SAME) + 3


def test_a_file_that_is_ambiguous_or_broken_is_refused_with_the_cause(embedded):
    project = Project(embedded)
    for name, (text, keys, _) in REFUSED.items():
        project.source(name, text, **keys)
    faults = project.fault("apply", "--continue-on-error", status=1).split("] source.")
    for name, (_, _, parts) in REFUSED.items():
        fault = next(fault for fault in faults if fault.startswith(f"{name}: failed"))
        assert all(part in fault for part in parts), fault


def test_params_and_other_columns_settle_what_is_ambiguous(embedded):
    project = Project(embedded).source("told", saved(day="%d/%m/%Y", rows=EARLY), params={"dateformat": "%d/%m/%Y"})
    project.source("settled", "a;b;c;d\n01/02/2024;25/02/2024 10:30;1,234;0,5\n")
    project.source("text", "day,n\n31 Jan 2024,007\n", columns={"day": "VARCHAR", "n": "INTEGER", "gone": "A label"})
    project.source("dirty", "x\n" + "1\n" * 20 + "n/a\n")
    assert "`x` is read as text, because of `n/a`" in project.run("apply").stderr
    assert project.rows("source.told") == EARLY
    assert project.rows("source.settled") == [(date(2024, 2, 1), datetime(2024, 2, 25, 10, 30), 1.234, 0.5)]
    assert project.rows("source.text") == [("31 Jan 2024", 7)]


@pytest.mark.parametrize("params", [{"types": {"id": "VARCHAR"}}, {"nullstr": ["NA", "-"]}, {"thousands": "."}])
def test_a_param_that_would_change_the_rows_is_not_ignored(embedded, params):
    assert f"`{next(iter(params))}`" in Project(embedded).source("types", "id\n1\n", params=params).fault()


def test_files_of_a_glob_may_differ_in_layout(embedded):
    files = {"in/1.csv": "id,x\n1,1\n", "in/2.csv": "Title\nX;ID\n2.5;2\n", "in/3.csv": "id,x\n"}
    project = Project(embedded).write(
        files | {"seeknal/sources/a.yml": {"name": "a", "source": "csv", "table": "in/*.csv"}}
    )
    project.apply()
    assert project.rows("source.a") == [(1, 1.0), (2, 2.5)]
    assert "in/4.csv" in project.write({"in/4.csv": "id,y\n1,1\n"}).fault(status=1)


def random_file(rng):
    kinds = [
        lambda: rng.randint(-999, 999),
        lambda: round(rng.uniform(-9, 9), 2),
        lambda: rng.choice(["true", "false"]),
        lambda: date(2024, 1, 1) + timedelta(rng.randint(0, 99)),
        lambda: datetime(2024, 1, 1) + timedelta(seconds=rng.randint(0, 10**7)),
        lambda: "w" + "".join(rng.choices('ab é,;"\n', k=rng.randint(0, 4))) + "z",
    ]
    columns, text = [kinds[0], *rng.choices(kinds, k=rng.randint(1, 5))], io.StringIO()
    writer = csv.writer(text, delimiter=rng.choice(",;\t|"), lineterminator="\n")
    writer.writerow([f"c{n}" for n in range(len(columns))])
    writer.writerows(
        [None if n and rng.random() < 0.1 else make() for n, make in enumerate(columns)] for _ in range(30)
    )
    return text.getvalue()


def test_csv_is_detected_as_duckdb_detects_it(embedded):
    project, rng = Project(embedded), random.Random(4)
    texts = LIKE_DUCKDB + [random_file(rng) for _ in range(20)]
    for number, text in enumerate(texts):
        project.source(f"s{number}", text)
    project.apply()
    for number in range(len(texts)):
        assert_like_duckdb(project, f"s{number}", "read_csv", f"data/s{number}.csv")


@pytest.mark.parametrize("frame", ["{}\n{}\n", "[\n  {},\n  {}\n]"])
def test_json_keeps_its_order_and_gets_its_dates(embedded, frame):
    first = '{"z": 1, "day": "2024-01-31", "in": {"y": [1, 2.5], "at": "2024-01-31 10:00:00"}, "ok": true}'
    project = Project(embedded).source("a", frame.format(first, '{"z": 2, "more": "x"}'), "a.json", source="json")
    project.apply()
    assert_like_duckdb(project, "a", "read_json", "a.json")


def test_a_value_past_the_sample_is_not_rounded(embedded):
    """Files share the sample, so many files make each one's part small."""
    files = {f"in/{number}.csv": "n,text\n1,a\n" for number in range(300)}
    files["in/long.csv"] = "Title\nn,text\n" + f"1,{'a' * 200}\n" * 3000
    project = Project(embedded).write(
        files | {"seeknal/sources/a.yml": {"name": "a", "source": "csv", "table": "in/*.csv"}}
    )
    project.apply()
    assert project.table("source.a").num_rows == 3300
    fault = project.write({"in/long.csv": files["in/long.csv"] + "1.5,a\n"}).fault(status=1)
    assert "`1.5` in the column `n` is not a BIGINT" in fault
    node = {"name": "a", "source": "csv", "table": "in/*.csv", "params": {"totals": "drop"}}
    assert "cannot find the last row" in project.write({"seeknal/sources/a.yml": node}).fault(status=1)


def test_doubtful_columns_and_pasted_yaml_are_named(embedded):
    project = Project(embedded).source("a", "paid_on,price\n45342,$5\n45343,$7.50\n")
    said = project.run("apply").stderr
    assert "`paid_on` is read as numbers" in said and "`price` is read as text, because of `$5`" in said
    assert "no-break space" in project.write({"seeknal/sources/a.yml": "name:\u00a0a\nsource: csv\n"}).fault()


def test_parquet_that_needs_no_change_is_copied(headrace):
    project, plain = Project(headrace), pa.table({"id": [1, 2], "name": ["a", None]})
    for name, table in ("plain", plain), ("unsigned", plain.cast(pa.schema({"id": pa.uint8(), "name": pa.string()}))):
        pq.write_table(table, headrace.cwd / f"{name}.parquet", compression="gzip")
        project.write({f"seeknal/sources/{name}.yml": {"name": name, "source": "parquet", "table": f"{name}.parquet"}})
    for _ in range(2):
        project.apply("--full")
    (copy,) = (headrace.cwd / "target/intermediate/source_plain.parquet").iterdir()
    assert copy.read_bytes() == (headrace.cwd / "plain.parquet").read_bytes()
    assert project.rows("source.unsigned") == project.rows("source.plain") == [(1, "a"), (2, None)]
    assert project.table("source.unsigned")["id"].type == pa.int16()
