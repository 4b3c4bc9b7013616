//! `delete`, `update` and `merge` of `delta.tables.DeltaTable`.

use headrace_plan::command::{Assignment, Merge, MergeAction, MergeClause};
use headrace_plan::quoting::name_parts;
use headrace_plan::{Command, Result};
use headrace_sql::parse_table_name;

use super::extension::{call, malformed, text};
use crate::translate::Translator;
use crate::wire::{self, Expression};

impl Translator<'_> {
    pub(super) fn delta_change(
        &mut self,
        verb: &str,
        arguments: &[Expression],
        source: &Option<Box<wire::Relation>>,
    ) -> Result<Command> {
        let [table, alias, condition, rest @ ..] = arguments else { return Err(malformed()) };
        let (table, condition) = (parse_table_name(text(table)?)?, self.expr(condition)?);
        let alias = Some(text(alias)?.to_owned()).filter(|alias| !alias.is_empty());
        Ok(match verb {
            "delete" => Command::Delete { table, alias, condition: Some(condition) },
            "update" => {
                Command::Update { table, alias, assignments: self.assignments(rest)?, condition: Some(condition) }
            }
            "merge" | "evolving_merge" => Command::Merge(Box::new(Merge {
                table,
                alias,
                source: self.input(source)?,
                condition,
                matched: self.clauses("matched", rest)?,
                not_matched: self.clauses("not_matched", rest)?,
                not_matched_by_source: self.clauses("not_matched_by_source", rest)?,
            })),
            _ => return Err(malformed()),
        })
    }

    /// Those of `clauses` that are for `case`. Each is an action, and perhaps a condition.
    fn clauses(&mut self, case: &str, clauses: &[Expression]) -> Result<Vec<MergeClause>> {
        let mut found = Vec::new();
        for clause in clauses {
            let (own_case, [action, condition @ ..]) = call(clause)? else { return Err(malformed()) };
            if own_case == case {
                let action = match call(action)? {
                    ("delete", []) => MergeAction::Delete,
                    ("set_all", []) => MergeAction::SetAll,
                    ("set_each", assignments) => MergeAction::Set(self.assignments(assignments)?),
                    _ => return Err(malformed()),
                };
                found.push(MergeClause { condition: self.exprs(condition)?.pop(), action });
            }
        }
        Ok(found)
    }

    fn assignments(&mut self, assignments: &[Expression]) -> Result<Vec<Assignment>> {
        let assignment = |assignment| {
            let ("set", [column, value]) = call(assignment)? else { return Err(malformed()) };
            Ok(Assignment { column: name_parts(text(column)?)?, value: self.expr(value)? })
        };
        assignments.iter().map(assignment).collect()
    }
}
