//! `mapInPandas`, `applyInPandas` and their like.

use datafusion::logical_expr::Expr;
use headrace_functions::errors::OrError;
use headrace_functions::json::variant::refuse_variant;
use headrace_functions::types::is_orderable;
use headrace_functions::{ARRIVAL, Typed, common_type, normalize_key};
use headrace_plan::python::{PythonMap, Shape};
use headrace_plan::{DataType, Error, Expr as Syntax, Relation, Result};
use headrace_udf::{Arrangement, Callee, PythonNode};

use super::input_order::with_order_columns;
use crate::build::{self, Plan, Values, column};
use crate::expr::Clause;
use crate::node::{Column, Node};
use crate::resolver::Resolver;

/// The rows that a function gets, its arguments with their names, and how the rows must arrive.
struct Feed {
    plan: Plan,
    arguments: Vec<(Option<String>, Expr)>,
    arrangement: Option<Arrangement<Expr>>,
}

impl Resolver<'_> {
    pub(super) fn python_map(&self, PythonMap { function, inputs }: &PythonMap) -> Result<Node> {
        let Feed { plan, arguments, arrangement } = match (function.shape, inputs.as_slice()) {
            (Shape::Map, [(input, keys)]) => self.partitions(input, keys)?,
            (Shape::GroupMap, [(input, keys)]) => self.groups(input, keys)?,
            (Shape::GroupMap, [left, right]) => self.cogroups([left, right])?,
            _ => return Err(Error::invalid(format!("`{}` is not a function of DataFrames.", function.name))),
        };
        refuse_variant(&function.returns)?;
        if !function.deterministic {
            self.note_random_value();
        }
        let (names, arguments) = arguments.into_iter().unzip();
        let (callee, id) = (Callee::new(function, names, "", self.semantics), self.new_id(&function.name));
        let plan = PythonNode::plan(plan, vec![(callee, arguments, id.clone())], arrangement).or_error()?;
        let (mut columns, mut values) = (Vec::new(), Values::new());
        for field in self.scope(&[]).fields(&Typed::new(column(&id), function.returns.clone(), true), &[])? {
            let column = self.new_column(field.name(), &field.value);
            values.push((column.id.clone(), field.value.expr));
            columns.push(column);
        }
        Ok(Node::new(build::project(plan.into(), values)?, columns))
    }

    /// Rows with equal `keys` share a partition. A sorted input without keys is one partition.
    fn partitions(&self, input: &Relation, keys: &[Syntax]) -> Result<Feed> {
        let mut node = self.relation(input)?;
        let keys = self.python_keys(&node, keys)?;
        let order = self.kept_order(&mut node)?;
        let is_arranged = !(keys.is_empty() && order.is_empty());
        self.feed(node, keys, is_arranged.then_some(order))
    }

    fn groups(&self, input: &Relation, keys: &[Syntax]) -> Result<Feed> {
        let mut node = self.relation(input)?;
        let keys = self.python_keys(&node, keys)?;
        let mut order = self.kept_order(&mut node)?;
        if order.is_empty() {
            order.push((self.arrival()?, true, true));
        }
        self.feed(node, keys, Some(order))
    }

    fn feed(&self, node: Node, keys: Vec<Typed>, order: Option<Vec<(Expr, bool, bool)>>) -> Result<Feed> {
        node.visible().try_for_each(|column| refuse_variant(&column.data_type))?;
        let arguments = node.visible().map(|column| (Some(column.name.clone()), column.expr())).collect();
        let mut keys: Vec<Expr> = keys.into_iter().map(|key| key.expr).collect();
        let plan = self.lift(node.plan, &mut keys)?;
        Ok(Feed { plan, arguments, arrangement: order.map(|order| Arrangement { keys, order }) })
    }

    /// One relation of both sides' rows. Each side is a nameless argument: a struct, which is NULL in the other's rows.
    fn cogroups(&self, sides: [&(Relation, Vec<Syntax>); 2]) -> Result<Feed> {
        let side = |(input, keys): &(Relation, Vec<Syntax>)| {
            let node = self.relation(input)?;
            let field = |column: &Column| [Typed::string(column.name.as_str()), column.value()];
            let row = self.semantics.call("named_struct", node.visible().flat_map(field).collect())?;
            refuse_variant(&row.data_type)?;
            Ok::<_, Error>((self.python_keys(&node, keys)?, row, node.plan))
        };
        let sides = [side(sides[0])?, side(sides[1])?];
        let [(left_keys, ..), (right_keys, ..)] = &sides;
        let common = |(left, right): (&Typed, &Typed)| common_type([&left.data_type, &right.data_type], self.semantics);
        let key_types: Option<Vec<_>> = left_keys.iter().zip(right_keys).map(common).collect();
        let key_types = key_types
            .filter(|_| left_keys.len() == right_keys.len())
            .ok_or_else(|| Error::invalid("The two sides of a cogroup need as many keys, of matching types."))?;
        let key_ids: Vec<_> = key_types.iter().map(|_| self.new_id("key")).collect();
        let (row_ids, arrival) = ([self.new_id("left"), self.new_id("right")], self.new_id("arrival"));
        let mut inputs = Vec::new();
        for (own, (keys, _, plan)) in sides.iter().enumerate() {
            let mut values = vec![(arrival.clone(), self.arrival()?)];
            for ((key, data_type), id) in keys.iter().zip(&key_types).zip(&key_ids) {
                values.push((id.clone(), self.semantics.cast(key.clone(), data_type)?.expr));
            }
            for (place, ((_, row, _), id)) in sides.iter().zip(&row_ids).enumerate() {
                let value = if place == own { row.clone() } else { Typed::null(row.data_type.clone()) };
                values.push((id.clone(), value.expr));
            }
            inputs.push(self.project(plan.clone(), values)?);
        }
        let keys = key_ids.iter().map(|id| column(id)).collect();
        Ok(Feed {
            plan: build::union(inputs)?,
            arguments: row_ids.iter().map(|id| (None, column(id))).collect(),
            arrangement: Some(Arrangement { keys, order: vec![(column(&arrival), true, true)] }),
        })
    }

    fn python_keys(&self, input: &Node, keys: &[Syntax]) -> Result<Vec<Typed>> {
        let key = |key: &Syntax| {
            let value = self.scope(&input.columns).value(key)?;
            Clause::Other("a grouping key").check(&value.expr)?;
            if !is_orderable(&value.data_type) {
                let message = format!("Rows cannot be grouped by values of type {}.", value.data_type);
                return Err(Error::analysis("GROUP_EXPRESSION_TYPE_IS_NOT_ORDERABLE", message));
            }
            normalize_key(value, self.semantics)
        };
        keys.iter().map(key).collect()
    }

    /// The order of a sorted input, whose keys are added to it as columns.
    fn kept_order(&self, input: &mut Node) -> Result<Vec<(Expr, bool, bool)>> {
        let (ids, order) = self.input_order(&input.plan)?;
        if !ids.is_empty() {
            input.plan = with_order_columns(&input.plan, &ids)?;
        }
        Ok(order.into_iter().map(|by| (by.key.expr, by.ascending, by.nulls_first)).collect())
    }

    /// Sorting by it last keeps a group's rows in the order that they came, as Spark's sort does.
    fn arrival(&self) -> Result<Expr> {
        Ok(ARRIVAL.call(Vec::new(), DataType::Long, self.semantics)?.expr)
    }
}
