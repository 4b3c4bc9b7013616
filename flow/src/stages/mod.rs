//! The stage classes: each is a name, its parameters, and a function from the stage's input to its result.

mod columns;
mod dates;
mod filters;
mod group_by;
mod joins;
mod measures;
mod queries;
mod reshape;
mod second_order;
mod stage;
mod windows;

use std::pin::Pin;

use headrace_plan::{Relation, Result};
pub use stage::Stage;

pub use self::group_by::AGGREGATORS;
use crate::advice::like;

pub struct Class {
    pub name: &'static str,
    pub params: &'static [&'static str],
    pub build: Build,
}

type Builder<T> = fn(Relation, &Stage<'_>) -> Result<T>;
type Pending<'a> = Pin<Box<dyn Future<Output = Result<Relation>> + Send + 'a>>;

#[derive(Clone, Copy)]
pub enum Build {
    Plain(Builder<Relation>),
    /// Asks the inspector about columns first.
    Inspecting(for<'a> fn(Relation, &'a Stage<'a>) -> Pending<'a>),
    /// A whole query, which binds `__THIS__` itself.
    Query(Builder<Relation>),
    /// A query and the name that later stages know it by.
    TemporaryTable(Builder<(String, Relation)>),
}

impl Build {
    pub fn is_query(self) -> bool {
        matches!(self, Self::Query(_) | Self::TemporaryTable(_))
    }
}

const fn plain(name: &'static str, params: &'static [&'static str], build: Builder<Relation>) -> Class {
    Class { name, params, build: Build::Plain(build) }
}

const IN: &str = "inputCol";
const INS: &str = "inputCols";
const OUT: &str = "outputCol";

pub const NEW_COLUMN: &[&str] = &["name", "expr"];

/// The parameters that are lists of mappings, each with its entries' keys.
pub const LISTS: &[(&str, &[&str])] = &[
    ("aggregations", group_by::AGGREGATION_KEYS),
    ("colByExpression", group_by::DERIVED_KEYS),
    ("colsByExpression", group_by::DERIVED_KEYS),
    ("renamedCols", group_by::RENAMED_KEYS),
    ("rules", second_order::RULE_KEYS),
    ("tables", joins::TABLE_KEYS),
    ("valueMappings", columns::MAPPING_KEYS),
];

const SQL: Class = Class { name: "SQL", params: &["statement"], build: Build::Query(queries::statement) };
const FILTER: Class =
    plain("FilterByExpr", &["expression"], |input, stage| filters::by_expr(input, stage, "expression"));
const ADD_COLUMN: Class = plain("AddColumnByExpr", &["expression", OUT], |input, stage| {
    columns::add(input, stage, stage.params, OUT, "expression")
});
const SELECT: Class = plain("SelectColumns", &[INS], |input, stage| columns::select(input, stage, INS));
const DROP: Class = plain("DropCols", &[INS], |input, stage| columns::drop(input, stage, INS));
const RENAME: Class = plain("ColumnRenamed", &[IN, OUT], |input, stage| columns::rename(input, stage, IN, OUT));
const WINDOW: Class = plain(
    "AddWindowFunction",
    &[IN, OUT, "windowFunction", "partitionCols", "orderCols", "ascending", "offset", "expression"],
    windows::add,
);

/// The stage's own key is its one parameter.
pub const SHORT_FORMS: &[Class] = &[
    Class { name: "sql", params: &["sql"], build: Build::Query(queries::short) },
    plain("filter", &["filter"], |input, stage| filters::by_expr(input, stage, "filter")),
    plain("add_column", &["add_column"], |input, stage| {
        let column = stage.params.need("add_column")?.fields(NEW_COLUMN);
        columns::add(
            input,
            stage,
            column.map_err(like("add_column: {name: gross, expr: amount * 1.1}"))?,
            "name",
            "expr",
        )
    }),
    plain("rename", &["rename"], columns::rename_each),
    plain("drop", &["drop"], |input, stage| columns::drop(input, stage, "drop")),
    plain("select", &["select"], |input, stage| columns::select(input, stage, "select")),
];

/// In both dialects, but not in the shape of Seeknal 2.x.
pub const BASIC: &[Class] = &[SQL, FILTER, ADD_COLUMN, SELECT, DROP, RENAME, WINDOW];

pub const SPARK: &[Class] = &[
    plain("AddColumnRenamed", &[IN, OUT], columns::copy),
    plain("Coalesce", &[INS, OUT], columns::coalesce),
    plain("CastColumn", &[IN, OUT, "dataType", "precision", "scale"], columns::cast_spark),
    plain("ColumnValueRenamed", &[IN, OUT, "valueMappings"], columns::map_values),
    plain("RegexFilter", &[IN, "regex"], filters::by_regex),
    plain("FilterByIsIn", &[IN, "values", "valueCol"], filters::by_list),
    plain("FilterByColumnValue", &[IN, "valueCol"], filters::by_column),
    plain("DistinctAttributes", &[INS, "nullFilter"], filters::distinct),
    plain("TruncateDecimal", &[IN, OUT, "decimalOffset", "roundUp", "booleanParam"], measures::truncate),
    plain("AddDate", &[IN, OUT, "inputPattern", "outputPattern", "removeInputCol"], dates::reformat),
    plain("AddWeek", &[IN, OUT, "inputPattern", "outputPattern", "firstDayOfWeek"], dates::week),
    plain("AddDayType", &["dateCol", "inputDatePattern", "weekends", OUT], dates::day_type),
    plain("AddDateDifference", &["startDate", "endDate", "inputPattern", OUT], dates::difference),
    plain("AddLatLongDistance", &["sourcePoint", "targetPoint", "decimalOffset", OUT], measures::cut_distance),
    plain(
        "AddEntropy",
        &["idCol", "frequencyCol", "groupByCols", "entityCol", "entropyCol", "filterExpression"],
        measures::group_entropy,
    ),
    plain(
        "GroupByColumns",
        &[INS, "pivotKeyCol", "pivotValueCols", "colsByExpression", "colByExpression", "renamedCols"],
        group_by::columns,
    ),
    plain("JoinById", &["targetTable", INS, "joinType", "filterExpression"], joins::using),
    plain("JoinByExpr", &["targetTable", "joinExpression", "joinType", "filterExpression", "doBroadcast"], joins::on),
    Class {
        name: "UnionTable",
        params: &["tableName", "filterExpression", "latestData", "partitionCols"],
        build: Build::Inspecting(|input, stage| Box::pin(reshape::union(input, stage))),
    },
    Class {
        name: "Melt",
        params: &["keyCols", INS, "outputKeyCol", "outputValueCol"],
        build: Build::Inspecting(|input, stage| Box::pin(reshape::melt(input, stage))),
    },
    Class {
        name: "StructAssembler",
        params: &[OUT, INS, "excludeCols", "removeInputCol"],
        build: Build::Inspecting(|input, stage| Box::pin(reshape::pack(input, stage))),
    },
    Class {
        name: "CreateTemporaryTable",
        params: &["statement", "tempTableName"],
        build: Build::TemporaryTable(queries::temporary_table),
    },
];

/// Seeknal 2.x, whose stages have a `transformer_class`.
pub const SPARK_2X: &[Class] = &[
    Class { name: "SQL", params: &["query", "view_name"], build: Build::Query(queries::over_view) },
    FILTER,
    plain("AddColumnByExpr", &["column_name", "expression"], |input, stage| {
        columns::add(input, stage, stage.params, "column_name", "expression")
    }),
    plain("ColumnRenamed", &["old_name", "new_name"], |input, stage| {
        columns::rename(input, stage, "old_name", "new_name")
    }),
    plain("JoinById", &["right_df", "left_columns", "right_columns", "join_type"], joins::on_pairs),
    plain("JoinByExpr", &["right_df", "expression", "join_type"], joins::on_unaliased),
    plain("AddEntropy", &["input_col", "output_col"], measures::array_entropy),
    plain("AddLatLongDistance", &["lat1_col", "lon1_col", "lat2_col", "lon2_col", "output_col"], measures::distance),
    plain("FunctionAggregator", &["group_by_columns", "aggregations"], group_by::functions),
];

pub const DUCKDB: &[Class] = &[plain("CastColumn", &[IN, OUT, "dataType"], columns::cast_duckdb)];

/// The `statement` that DuckDB exports of the two joins carry is never read, since it can be invalid.
pub const EVERYWHERE: &[Class] = &[
    plain("JoinTablesByExpr", &["select_stm", "alias", "tables", "statement"], joins::tables),
    plain(
        "PointInTime",
        &[
            "spine",
            "app_date",
            "feature_date",
            "app_date_format",
            "feature_date_format",
            "how",
            "offset",
            "length",
            "col_id",
            "spine_col_id",
            "join_type",
            "keep_cols",
            "broadcast",
            "statement",
        ],
        joins::point_in_time,
    ),
    plain(
        "SecondOrderAggregator",
        &["idCol", "featureDateCol", "applicationDateCol", "featureDateFormat", "applicationDateFormat", "rules"],
        second_order::aggregate,
    ),
];
