"""CSV, JSON and plain text, beside real Spark's reading of the same files."""

import bz2
import gzip
import random
import re
import zlib

import pyarrow as pa
import pytest
from reading import check_against_spark, select, write_bytes

INFER = {"header": "true", "inferSchema": "true"}
CORRUPT = "a INT, b STRING, c DOUBLE, _corrupt_record STRING"
RAGGED = '1,x,1.5\n2,y\nthree,z,3\n4,w,4,extra\n\n  \n5,"",\n'
TYPES = """int,long,big,double,bool,date,time,mixed,blank,commas,padded,special,when,odd
1,3000000000,123456789012345678901234,1.5,true,2024-01-31,2024-01-31 10:00:00,2024-01-31,,"1,000", 7,NaN,12:30,1d
-02,+5,1,1e3,FALSE,2024-02-29,2024-01-31T10:00:00.5+02:00,2024-01-31 10:00,,2,8 ,-Inf,2024-01,.5
"""
BAD_JSON = '{"a":1,"b":"x"}\n{"a":"one","b":"y"}\n{"a":\n\n[{"a":2},{"a":3}]\n7\n'


def noise(seed):
    """Lines of quotes, escapes, delimiters and blanks."""
    choose = random.Random(seed)
    pieces = ["a", "bé", ",", ",", '"', '"', '""', "\\", " ", '","']
    lines = (f"{n}," + "".join(choose.choices(pieces, k=choose.randint(1, 8))) + "\n" for n in range(1500))
    # Spark has further habits for a backslash or a blank after a stray quote, which Headrace does not share.
    return "".join(line for line in lines if not re.search(r'" *\\|" +[^, \n]', line))


NOISY = "n INT, a STRING, b STRING, c STRING, d STRING"

# Each is a file's name, its content, and the arguments of `select`.
CASES = {
    "defaults": ("f.csv", "a,b\n1,\n", {}),
    "inference": ("f.csv", TYPES, INFER),
    "no dates": ("f.csv", TYPES, INFER | {"preferDate": "false"}),
    "awkward header": ("f.csv", "a,,A,b c,NA\n1,2,3,4,NA\n", INFER | {"nullValue": "NA"}),
    "header alone": ("f.csv", "a,b\n", INFER),
    "spreadsheet": ("f.csv", '\ufeffid;név\r\n1;"Ő;x"\r\n;\r\n\r\n2;東京', INFER | {"sep": ";"}),
    "carriage returns": ("f.csv", "a,b\r1,2\r3,4\r", INFER),
    "comments and tabs": ("f.csv", "#c\n\na\tb\n#d\n1\t#\n", INFER | {"sep": "\\t", "comment": "#"}),
    "long delimiter": ("f.csv", 'a||b\n1|2||"x||y"\n', INFER | {"sep": "||"}),
    "line separator": ("f.csv", "a,b~1,2~3,4", INFER | {"lineSep": "~"}),
    "null and empty": ("f.csv", 'NA,"",,"NA",x\n', {"nullValue": "NA"}),
    "empty value": ("f.csv", 'a,"",\n', {"emptyValue": "nothing"}),
    "no quotes": ("f.csv", '"a,b",c\n', {"quote": ""}),
    "patterns": (
        "f.csv",
        "d,t\n31/01/2024,31.01.2024 10h05\n",
        INFER | {"dateFormat": "dd/MM/yyyy", "timestampFormat": "dd.MM.yyyy HH'h'mm", "timeZone": "Asia/Jakarta"},
    ),
    "declared types": (
        "f.csv",
        '127,1.255,"1,234.5",2024-1-5,2024-01-31 10:00,é,TRUE\n128,inf,1e9,x,y,,1\n',
        {"schema": "a TINYINT, b FLOAT, c DECIMAL(7,2), d DATE, e TIMESTAMP_NTZ, f BINARY, g BOOLEAN"},
    ),
    "permissive": ("f.csv", RAGGED, {"schema": CORRUPT}),
    "permissive, pruned": ("f.csv", RAGGED, {"schema": CORRUPT, "columns": "b, _corrupt_record"}),
    "drop malformed": ("f.csv", RAGGED, {"schema": CORRUPT, "mode": "DROPMALFORMED"}),
    "drop malformed, counted": (
        "f.csv",
        RAGGED,
        {"schema": CORRUPT, "mode": "DROPMALFORMED", "columns": "count(*) AS n"},
    ),
    "several lines": (
        "f.csv",
        '\ufeffa,b\r\n1,"x\r\ny"\r\n\r\n2,"say ""hi"""\r\n',
        INFER | {"multiLine": "true", "escape": '"'},
    ),
    "latin-1": ("f.csv", "a\ncafé\n".encode("latin-1"), INFER | {"encoding": "ISO-8859-1"}),
    "utf-16": ("f.csv", "a,b\r\n1,東\r\n".encode("utf-16"), INFER | {"encoding": "UTF-16", "multiLine": "true"}),
    "gzip": ("f.csv.gz", gzip.compress(b"a\n1\n") + gzip.compress(b"2\n"), INFER),
    "bzip2": ("f.csv.bz2", bz2.compress(b"a\n1\n"), INFER),
    "deflate": ("f.csv.deflate", zlib.compress(b"a\n1\n"), INFER),
    "noise": ("f.csv", noise(1), {"schema": NOISY}),
    "noise, doubled quotes": ("f.csv", noise(2), {"schema": NOISY, "escape": '"'}),
    "noise, trimmed": (
        "f.csv",
        noise(3),
        {"schema": NOISY, "ignoreLeadingWhiteSpace": "true", "ignoreTrailingWhiteSpace": "true"},
    ),
    "noise, closing quote": (
        "f.csv",
        noise(4).replace("\\", ""),
        {"schema": NOISY, "unescapedQuoteHandling": "STOP_AT_CLOSING_QUOTE"},
    ),
    "noise, skipped": ("f.csv", noise(5), {"schema": NOISY, "unescapedQuoteHandling": "SKIP_VALUE"}),
    "json": ("f.json", '\ufeff{"b":1,"a":{"y":[1,2.5],"x":null}}\r\n\r\n{"b":"é","c":[{"k":true}]}', {}),
    "json permissive": ("f.json", BAD_JSON, {}),
    "json declared": (
        "f.json",
        BAD_JSON,
        {"schema": "a INT, b STRING, bad STRING", "columnNameOfCorruptRecord": "bad"},
    ),
    "json drop malformed": ("f.json", BAD_JSON, {"schema": "a INT, b STRING", "mode": "DROPMALFORMED"}),
    "json document": ("f.json", '[\n {"a": 1},\n {"a": 2, "b": "x"}\n]\n', {"multiLine": "true"}),
    "json gzip": ("f.json.gz", gzip.compress(b'{"a":1}\n'), {}),
    "lines": ("f.text", "a\r\n\nb", {}),
    "whole text": ("f.text", "a\nb\n", {"wholetext": "true"}),
}


@pytest.mark.parametrize("case", CASES)
def test_reads_as_spark_does(embedded, spark, case):
    name, content, options = CASES[case]
    script = select(name.split(".")[1], write_bytes(embedded.cwd / name, content), **options)
    check_against_spark(embedded, spark, script)


@pytest.mark.parametrize("codec", ["snappy", "lz4"])
def test_hadoop_codecs(embedded, spark, codec):
    spark.range(100_000).write.csv(str(embedded.cwd / "t"), compression=codec)
    assert embedded.rows(select("csv", "t", "count(*), sum(id)", "id LONG")) == [(100_000, 4_999_950_000)]


def test_zstd(embedded):
    write_bytes(embedded.cwd / "f.csv.zst", pa.compress(b"1,2\n", "zstd", asbytes=True))
    assert embedded.rows("SELECT * FROM csv.`f.csv.zst`") == [("1", "2")]


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_a_large_file_is_split_and_its_lines_are_still_named(headrace, kind):
    line = "{0},é{0}\r\n" if kind == "csv" else '{{"n":{0},"t":"é{0}"}}\n'
    lines = [line.format(n) for n in range(150_000)]
    write_bytes(headrace.cwd / "f", "".join(lines))
    conf, totals = {"headrace.partitions": 3}, "count(*), sum(n), count_if(t = concat('é', n))"
    script = select(kind, "f", totals, "n LONG, t STRING", mode="FAILFAST")
    assert headrace.rows(script, conf=conf) == [(150_000, sum(range(150_000)), 150_000)]

    lines[140_000] = line.format('"x"')
    write_bytes(headrace.cwd / "f", "".join(lines))
    message = headrace.error(script, conf=conf)
    assert "MALFORMED_RECORD_IN_PARSING" in message
    assert f"{headrace.cwd / 'f'}, line 140001" in message


@pytest.mark.parametrize(
    ("name", "content", "options", "words"),
    [
        ("f.csv", "a\nb\ncafé\n".encode("cp1252"), {}, ["not UTF-8", "`encoding`", "f.csv, line 3"]),
        ("f.csv", "a,b\n".encode("utf-16"), {}, ["not UTF-8"]),
        ("f.csv", "a,b\n".encode("utf-16-le"), {}, ["not UTF-8"]),
        ("f.csv", "b,a\n1,2\n", {"schema": "a INT, b INT", "header": "true", "enforceSchema": "false"}, ["header"]),
        ("f.csv", 'a\n"x\ny"\n1,2\n', {"multiLine": "true", "mode": "FAILFAST"}, ["2 values", "line 4"]),
        ("f.csv", "a\n", {"header": "yes"}, ["`header`", "true or false"]),
        ("f.csv", "a\n", {"schema": "a ARRAY<INT>"}, ["UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE"]),
        ("f.csv", "", {}, ["UNABLE_TO_INFER_SCHEMA"]),
        ("f.csv.gz", gzip.compress(b"a\n" * 999)[:-12], {}, ["f.csv.gz"]),
        ("f.json", '{\n "a": 1\n}\n', {}, ["QUERY_ONLY_CORRUPT_RECORD_COLUMN", "multiLine"]),
    ],
)
def test_refusals_name_the_cause(embedded, name, content, options, words):
    write_bytes(embedded.cwd / name, content)
    message = embedded.error(select(name.split(".")[1], name, **options))
    assert all(word in message for word in words), message
