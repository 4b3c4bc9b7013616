//! `df.write`, `df.writeTo` and `df.mergeInto`.

use std::sync::Arc;

use headrace_catalog::Outcome;
use headrace_engine::{Session, Step};
use headrace_plan::command::{
    Assignment, CreateTable, IfExists, Insert, Merge, MergeAction, MergeClause, SaveMode, TableFormat, Write,
    WriteTarget,
};
use headrace_plan::relation::{Options, TableName};
use headrace_plan::settings::{DELTA_MERGE_SCHEMA, PARTITION_OVERWRITE_MODE};
use headrace_plan::shorthand::boolean;
use headrace_plan::{Command, Dialect, Error, Expr, Relation, Result};
use headrace_sql::parse_table_name;

use super::layout::Layout;
use super::refresh::Target;
use crate::operation::Operation;
use crate::run::Run;
use crate::translate::{Translator, Unframed, required, unsupported};
use crate::wire;
use crate::wire::expression::ExprType;
use crate::wire::merge_action::ActionType;
use crate::wire::write_operation::save_table::TableSaveMethod;
use crate::wire::write_operation::{SaveMode as WireMode, SaveType};
use crate::wire::write_operation_v2::Mode;

impl Run {
    pub(super) async fn write(&self, write: &wire::WriteOperation, operation: &Operation) -> Result<()> {
        let source = required(write.input.as_ref())?;
        let (query, _) = self.ready(operation, |translator| translator.relation(source)).await?;
        self.session.state.lock().secrets.add_pairs(&write.options);
        let mut options: Options = write.options.iter().collect();
        let format = write.source.clone().filter(|format| !format.is_empty());
        let mode = match write.mode() {
            WireMode::Append => SaveMode::Append,
            WireMode::Overwrite => SaveMode::Overwrite,
            WireMode::Ignore => SaveMode::Ignore,
            WireMode::ErrorIfExists | WireMode::Unspecified => SaveMode::Error,
        };
        let mut snapshot = self.writing(write.with_schema_evolution)?;
        let partition_by = write.partitioning_columns.clone();
        let layout = Layout::of(source, &partition_by);
        let target = match &write.save_type {
            _ if format.as_deref() == Some("noop") => {
                return self.job().unless_cancelled(self.rows(query).await?.discard()).await;
            }
            Some(SaveType::Table(table)) if table.save_method() == TableSaveMethod::InsertInto => {
                if !partition_by.is_empty() {
                    return Err(Error::invalid(
                        "`insertInto` uses the table's own partition columns. Remove `partitionBy`.",
                    ));
                }
                // As in Spark, only the setting counts here.
                options.take("partitionOverwriteMode");
                let insert = insert(
                    parse_table_name(&table.table_name)?,
                    query,
                    mode == SaveMode::Overwrite,
                    options,
                    &mut snapshot,
                )?;
                return self.write_in(&snapshot, Command::Insert(insert), layout).await;
            }
            Some(SaveType::Table(table)) => {
                // Spark drops a table of plain files and makes it again, so no partition stays.
                let is_own_format = |name: &str| ["delta", "iceberg"].iter().any(|own| name.eq_ignore_ascii_case(own));
                if mode == SaveMode::Overwrite && !format.as_deref().is_some_and(is_own_format) {
                    snapshot.settings.set(PARTITION_OVERWRITE_MODE.name, "STATIC")?;
                    options.take("partitionOverwriteMode");
                }
                WriteTarget::Table(parse_table_name(&table.table_name)?)
            }
            _ if write.bucket_by.as_ref().is_some_and(|buckets| buckets.num_buckets > 0) => {
                return Err(Error::invalid("Only `saveAsTable` takes `bucketBy`."));
            }
            Some(SaveType::Path(_)) if options.get("path").is_some() => {
                return Err(Error::invalid("`save` has a path, and the option `path` is set too. Give only one."));
            }
            Some(SaveType::Path(path)) => WriteTarget::Path(path.clone()),
            None if format.as_deref().is_some_and(headrace_postgres::jdbc::is_format) => {
                let (target, partition_by) = (WriteTarget::Path("jdbc".to_owned()), Vec::new());
                let write = Write { query, target, format, mode, partition_by, options };
                return self.write_in(&snapshot, Command::Write(write), None).await;
            }
            None => WriteTarget::Path(options.take("path").ok_or_else(|| Error::invalid("`save` needs a path."))?),
        };
        self.write_in(&snapshot, Command::Write(Write { query, target, format, mode, partition_by, options }), layout)
            .await
    }

    pub(super) async fn write_to(&self, write: &wire::WriteOperationV2, operation: &Operation) -> Result<()> {
        let source = required(write.input.as_ref())?;
        let (query, _) = self.ready(operation, |translator| translator.relation(source)).await?;
        let by_name = |own: &mut Translator| {
            Ok((
                own.exprs(&write.partitioning_columns)?,
                write.overwrite_condition.as_ref().map(|test| own.expr(test)).transpose()?,
            ))
        };
        let ((partitioning, condition), _) =
            self.translate(|translator| translator.unframed(Unframed::All, by_name))?;
        let partition_by =
            partitioning.into_iter().map(|key| Ok(column_path(key)?.join("."))).collect::<Result<Vec<_>>>()?;
        self.session.state.lock().secrets.add_pairs(write.options.iter().chain(&write.table_properties));
        let name = parse_table_name(&write.table_name)?;
        let mut options: Options = write.options.iter().collect();
        let (mut snapshot, layout) = (self.writing(write.with_schema_evolution)?, Layout::of(source, &partition_by));
        let command = match write.mode() {
            Mode::Create | Mode::Replace | Mode::CreateOrReplace => {
                if write.mode() == Mode::Replace {
                    self.texts(Command::ShowColumns { name: name.clone() }).await?;
                }
                let mut properties = write.table_properties.clone();
                Command::CreateTable(CreateTable {
                    name,
                    columns: Vec::new(),
                    partition_by,
                    format: write
                        .provider
                        .clone()
                        .or(properties.remove("provider"))
                        .map_or(TableFormat::Default, TableFormat::Using),
                    options,
                    location: properties.remove("location"),
                    comment: properties.remove("comment"),
                    properties: properties.into_iter().collect(),
                    query: Some(query),
                    existing: if write.mode() == Mode::Create { IfExists::Fail } else { IfExists::Replace },
                })
            }
            mode => {
                snapshot.settings.set(PARTITION_OVERWRITE_MODE.name, "STATIC")?;
                // Over the program's own option, which would have it replace the whole table.
                if mode == Mode::OverwritePartitions {
                    options.set("partitionOverwriteMode", "DYNAMIC");
                }
                let insert = insert(name, query, mode != Mode::Append, options, &mut snapshot)?;
                let replace_where = condition.filter(|test| *test != boolean(true));
                Command::Insert(Insert {
                    by_name: true,
                    replace_where: replace_where.or(insert.replace_where.clone()),
                    ..insert
                })
            }
        };
        self.write_in(&snapshot, command, layout).await
    }

    pub(super) async fn merge_into(&self, merge: &wire::MergeIntoTableCommand, operation: &Operation) -> Result<()> {
        let translate = |own: &mut Translator| {
            Ok(Merge {
                table: parse_table_name(&merge.target_table_name)?,
                alias: None,
                source: own.relation(required(merge.source_table_plan.as_ref())?)?,
                condition: own.expr(required(merge.merge_condition.as_ref())?)?,
                matched: clauses(own, &merge.match_actions)?,
                not_matched: clauses(own, &merge.not_matched_actions)?,
                not_matched_by_source: clauses(own, &merge.not_matched_by_source_actions)?,
            })
        };
        let command = Command::Merge(Box::new(self.ready(operation, translate).await?.0));
        self.change(&self.writing(merge.with_schema_evolution)?, command).await.map(drop)
    }

    pub(crate) fn writing(&self, evolves_schema: bool) -> Result<Session> {
        let mut snapshot = Arc::unwrap_or_clone(self.snapshot());
        if evolves_schema {
            snapshot.settings.set(DELTA_MERGE_SCHEMA.name, "true")?;
        }
        Ok(snapshot)
    }

    async fn write_in(&self, snapshot: &Session, command: Command, layout: Option<Layout>) -> Result<()> {
        let Some(layout) = layout else { return self.change(snapshot, command).await.map(drop) };
        let (step, target) = (Step::new(self.job(), snapshot)?, Target::of(&command));
        if let Outcome::Written(summary) = step.catalog.run(command, &layout.over(&step)).await? {
            self.report.lock().writes.push(summary);
        }
        target.iter().for_each(|target| self.refresh(target));
        Ok(())
    }
}

/// A table keeps its own options, so those that would change what is written become settings, or are refused.
fn insert(
    table: TableName,
    query: Relation,
    overwrite: bool,
    mut options: Options,
    snapshot: &mut Session,
) -> Result<Insert> {
    // An append removes no rows, whatever its options.
    let condition = options.take("replaceWhere").filter(|_| overwrite);
    let replace_where = condition.map(|text| headrace_sql::parse_expr(&text, Dialect::Spark)).transpose()?;
    for (name, value) in options.iter() {
        let setting = match name {
            "mergeschema" => DELTA_MERGE_SCHEMA,
            "partitionoverwritemode" => PARTITION_OVERWRITE_MODE,
            "maxrecordsperfile" => headrace_plan::settings::MAX_RECORDS_PER_FILE,
            "compression" => headrace_plan::settings::PARQUET_COMPRESSION,
            _ => return Err(unsupported(&format!("the option `{name}` when adding to a table, which has its own"))),
        };
        snapshot.settings.set(setting.name, value)?;
    }
    Ok(Insert { table, query, overwrite, partition: Vec::new(), columns: Vec::new(), by_name: false, replace_where })
}

fn column_path(expr: Expr) -> Result<Vec<String>> {
    match expr {
        Expr::Column { parts, .. } => Ok(parts),
        _ => Err(Error::invalid("This must be a column's name.")),
    }
}

fn clauses(translator: &mut Translator, actions: &[wire::Expression]) -> Result<Vec<MergeClause>> {
    let mut clauses = Vec::new();
    for action in actions {
        let Some(ExprType::MergeAction(action)) = &action.expr_type else { return required(None) };
        let condition = action.condition.as_deref().map(|test| translator.expr(test)).transpose()?;
        let assignment = |own: &wire::merge_action::Assignment| {
            let column = column_path(translator.expr(required(own.key.as_ref())?)?)?;
            Ok(Assignment { column, value: translator.expr(required(own.value.as_ref())?)? })
        };
        let action = match action.action_type() {
            ActionType::Delete => MergeAction::Delete,
            ActionType::InsertStar | ActionType::UpdateStar => MergeAction::SetAll,
            _ => MergeAction::Set(action.assignments.iter().map(assignment).collect::<Result<_>>()?),
        };
        clauses.push(MergeClause { condition, action });
    }
    Ok(clauses)
}
