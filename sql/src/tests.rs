use std::fs;

use headrace_plan::Dialect::{DuckDb, Spark};
use headrace_plan::statement::SessionStatement;
use headrace_plan::types::IntervalField::{Day, Hour, Month, Second, Year};
use headrace_plan::{Error, ErrorKind, Literal};

use super::*;

fn with_large_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(512 << 20).spawn(test).unwrap().join().unwrap();
}

/// The parsed statement without its positions.
fn shape(sql: &str, dialect: Dialect) -> String {
    let shown = format!("{:?}", parse_script(sql, dialect).unwrap_or_else(|error| panic!("{sql}: {error}")));
    let mut parts = shown.split("Some(Position {");
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |shape, part| shape + "None" + part.split_once("})").unwrap().1)
}

fn assert_alike(dialect: Dialect, pairs: &[(&str, &str)]) {
    for (written, meant) in pairs {
        assert_eq!(shape(written, dialect), shape(meant, dialect), "{written}");
    }
}

fn literal(sql: &str) -> Literal {
    match parse_expr(sql, Spark).unwrap() {
        Expr::Literal(literal) => literal,
        other => panic!("{sql}: {other:?}"),
    }
}

fn failure(sql: &str) -> Error {
    parse_script(sql, Spark).unwrap_err()
}

/// The SQL, dialect and expected error class of each recorded case.
fn recorded_cases() -> Vec<(String, Dialect, Option<String>)> {
    let files = fs::read_dir("../tests/cases/sql").unwrap();
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.sort();
    let lines: String = paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    let case = |line| {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let dialect = if case["dialect"] == "duckdb" { DuckDb } else { Spark };
        (case["sql"].as_str().unwrap().to_owned(), dialect, case.get("error").map(ToString::to_string))
    };
    lines.lines().map(case).collect()
}

#[test]
fn recorded_cases_parse() {
    let cases = recorded_cases();
    assert!(cases.len() >= 754);
    let failures = cases
        .iter()
        .filter(|(.., error)| error.is_none())
        // These parse only with the values of their variables.
        .filter(|(sql, ..)| !(sql.contains("DECLARE") && (sql.contains("IDENTIFIER(") || sql.contains("EXECUTE"))))
        .filter_map(|(sql, dialect, _)| parse_script(sql, *dialect).err().map(|error| format!("{sql}\n{error}\n")));
    assert_eq!(failures.collect::<String>(), "");
}

#[test]
fn spark_precedence_and_abbreviations() {
    assert_alike(
        Spark,
        &[
            ("SELECT a IS DISTINCT FROM b AND c", "SELECT (NOT (a <=> b)) AND c"),
            ("SELECT a -- note\rFROM t -- more\r\nWHERE b", "SELECT a FROM t WHERE b"),
            ("SELECT a -- note \\\n+ 1\nFROM t", "SELECT a FROM t"),
            ("SELECT a div b + c || d * e", "SELECT concat((a div b) + c, d * e)"),
            ("SELECT a | b ^ c & d >>> 1 = e IS NULL", "SELECT isnull((a | (b ^ (c & (d >>> 1)))) = e)"),
            ("SELECT NOT a LIKE ANY ('x', y)", "SELECT NOT (a LIKE 'x' OR a LIKE y)"),
            (
                "SELECT ~~a, !!b, substr(s FOR 2) FROM t offset WHERE c",
                "SELECT ~(~a), NOT NOT b, substring(s, 1, 2) FROM t AS offset WHERE c",
            ),
            ("SELECT a OR b OR c OR d", "SELECT (a OR b) OR (c OR d)"),
            ("SELECT x::map<int,array<int>>", "SELECT CAST(x AS MAP<INT, ARRAY<INT> >)"),
            ("SELECT trim(LEADING 'x' FROM s), substring(s FROM 2 FOR 3)", "SELECT ltrim('x', s), substring(s, 2, 3)"),
            ("SELECT dateadd(day, 1, t), datediff(day, t)", "SELECT timestampadd(day, 1, t), datediff(`day`, t)"),
            (
                "SELECT 7d_sum, t.1a, a[0]._1, order, 1 limit FROM t",
                "SELECT `7d_sum`, t.`1a`, a[0].`_1`, `order`, 1 AS `limit` FROM t",
            ),
            ("SELECT f(x) OVER w FROM t WINDOW w AS (ORDER BY y)", "SELECT f(x) OVER (ORDER BY y) FROM t"),
            ("SELECT 1 GROUP BY a, b WITH CUBE", "SELECT 1 GROUP BY GROUPING SETS ((a, b), (a), b, ())"),
            ("SELECT 1 GROUP BY a, ROLLUP(b)", "SELECT 1 GROUP BY GROUPING SETS ((a, b), a)"),
            ("TABLE a UNION TABLE b INTERSECT TABLE c", "(TABLE a) UNION ((TABLE b) INTERSECT (TABLE c))"),
            ("SELECT * FROM VALUES 1, (2), (1) + 2 t(a), u", "SELECT * FROM (VALUES (1), (2), (1 + 2)) AS t(a) JOIN u"),
            ("SELECT ((SELECT 1) + 1) FROM ((TABLE a) x JOIN b)", "SELECT (SELECT 1) + 1 FROM a AS x INNER JOIN b"),
            ("FROM t |> AGGREGATE sum(x) GROUP BY k", "SELECT k, sum(x) FROM t GROUP BY k"),
            ("TABLE IDENTIFIER('d.' || 't')", "TABLE d.t"),
        ],
    );
}

#[test]
fn duckdb_precedence_and_abbreviations() {
    assert_alike(
        DuckDb,
        &[
            ("SELECT a || b + c ** 2 AS x", "SELECT a || (b + (c ** 2)) AS x"),
            ("SELECT x: s.upper()[2:], FROM t", "SELECT array_slice(upper(s), 2, -1) AS x FROM t"),
            ("SELECT [y + 1 FOR y IN l] AS x", "SELECT list_apply(l, lambda y: y + 1) AS x"),
            ("SELECT {'a': [1]} AS x", "SELECT struct_pack(a := list_value(1)) AS x"),
            ("FROM 'a.parquet' WHERE b", "SELECT * FROM read_parquet(['a.parquet']) WHERE b"),
            ("FROM read_csv('a', all_varchar = 1)", "FROM read_csv('a', all_varchar = true)"),
            ("SELECT $$it's$$ AS a, E'\\x41' AS b", "SELECT 'it''s' AS a, 'A' AS b"),
            (
                "SELECT count(*), min(pay) + 1",
                "SELECT count(*) AS \"count_star()\", min(pay) + 1 AS \"(min(pay) + 1)\"",
            ),
        ],
    );
}

#[test]
fn each_question_mark_takes_the_value_at_its_place() {
    assert_alike(
        Spark,
        &[
            (
                "EXECUTE IMMEDIATE 'SELECT ?, f(x) OVER w FROM t WINDOW w AS (PARTITION BY ?) LIMIT ?' USING 1, 2, 3",
                "SELECT 1, f(x) OVER (PARTITION BY 2) FROM t LIMIT 3",
            ),
            ("EXECUTE IMMEDIATE 'SELECT 1 GROUP BY a % ?, a % ?' USING 2, 3", "SELECT 1 GROUP BY a % 2, a % 3"),
        ],
    );
}

#[test]
fn literals() {
    let text = |value: &str| Literal::String(value.to_owned());
    assert_eq!(literal(r#"'a\tb\%\q\u00e9\101' "c"r'\' 'it''s'"#), text("a\tb\\%qéAc\\it's"));
    assert_eq!(literal(r"'\uD83D\uDE00'"), text("😀"));
    assert_eq!(literal("x'1ff'"), Literal::Binary(vec![1, 255]));
    assert_eq!(literal("-2147483648"), Literal::Int(i32::MIN));
    assert_eq!(literal("-128y"), Literal::Byte(i8::MIN));
    assert_eq!(literal("1e3"), Literal::Double(1000.0));
    assert_eq!(literal("0.050"), Literal::Decimal { unscaled: 50, precision: 3, scale: 3 });
    assert_eq!(literal("1.5e3BD"), Literal::Decimal { unscaled: 1500, precision: 4, scale: 0 });
    assert_eq!(
        literal("INTERVAL -'1-2' YEAR TO MONTH"),
        Literal::YearMonthInterval { months: -14, first: Year, last: Month }
    );
    let day_time = |micros, last| Literal::DayTimeInterval { micros, first: Day, last };
    assert_eq!(literal("INTERVAL '1 00:00:01.5' DAY TO SECOND"), day_time(86_401_500_000, Second));
    assert_eq!(literal("INTERVAL 1 DAY -23 HOURS"), day_time(3_600_000_000, Hour));
    assert_eq!(literal("INTERVAL '1 week'"), day_time(7 * 86_400_000_000, Day));
}

#[test]
fn errors_have_a_class_and_a_place() {
    assert_eq!(
        failure("SELECT 1;\n  SELECT (1 +) FROM t").to_string(),
        "[PARSE_SYNTAX_ERROR] Syntax error at `)`: expected an expression.\n  in line 2, column 14"
    );
    for (sql, class) in [
        ("SELECT a, FROM t", "TRAILING_COMMA_IN_SELECT"),
        ("SELECT 'open", "PARSE_SYNTAX_ERROR"),
        ("MERGE INTO t USING s ON x WHEN NOT MATCHED BY SOURCE THEN UPDATE SET *", "PARSE_SYNTAX_ERROR"),
        ("SELECT 1 /* open", "UNCLOSED_BRACKETED_COMMENT"),
        ("SELECT 128Y", "INVALID_NUMERIC_LITERAL_RANGE"),
        ("SELECT CAST(1 AS VARCHAR)", "DATATYPE_MISSING_SIZE"),
        ("SELECT CAST(1 AS DECIMAL(39))", "DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION"),
        ("SELECT INTERVAL '1 24' DAY TO HOUR", "INVALID_INTERVAL_FORMAT"),
        ("WITH a AS (SELECT 1), A AS (SELECT 2) TABLE a", "DUPLICATED_CTE_NAMES"),
    ] {
        assert_eq!(failure(sql).class.as_deref(), Some(class), "{sql}");
    }
    assert!(failure("SELEC 1").message.contains("`SELECT`"));
}

#[test]
fn what_the_plan_cannot_express_is_refused_by_name() {
    for (sql, name) in [
        ("CREATE TABLE t (a INT) CLUSTERED BY (a) INTO 2 BUCKETS", "CLUSTERED BY"),
        ("OPTIMIZE t ZORDER BY (a)", "ZORDER BY"),
        ("SELECT CAST(a AS STRING COLLATE UTF8_LCASE)", "collations"),
        ("ALTER TABLE t DROP COLUMN a", "DROP COLUMN"),
        ("DROP TEMPORARY TABLE t", "DROP TEMPORARY TABLE"),
    ] {
        let error = failure(sql);
        assert!(error.kind == ErrorKind::Unsupported && error.message.contains(name), "{error}");
    }
}

#[test]
fn scripts_split_outside_quotes_and_comments() {
    let parts = split_statements("-- a;\nSELECT ';', r'\\' /* ; /* ; */ */;;\n SET a=b c; SELECT 'x;", Spark).unwrap();
    let seen: Vec<_> = parts.iter().map(|part| (part.text, part.start.line, part.terminated)).collect();
    assert_eq!(
        seen,
        [("SELECT ';', r'\\' /* ; /* ; */ */", 2, true), ("SET a=b c", 3, true), ("SELECT 'x;", 3, false)]
    );
    let set = SessionStatement::Set { key: Some("a.b".to_owned()), value: Some("s3://x=1".to_owned()) };
    assert_eq!(parse_script("SET a.b = s3://x=1", Spark), Ok(vec![Statement::Session(set)]));
}

#[test]
fn commands() {
    assert_alike(
        Spark,
        &[
            (
                "CREATE TABLE t (a INT) PARTITIONED BY (b DATE) USING DELTA",
                "CREATE TABLE t (a INT, b DATE) USING delta PARTITIONED BY (b)",
            ),
            (
                "WITH c AS (TABLE u) INSERT INTO t PARTITION (d = 1L) TABLE c",
                "INSERT INTO TABLE t PARTITION (d = '1') WITH c AS (TABLE u) TABLE c",
            ),
            (
                "INSERT OVERWRITE DIRECTORY 'd' USING csv TABLE t",
                "INSERT OVERWRITE DIRECTORY USING csv OPTIONS (path 'd') TABLE t",
            ),
            ("ALTER TABLE t RECOVER PARTITIONS", "MSCK REPAIR TABLE t"),
            ("VACUUM '/t' RETAIN 1 HOURS", "VACUUM delta.`/t` RETAIN 1.0 HOURS"),
            ("SELECT * FROM t VERSION AS OF 3", "SELECT * FROM t WITH ('versionAsOf' '3')"),
            (
                "MERGE INTO t a USING s ON x WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT (k) VALUES (1)",
                "MERGE INTO t AS a USING s ON x WHEN NOT MATCHED BY TARGET THEN INSERT (k) VALUES (1) WHEN MATCHED THEN UPDATE SET *",
            ),
        ],
    );
}

#[test]
fn large_statements_parse_and_larger_ones_are_refused() {
    with_large_stack(|| {
        let repeated = |part: &str, separator, count| vec![part; count].join(separator);
        let nested = |depth| format!("SELECT {}1{}", "(".repeat(depth), ")".repeat(depth));
        for sql in [
            format!("SELECT a IN ({})", repeated("1", ",", 100_000)),
            format!("SELECT {}", repeated("a = 1", " OR ", 20_000)),
            repeated("SELECT 1", " UNION ALL ", 5000),
            nested(MAX_NESTING - 10),
        ] {
            assert_eq!(parse_script(&sql, Spark).map(|statements| statements.len()), Ok(1));
        }
        for sql in [nested(MAX_NESTING), format!("SELECT {}", repeated("1", "+", MAX_CHAIN + 2))] {
            assert_eq!(failure(&sql).class.as_deref(), Some("FAILED_TO_PARSE_TOO_COMPLEX"));
        }
        assert!(failure(&format!("SELECT 1 GROUP BY CUBE({})", repeated("a", ",", 40))).message.contains("4096"));
    });
}

#[test]
fn a_sample_of_rows_takes_an_int() {
    for count in ["2.5", "3000000000"] {
        let error = failure(&format!("SELECT * FROM t TABLESAMPLE ({count} ROWS)"));
        assert_eq!(error.class.as_deref(), Some("INVALID_LIMIT_LIKE_EXPRESSION.DATA_TYPE"));
    }
}

#[test]
fn a_named_window_stays_in_its_branch() {
    let error = failure("SELECT f(x) OVER w FROM t WINDOW w AS (ORDER BY y) UNION SELECT f(x) OVER w FROM u");
    assert_eq!(error.class.as_deref(), Some("MISSING_WINDOW_SPECIFICATION"));
}
