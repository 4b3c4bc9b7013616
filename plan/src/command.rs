//! Statements that read or change the catalog, or write data.

use crate::expr::Expr;
use crate::relation::{FeatureGroup, Options, Relation, TableName};
use crate::types::Field;

/// `PARTITION (a = 'x', b)`: each column with its value as text, or without one if it is dynamic.
/// NULL is `__HIVE_DEFAULT_PARTITION__`.
pub type PartitionSpec = Vec<(String, Option<String>)>;

/// Table properties, whose names keep their case.
pub type Properties = Vec<(String, String)>;

#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    Write(Write),
    WriteFeatureGroup(WriteFeatureGroup),
    Insert(Insert),
    CreateDatabase {
        name: String,
        if_not_exists: bool,
        location: Option<String>,
        comment: Option<String>,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    CreateTable(CreateTable),
    /// `text` is the query as written, which is what the catalog stores.
    CreateView {
        name: TableName,
        columns: Vec<String>,
        query: Relation,
        text: String,
        existing: IfExists,
    },
    DropTable {
        name: TableName,
        if_exists: bool,
    },
    DropView {
        name: TableName,
        if_exists: bool,
    },
    AlterTable {
        name: TableName,
        change: TableChange,
    },
    /// Nothing is cached, so this only checks that the table exists.
    RefreshTable {
        name: TableName,
    },
    RepairTable {
        name: TableName,
    },
    Truncate {
        name: TableName,
        partition: PartitionSpec,
    },
    ShowDatabases {
        pattern: Option<String>,
    },
    ShowTables {
        database: Option<String>,
        pattern: Option<String>,
    },
    ShowColumns {
        name: TableName,
    },
    ShowPartitions {
        name: TableName,
        partition: PartitionSpec,
    },
    DescribeTable {
        name: TableName,
        extended: bool,
    },
    DescribeQuery(Relation),
    DescribeDatabase {
        name: String,
    },
    ShowProperties {
        name: TableName,
        key: Option<String>,
    },
    ShowViews {
        database: Option<String>,
        pattern: Option<String>,
    },
    Delete {
        table: TableName,
        alias: Option<String>,
        condition: Option<Expr>,
    },
    Update {
        table: TableName,
        alias: Option<String>,
        assignments: Vec<Assignment>,
        condition: Option<Expr>,
    },
    Merge(Box<Merge>),
    /// `CALL headrace.pipeline(task)`, which the engine runs. The task is JSON.
    Pipeline(Expr),
    /// A table given as `'path'`, here and below, is the name ``delta.`path` ``.
    Optimize {
        table: TableName,
        condition: Option<Expr>,
    },
    Vacuum {
        table: TableName,
        retain_hours: Option<f64>,
        dry_run: bool,
    },
    DescribeHistory {
        table: TableName,
        limit: Option<usize>,
    },
}

/// `column = value`. The column may be qualified, and may be a field of a struct.
#[derive(Debug, Clone, PartialEq)]
pub struct Assignment {
    pub column: Vec<String>,
    pub value: Expr,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Merge {
    pub table: TableName,
    pub alias: Option<String>,
    /// With its alias, if it has one.
    pub source: Relation,
    pub condition: Expr,
    pub matched: Vec<MergeClause>,
    pub not_matched: Vec<MergeClause>,
    pub not_matched_by_source: Vec<MergeClause>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct MergeClause {
    pub condition: Option<Expr>,
    pub action: MergeAction,
}

#[derive(Debug, Clone, PartialEq)]
pub enum MergeAction {
    Delete,
    /// `UPDATE SET *` or `INSERT *`.
    SetAll,
    /// `UPDATE SET ...` or `INSERT (...) VALUES (...)`.
    Set(Vec<Assignment>),
}

/// Spark's save modes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SaveMode {
    #[default]
    Error,
    Overwrite,
    Append,
    Ignore,
}

/// What `DataFrameWriter` does: columns are matched by name, and a missing target is made.
#[derive(Debug, Clone, PartialEq)]
pub struct Write {
    pub query: Relation,
    pub target: WriteTarget,
    /// `None` is an existing table's own format, else Parquet.
    pub format: Option<String>,
    pub mode: SaveMode,
    pub partition_by: Vec<String>,
    pub options: Options,
}

#[derive(Debug, Clone, PartialEq)]
pub enum WriteTarget {
    Path(String),
    Table(TableName),
}

#[derive(Debug, Clone, PartialEq)]
pub struct WriteFeatureGroup {
    /// Already has the columns `event_time` (if the group has one) and `name`.
    pub query: Relation,
    pub group: FeatureGroup,
    pub mode: FeatureGroupMode,
    /// The run's range, as `yyyy-MM-dd`.
    pub start_date: Option<String>,
    pub end_date: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FeatureGroupMode {
    Overwrite,
    Append,
    Merge,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Insert {
    pub table: TableName,
    pub query: Relation,
    pub overwrite: bool,
    pub partition: PartitionSpec,
    pub columns: Vec<String>,
    pub by_name: bool,
    pub replace_where: Option<Expr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    Skip,
    Replace,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CreateTable {
    pub name: TableName,
    /// Includes partition columns that were declared with a type.
    pub columns: Vec<Field>,
    pub partition_by: Vec<String>,
    pub format: TableFormat,
    pub options: Options,
    pub location: Option<String>,
    pub comment: Option<String>,
    pub properties: Properties,
    pub query: Option<Relation>,
    pub existing: IfExists,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TableFormat {
    Default,
    Using(String),
    /// `ROW FORMAT DELIMITED` goes into the options, under Hive's names such as `field.delim`.
    StoredAs(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum TableChange {
    /// Each partition with its own location, if it has one.
    AddPartitions {
        partitions: Vec<(PartitionSpec, Option<String>)>,
        if_not_exists: bool,
    },
    DropPartitions {
        partitions: Vec<PartitionSpec>,
        if_exists: bool,
    },
    AddColumns(Vec<Field>),
    SetProperties(Properties),
    /// Those that the table lacks are passed over, with or without `IF EXISTS`.
    UnsetProperties(Vec<String>),
    /// `ADD CONSTRAINT name CHECK (condition)`, with the condition as written.
    AddConstraint {
        name: String,
        condition: String,
    },
    DropConstraint {
        name: String,
        if_exists: bool,
    },
    Rename(TableName),
}
