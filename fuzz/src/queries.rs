//! SQL in both dialects, through the parser and the resolver, and the names of types.

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::logical_expr::LogicalPlan;
use futures::executor::block_on;
use headrace_functions::Semantics;
use headrace_plan::relation::Source;
use headrace_plan::{Dialect, Error, Result, Settings, Statement};
use headrace_resolver::{Catalog, Context, Evaluator, SessionScope, Table, resolve};
use headrace_sql::{parse_data_type, parse_schema, parse_script};
use rand::Rng;

use crate::mutation::Corpus;

const SPLINTERS: &str = r#"' " ` ( ) () [ ] { /*+ */ -- \ . .* r' $$ > -> => :: : ? , 1e 0 -1 * |> ; NULL OVER() ALL"#;

struct Nothing;

#[async_trait]
impl Catalog for Nothing {
    async fn open(&self, _: &Source) -> Result<Table> {
        Err(Error::invalid("There are no tables."))
    }
}

#[async_trait]
impl Evaluator for Nothing {
    async fn collect(&self, _: LogicalPlan) -> Result<Vec<RecordBatch>> {
        Err(Error::invalid("Nothing runs."))
    }
}

/// The text of the recorded cases.
fn corpus(dialect: Dialect) -> Corpus {
    let mut paths: Vec<_> = std::fs::read_dir("../tests/cases/sql").unwrap().map(|file| file.unwrap().path()).collect();
    paths.sort();
    let lines: String = paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
    let cases = lines.lines().map(|line| line.parse::<serde_json::Value>().unwrap());
    let cases = cases.filter(|case| (case["dialect"] == "duckdb") == (dialect == Dialect::DuckDb));
    Corpus::new(cases.map(|case| case["sql"].as_str().unwrap().to_owned()), SPLINTERS)
}

fn fuzz_queries(dialect: Dialect) {
    let (scope, semantics) = (SessionScope::default(), Semantics::new(&Settings::default(), dialect, 0));
    let context = Context { catalog: &Nothing, evaluator: &Nothing, scope: &scope, semantics: &semantics };
    corpus(dialect).fuzz(2000, |text, _| match parse_script(text, dialect)?.pop() {
        Some(Statement::Query(query)) => block_on(resolve(&query, &context)).map(drop),
        _ => Ok(()),
    });
}

#[test]
fn spark_queries() {
    fuzz_queries(Dialect::Spark);
}

#[test]
fn duckdb_queries() {
    fuzz_queries(Dialect::DuckDb);
}

#[test]
fn commands() {
    let script = std::fs::read_to_string("../tests/test_tables.txt").unwrap();
    Corpus::new(script.lines(), SPLINTERS).fuzz(3000, |text, _| parse_script(text, Dialect::Spark).map(drop));
}

#[test]
fn types() {
    let texts = [
        "MAP<STRING, ARRAY<STRUCT<x: DECIMAL(9,2), `y z` TIMESTAMP_NTZ NOT NULL COMMENT 'c'>>>",
        "a INT NOT NULL, b INTERVAL DAY TO SECOND, c VARCHAR(3), d TIME(3)",
        "STRUCT(a INTEGER[], b MAP(VARCHAR, DOUBLE PRECISION))[3]",
        "TIMESTAMP WITH TIME ZONE",
        "DECIMAL(38, 18)",
    ];
    Corpus::new(texts, "< > >> ( ) [ ] , : ` 0 -1 256 99999999999999999999 TO YEAR").fuzz(3000, |text, random| {
        match random.random_range(0..3) {
            0 => parse_schema(text).map(drop),
            1 => parse_data_type(text, Dialect::Spark).map(drop),
            _ => parse_data_type(text, Dialect::DuckDb).map(drop),
        }
    });
}
