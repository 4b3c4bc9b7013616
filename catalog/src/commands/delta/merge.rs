//! `MERGE INTO`.
//!
//! Existing rows change in a [`Rewrite`], and new ones come from an anti join. So the table's rows are
//! never shuffled while the source is small enough to broadcast.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use headrace_delta::write::{Change, Reads};
use headrace_functions::errors::OrError;
use headrace_plan::command::{Assignment, Merge, MergeAction, MergeClause};
use headrace_plan::relation::{self, JoinKind};
use headrace_plan::shorthand::Steps;
use headrace_plan::{Error, Expr, Field, Relation, Result};
use headrace_resolver::{Resolved, Table};
use headrace_storage::Format;
use headrace_storage::write::DirectWrite;
use serde_json::json;

use super::rewrite::{Clause, Counts, IN_SOURCE, Rewrite, Source, TRUE, join};
use super::{Run, Target, if_any};
use crate::commands::columns::declared;
use crate::commands::planned::Storage;
use crate::runner::Outcome;

/// A copy of a source's column, whose name the table's columns cannot make ambiguous.
fn source_column(position: usize) -> String {
    format!("{IN_SOURCE}{position}")
}

fn both(left: Expr, right: Expr) -> Expr {
    Expr::call("and", [left, right])
}

/// Whether two runs of `plan` may give different rows.
fn is_unstable(plan: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    let visit = plan.apply_with_subqueries(|node| {
        found |= matches!(
            node,
            LogicalPlan::Limit(_) | LogicalPlan::Window(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_)
        );
        node.apply_expressions(|expr| {
            found |= expr.exists(|inner| Ok(inner.is_volatile_node()))?;
            Ok(TreeNodeRecursion::Continue)
        })
    });
    visit.map(|_| found).or_error()
}

impl Run<'_> {
    pub(in crate::commands) async fn merge(&self, merge: Merge) -> Result<Outcome> {
        let target = self.delta_target(&merge.table, merge.alias.clone(), "MERGE").await?;
        target.definition.check_writable()?;
        let changes_rows = !merge.matched.is_empty() || !merge.not_matched_by_source.is_empty();
        if changes_rows {
            target.definition.check_removal(true)?;
        }
        let source = self.resolve(&merge.source).await?;
        let fields = target.definition.fields()?;
        let sets_all =
            merge.matched.iter().chain(&merge.not_matched).any(|clause| clause.action == MergeAction::SetAll);
        let has_more_columns = source.fields.iter().any(|field| self.position(&fields, &field.name).is_none());
        if sets_all && has_more_columns && self.merges_schema(&Default::default())? {
            return Err(Error::unsupported(
                "Headrace does not add columns in a MERGE. Use ALTER TABLE ... ADD COLUMNS first.",
            ));
        }
        if self.is_dry {
            let (rewrite, rows) = self.plan_merge(&merge, &target, merge.source.clone(), &source.fields, TRUE)?;
            return match changes_rows {
                true => self.explain_rewrite(&rewrite).await,
                false => Ok(self.explain_as(
                    self.plan(&join(rows, self.table_rows(&rewrite, None)?, JoinKind::Anti, merge.condition)).await?,
                )),
            };
        }

        let transaction = self.transaction(&target.table.location, Some(&target.table)).await?;
        let mut change = Change::new("MERGE", Reads::Table);
        let counts = self.run_merge(&merge, &target, source, &transaction.write, &mut change).await;
        let (Counts { updated, deleted }, inserted) = counts.clone().unwrap_or_default();
        change.metrics.extend([
            ("numTargetRowsUpdated", updated),
            ("numTargetRowsDeleted", deleted),
            ("numTargetRowsInserted", inserted),
        ]);
        let outcome = Outcome::rows(
            "num_affected_rows BIGINT, num_updated_rows BIGINT, num_deleted_rows BIGINT, num_inserted_rows BIGINT",
            [json!([updated + deleted + inserted, updated, deleted, inserted])],
        )?;
        self.commit_delta(transaction, &target.definition, counts.map(|_| if_any(change)), outcome).await
    }

    /// Returns the rows changed, and the number inserted.
    async fn run_merge(
        &self,
        merge: &Merge,
        target: &Target,
        source: Resolved,
        write: &DirectWrite,
        change: &mut Change,
    ) -> Result<(Counts, u64)> {
        let rows = if is_unstable(&source.plan)? {
            self.freeze(&merge.source, &source, write).await?
        } else {
            merge.source.clone()
        };
        let table = self.read(target.table.scan(&self.spark)?, target.qualifier.clone());
        let partition_columns = target.table.partition_columns();
        let matchable = self.matchable_partitions(&table, &partition_columns, &rows, &merge.condition).await?;
        let (rewrite, rows) = self.plan_merge(merge, target, rows, &source.fields, matchable.clone())?;
        let inserts = self.clauses(&merge.not_matched, TRUE, &target.definition.fields()?, &source.fields)?;
        let counts =
            if rewrite.clauses.is_empty() { Counts::default() } else { self.rewrite(&rewrite, write, change).await? };
        if inserts.is_empty() {
            return Ok((counts, 0));
        }
        // If every match has changed its row, only the files that were rewritten hold matches.
        let changes_every_match = merge.matched.iter().any(|clause| clause.condition.is_none());
        let candidates = self.table_rows(&rewrite, changes_every_match.then_some(&change.removed))?;
        let unmatched = join(rows, candidates.filter(matchable), JoinKind::Anti, merge.condition.clone());
        let planned =
            self.plan_rows(&self.inserted_rows(unmatched, &inserts, &rewrite).await?, &target.definition).await?;
        let files = self.run_write(&planned, write.destination()).await?;
        let inserted = files.iter().map(|file| file.rows).sum();
        change.added.extend(files);
        Ok((counts, inserted))
    }

    /// Returns the change to existing rows, and the source with the columns that the clauses use.
    fn plan_merge<'t>(
        &self,
        merge: &Merge,
        target: &'t Target,
        rows: Relation,
        source: &[Field],
        matchable: Expr,
    ) -> Result<(Rewrite<'t>, Relation)> {
        let fields = target.definition.fields()?;
        let sets_all =
            merge.matched.iter().chain(&merge.not_matched).any(|clause| clause.action == MergeAction::SetAll);
        let copied =
            fields.iter().enumerate().filter(|(_, field)| sets_all && self.position(source, &field.name).is_some());
        let copies = copied.map(|(position, field)| (source_column(position), Expr::column(&field.name)));
        let rows = rows.set_all(copies.chain([(IN_SOURCE.to_owned(), TRUE)]).collect());

        let test = |name| Expr::call(name, [Expr::column(IN_SOURCE)]);
        let mut clauses = self.clauses(&merge.matched, test("isnotnull"), &fields, source)?;
        clauses.extend(self.clauses(&merge.not_matched_by_source, test("isnull"), &fields, source)?);
        let acts_on_unmatched = !merge.not_matched_by_source.is_empty();
        let mut condition = merge.condition.clone();
        // A match that no clause acts on is as good as none, so it is not counted as a duplicate.
        let conditions: Option<Vec<Expr>> = merge.matched.iter().map(|clause| clause.condition.clone()).collect();
        let acts = conditions
            .and_then(|conditions| conditions.into_iter().reduce(|left, right| Expr::call("or", [left, right])));
        if let Some(acts) = acts.filter(|_| !acts_on_unmatched) {
            condition = both(condition, acts);
        }
        let allows_several_matches =
            matches!(merge.matched.as_slice(), [MergeClause { condition: None, action: MergeAction::Delete }]);
        let source =
            Some(Source { rows: rows.clone(), condition, acts_on_unmatched, allows_several_matches, matchable });
        Ok((
            Rewrite {
                table: &target.table,
                definition: &target.definition,
                qualifier: &target.qualifier,
                clauses,
                source,
            },
            rows,
        ))
    }

    /// `applies` says which rows the kind of clause is for.
    fn clauses(
        &self,
        written: &[MergeClause],
        applies: Expr,
        table: &[Field],
        source: &[Field],
    ) -> Result<Vec<Clause>> {
        let copy = |(position, field): (usize, &Field)| {
            if self.position(source, &field.name).is_none() {
                let error = Error::analysis(
                    "DELTA_MERGE_UNRESOLVED_EXPRESSION",
                    format!("The source has no column `{}` for `*` to copy.", field.name),
                );
                return Err(error.suggesting(&field.name, source.iter().map(|field| &field.name)));
            }
            Ok(Assignment { column: vec![field.name.clone()], value: Expr::column(source_column(position)) })
        };
        let clause = |MergeClause { condition, action }: &MergeClause| {
            let assignments = match action {
                MergeAction::Delete => None,
                MergeAction::SetAll => Some(table.iter().enumerate().map(copy).collect::<Result<_>>()?),
                MergeAction::Set(assignments) => Some(assignments.clone()),
            };
            Ok(Clause { condition: condition.iter().cloned().fold(applies.clone(), both), assignments })
        };
        written.iter().map(clause).collect()
    }

    /// Stores the source's rows, as each step of the merge must see the same ones.
    async fn freeze(&self, written: &Relation, source: &Resolved, write: &DirectWrite) -> Result<Relation> {
        let mut stored = source.clone();
        stored.fields.iter_mut().enumerate().for_each(|(position, field)| field.name = source_column(position));
        let planned = self.plan_write(&stored, Storage::plain(Format::Parquet.into(), &[])).await?;
        let files = self.run_write(&planned, write.scratch()).await?;
        let provider =
            std::sync::Arc::new(self.staged_table(&write.scratch().folder, &files, &declared(&stored.fields))?);
        let qualifier = match written {
            Relation::Alias { name, .. } => vec![name.clone()],
            Relation::Read(relation::Source::Table { name, .. }) => name.0.clone(),
            _ => Vec::new(),
        };
        Ok(self.read_table(Table::Data { provider, fields: declared(&source.fields), qualifier }))
    }
}
