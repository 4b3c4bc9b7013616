//! `UNION`, `INTERSECT` and `EXCEPT`.

use std::collections::HashMap;

use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use headrace_functions::comparison::comparison_type;
use headrace_functions::types::sql_name;
use headrace_functions::{Typed, common_type};
use headrace_plan::relation::SetOperator;
use headrace_plan::{DataType, Error, Result};

use crate::build::{self, Plan, not_distinct};
use crate::node::{Column, Node};
use crate::resolver::Resolver;

impl Resolver<'_> {
    pub(super) fn set_operation(
        &self,
        operator: SetOperator,
        all: bool,
        by_name: bool,
        left: Node,
        right: Node,
    ) -> Result<Node> {
        let word = match operator {
            SetOperator::Union => "UNION",
            SetOperator::Intersect => "INTERSECT",
            SetOperator::Except => "EXCEPT",
        };
        let (left, right) = if by_name { self.aligned_by_name(left, right)? } else { (left, right) };
        self.check_same_width(word, &left, &right)?;
        let left = self.exact(left)?;
        let columns = left.visible().zip(right.visible()).map(|(left, right)| self.common_column(word, left, right));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let left = self.converted(left, &columns)?;
        if operator != SetOperator::Union || !all {
            self.check_comparable(&left, word)?;
        }
        let kind = match operator {
            SetOperator::Intersect => JoinType::LeftSemi,
            SetOperator::Except => JoinType::LeftAnti,
            SetOperator::Union => {
                let mut inputs = match &*left.plan {
                    LogicalPlan::Union(earlier) => earlier.inputs.clone(),
                    _ => vec![left.plan],
                };
                inputs.push(self.converted(right, &columns)?.plan);
                let union = Node::new(build::union(inputs)?, columns);
                return if all { Ok(union) } else { self.distinct(union) };
            }
        };
        let copies: Vec<Column> = columns.iter().map(|column| self.new_column(&column.name, &column.value())).collect();
        let right = self.converted(right, &copies)?;
        let left = if all { left } else { self.distinct(left)? };
        let ((left_plan, left_keys), (right_plan, right_keys)) =
            (self.identified(&left, all)?, self.identified(&right, all)?);
        let conditions = left_keys.into_iter().zip(right_keys).map(|(left, right)| not_distinct(left, right)).collect();
        Ok(Node::new(build::join(left_plan, right_plan, kind, conditions)?, left.columns))
    }

    /// The keys on which rows match. With `numbered`, the nth copy of a row matches only an nth copy.
    fn identified(&self, node: &Node, numbered: bool) -> Result<(Plan, Vec<Expr>)> {
        let compared = node.columns.iter().filter(|column| column.data_type != DataType::Null);
        let mut keys = compared.map(|column| self.matching_key(column.value())).collect::<Result<Vec<_>>>()?;
        if numbered {
            keys.push(build::row_number(keys.clone(), Vec::new()));
        }
        Ok((self.lift(node.plan.clone(), &mut keys)?, keys))
    }

    pub(super) fn check_same_width(&self, word: &str, left: &Node, right: &Node) -> Result<()> {
        let (left, right) = (left.visible().count(), right.visible().count());
        if left == right {
            return Ok(());
        }
        let message =
            format!("The inputs of {word} must have the same number of columns, but have {left} and {right}.");
        Err(Error::analysis("NUM_COLUMNS_MISMATCH", message))
    }

    fn common_column(&self, word: &str, left: &Column, right: &Column) -> Result<Column> {
        // Structs that differ only in their fields' names meet by position.
        let by_position =
            || comparison_type(&left.data_type, &right.data_type, false, self.semantics).filter(DataType::is_nested);
        let Some(data_type) = common_type([&left.data_type, &right.data_type], self.semantics).or_else(by_position)
        else {
            let (name, left, right) = (&left.name, sql_name(&left.data_type), sql_name(&right.data_type));
            let message =
                format!("The column `{name}` of {word} is {left} in one input and {right} in the other. Cast one.");
            return Err(Error::analysis("INCOMPATIBLE_COLUMN_TYPE", message));
        };
        let id = if data_type == left.data_type { left.id.clone() } else { self.new_id(&left.name) };
        let is_parsed =
            [left, right].iter().any(|side| side.data_type == DataType::String && data_type != DataType::String);
        Ok(Column { id, data_type, nullable: left.nullable || right.nullable || is_parsed, ..left.clone() })
    }

    /// The node's rows in exactly `columns`, by position.
    pub fn converted(&self, node: Node, columns: &[Column]) -> Result<Node> {
        let value = |(from, to): (&Column, &Column)| {
            Ok((to.id.clone(), self.semantics.cast(from.value(), &to.data_type)?.expr))
        };
        let values = node.visible().zip(columns).map(value).collect::<Result<_>>()?;
        Ok(Node::new(build::project(node.plan, values)?, columns.to_vec()))
    }

    /// Both inputs with the columns of either, in one order. A column that one lacks is NULL in it.
    fn aligned_by_name(&self, left: Node, right: Node) -> Result<(Node, Node)> {
        let mut names: Vec<String> = left.visible().map(|column| column.name.clone()).collect();
        let is_new = |column: &&Column| !left.visible().any(|known| self.same_name(&known.name, &column.name));
        names.extend(right.visible().filter(is_new).map(|column| column.name.clone()));
        Ok((self.with_names(left, &names)?, self.with_names(right, &names)?))
    }

    fn with_names(&self, node: Node, names: &[String]) -> Result<Node> {
        if let Some(name) = self.first_repeated(node.visible().map(|column| &column.name)) {
            let message = format!("Columns cannot be matched by name, since an input has two named `{name}`.");
            return Err(Error::analysis("COLUMN_ALREADY_EXISTS", message));
        }
        let own: HashMap<String, &Column> =
            node.visible().map(|column| (self.name_key(&column.name), column)).collect();
        let (null, mut missing) = (Typed::null(DataType::Null), Vec::new());
        let column = |name: &String| match own.get(&self.name_key(name)) {
            Some(column) => (*column).clone(),
            None => {
                let column = self.new_column(name, &null);
                missing.push((column.id.clone(), null.expr.clone()));
                column
            }
        };
        let columns = names.iter().map(column).collect();
        Ok(Node::new(build::extend(node.plan, missing)?, columns))
    }
}
