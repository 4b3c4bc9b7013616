//! `PIVOT`.

use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::Expr;
use headrace_functions::Typed;
use headrace_functions::types::{is_orderable, sql_name};
use headrace_plan::expr::SortKey;
use headrace_plan::relation::{ExprGroup, Pivot};
use headrace_plan::settings::PIVOT_MAX_VALUES;
use headrace_plan::{DataType, Error, Expr as Syntax, Result};

use super::select_list::Item;
use crate::build::{self, Values};
use crate::expr::{Bound, Clause};
use crate::node::{Column, Node};
use crate::resolver::Resolver;
use crate::rewrite::{has_aggregate, replace, uses};

/// The values of the keys that make one column for each aggregate.
struct Cell {
    values: Vec<Typed>,
    name: String,
}

impl Resolver<'_> {
    pub(super) fn pivot(&self, Pivot { input, group_by, keys, values, aggregates }: &Pivot) -> Result<Node> {
        let mut input = self.relation(input)?;
        let scope = self.scope(&input.columns);
        let mut keys = keys.iter().map(|key| scope.value(key)).collect::<Result<Vec<_>>>()?;
        let mut measures = aggregates.iter().map(|aggregate| scope.named(aggregate)).collect::<Result<Vec<_>>>()?;
        check_pivot(&keys, &measures)?;
        let mut groups: Vec<Item> = Vec::new();
        match group_by {
            Some(list) => groups = self.select_list(scope, list)?.items,
            None => {
                let pivoted = || keys.iter().chain(measures.iter().map(|measure| &measure.value));
                let is_unused = |column: &&Column| !pivoted().any(|value| uses(&value.expr, |id| *id == column.id));
                groups.extend(input.visible().filter(is_unused).cloned().map(Item::passing));
            }
        }
        let cells = match values {
            Some(values) => values.iter().map(|group| self.given_cell(group, &keys)).collect::<Result<_>>()?,
            None => self.found_cells(&input, &keys)?,
        };

        // Spark first aggregates for each value of the keys if it can, so that a cell without rows is NULL.
        let is_simple =
            |measure: &Bound| measure.value.data_type.is_numeric() || measure.value.data_type == DataType::Boolean;
        if !self.is_duckdb() && !measures.iter().all(is_simple) {
            for (measure, mut syntax) in measures.iter_mut().zip(aggregates.iter().cloned()) {
                skip_nulls(&mut syntax);
                measure.value = scope.value(&syntax)?;
            }
        } else if !self.is_duckdb() {
            let mut grouped: Vec<Typed> = group_values(&groups).chain(keys.iter().cloned()).collect();
            let by = grouped.clone();
            grouped.extend(measures.iter().map(|measure| measure.value.clone()));
            let plan = self.group(&input, by, grouped.iter_mut().map(|value| &mut value.expr))?;
            let columns: Vec<Column> = grouped.iter().map(|value| self.new_column("pivoted", value)).collect();
            let values = columns.iter().zip(grouped).map(|(column, value)| (column.id.clone(), value.expr)).collect();
            let mut rest = columns.iter().map(Column::expr);
            groups.iter_mut().zip(&mut rest).for_each(|(group, expr)| group.expr = expr);
            keys.iter_mut().zip(&mut rest).for_each(|(key, expr)| key.expr = expr);
            measures
                .iter_mut()
                .zip(rest)
                .for_each(|(measure, expr)| measure.value.expr = first_value(expr, Vec::new()));
            input = Node::new(self.project(plan, values)?, columns);
        }

        let mut columns: Vec<Column> = groups.iter().map(|group| group.column.clone()).collect();
        let mut values: Values = groups.iter().map(|group| (group.column.id.clone(), group.expr.clone())).collect();
        for cell in &cells {
            let is_in_cell = self.is_in_cell(&keys, cell)?;
            for measure in &measures {
                let is_suffixed = measures.len() > 1 || (self.is_duckdb() && measure.label.is_some());
                let name = if is_suffixed { format!("{}_{}", cell.name, measure.name()) } else { cell.name.clone() };
                let column = Column { nullable: true, ..self.new_column(&name, &measure.value) };
                values.push((column.id.clone(), only_where(measure.value.expr.clone(), &is_in_cell)?));
                columns.push(column);
            }
        }
        let plan = self.group(&input, group_values(&groups).collect(), values.iter_mut().map(|(_, expr)| expr))?;
        Ok(Node::new(self.project(plan, values)?, columns))
    }

    fn is_in_cell(&self, keys: &[Typed], cell: &Cell) -> Result<Expr> {
        let is_same =
            |(key, value): (&Typed, &Typed)| Ok(self.semantics.call("<=>", vec![key.clone(), value.clone()])?.expr);
        let tests = keys.iter().zip(&cell.values).map(is_same).collect::<Result<Vec<_>>>()?;
        tests.into_iter().reduce(Expr::and).ok_or_else(|| Error::invalid("A pivot needs a column to pivot on."))
    }

    fn given_cell(&self, ExprGroup { exprs, alias }: &ExprGroup, keys: &[Typed]) -> Result<Cell> {
        let mismatch = |message: String| Error::analysis("PIVOT_VALUE_DATA_TYPE_MISMATCH", message);
        if exprs.len() != keys.len() {
            return Err(mismatch(format!(
                "The pivot is on {} columns, but a value in its list has {}.",
                keys.len(),
                exprs.len()
            )));
        }
        let (mut given, mut values) = (Vec::new(), Vec::new());
        for (syntax, key) in exprs.iter().zip(keys) {
            let value = match syntax {
                // DuckDB reads a bare word as text.
                Syntax::Column { parts, .. } if self.is_duckdb() => Some(Typed::string(parts.join("."))),
                _ => self.scope(&[]).value(syntax).ok().filter(Typed::is_foldable),
            };
            let value = value.ok_or_else(|| {
                Error::analysis("NON_LITERAL_PIVOT_VALUES", "The values of a pivot must be constants.")
            })?;
            let (from, to) = (sql_name(&value.data_type), sql_name(&key.data_type));
            let cast = self.semantics.cast(value.clone(), &key.data_type);
            values.push(cast.map_err(|_| {
                mismatch(format!("A pivot on a column of type {to} cannot have a value of type {from}."))
            })?);
            given.push(value);
        }
        Ok(Cell { values, name: alias.clone().map_or_else(|| self.cell_name(&given), Ok)? })
    }

    /// Runs a query for the values, of all the keys together for Spark, and of each one for DuckDB.
    fn found_cells(&self, input: &Node, keys: &[Typed]) -> Result<Vec<Cell>> {
        let most = self.semantics.settings.number(&PIVOT_MAX_VALUES).map_or(0, |most| most.max(0) as usize);
        let mut combinations: Vec<Vec<Typed>> = vec![Vec::new()];
        for keys in keys.chunks(if self.is_duckdb() { 1 } else { keys.len().max(1) }) {
            let found = self.distinct_values(input, keys, most.saturating_add(1))?;
            if combinations.len().saturating_mul(found.len()) > most {
                let advice = format!("List the ones you want, or raise `{}`.", PIVOT_MAX_VALUES.name);
                return Err(Error::invalid(format!("The pivot has more than {most} distinct values. {advice}")));
            }
            combinations = combinations
                .iter()
                .flat_map(|start| found.iter().map(move |end| [start.as_slice(), end].concat()))
                .collect();
        }
        combinations.into_iter().map(|values| Ok(Cell { name: self.cell_name(&values)?, values })).collect()
    }

    fn distinct_values(&self, input: &Node, keys: &[Typed], most: usize) -> Result<Vec<Vec<Typed>>> {
        let columns: Vec<Column> = keys.iter().map(|key| self.new_column("key", key)).collect();
        let values = columns.iter().zip(keys).map(|(column, key)| (column.id.clone(), key.expr.clone())).collect();
        let mut node = self.distinct(Node::new(self.project(input.plan.clone(), values)?, columns))?;
        if self.is_duckdb() {
            node.plan = build::filter(node.plan, node.columns.iter().map(|column| column.expr().is_not_null()))?;
        }
        let ascending = SortKey { expr: Syntax::star(), ascending: true, nulls_first: None };
        let order =
            node.columns.iter().map(|column| self.ordering(column.value(), &ascending)).collect::<Result<Vec<_>>>()?;
        let rows = self.first_rows(self.sorted(node, &order)?.plan, most)?;
        let typed = |row: Vec<_>| {
            row.into_iter().zip(keys).map(|(value, key)| Typed::scalar(value, key.data_type.clone())).collect()
        };
        Ok(rows.into_iter().map(typed).collect())
    }

    fn cell_name(&self, values: &[Typed]) -> Result<String> {
        let null = if self.is_duckdb() { "NULL" } else { "null" };
        let text = |value: &Typed| {
            Ok(self.semantics.cast(value.clone(), &DataType::String)?.constant_string().unwrap_or(null.to_owned()))
        };
        let texts = values.iter().map(text).collect::<Result<Vec<_>>>()?;
        Ok(if self.is_duckdb() || texts.len() == 1 { texts.join("_") } else { format!("{{{}}}", texts.join(", ")) })
    }
}

/// Where Spark aggregates only once, it makes the other cells' values NULL, and has `first` and `last` skip NULLs.
fn skip_nulls(measure: &mut Syntax) {
    match measure {
        Syntax::Call(call) if matches!(call.name.as_str(), "first" | "first_value" | "last" | "last_value") => {
            call.args.truncate(1);
            call.ignore_nulls = Some(true);
        }
        Syntax::Call(call) => call.args.iter_mut().for_each(skip_nulls),
        Syntax::Alias { expr, .. } | Syntax::Cast { expr, .. } => skip_nulls(expr),
        Syntax::Field { base, .. } | Syntax::Subscript { base, .. } => skip_nulls(base),
        Syntax::Case { operand, branches, otherwise } => {
            operand.as_deref_mut().into_iter().chain(otherwise.as_deref_mut()).for_each(skip_nulls);
            branches.iter_mut().flat_map(|(condition, result)| [condition, result]).for_each(skip_nulls);
        }
        _ => {}
    }
}

fn group_values(groups: &[Item]) -> impl Iterator<Item = Typed> {
    groups.iter().map(|group| Typed { expr: group.expr.clone(), ..group.column.value() })
}

fn check_pivot(keys: &[Typed], measures: &[Bound]) -> Result<()> {
    for key in keys {
        Clause::Other("the column of a pivot").check(&key.expr)?;
        if !is_orderable(&key.data_type) {
            let message = format!("A pivot cannot compare values of type {}.", sql_name(&key.data_type));
            return Err(Error::analysis("INCOMPARABLE_PIVOT_COLUMN", message));
        }
    }
    match measures.iter().find(|measure| !has_aggregate(&measure.value.expr)) {
        Some(plain) => Err(Error::invalid(format!("A pivot takes aggregates, and `{}` is not one.", plain.text))),
        None => Ok(()),
    }
}

/// Has each aggregate in `expr` see only the rows that meet `condition`.
fn only_where(expr: Expr, condition: &Expr) -> Result<Expr> {
    replace(expr, |node| {
        let Expr::AggregateFunction(call) = node else { return Ok(None) };
        let mut call = call.clone();
        let own = call.params.filter.take();
        call.params.filter = Some(Box::new(own.map_or_else(|| condition.clone(), |own| own.and(condition.clone()))));
        Ok(Some(Expr::AggregateFunction(call)))
    })
}
