//! Spark's pipe operators, each as the relation that it stands for.

use headrace_plan::expr::Star;
use headrace_plan::relation::{GroupBy, Select};
use headrace_plan::{Expr, Literal, Relation, Result};
use sqlparser::tokenizer::Token;

use crate::parser::Parser;

impl Parser<'_> {
    /// What follows `|>`.
    pub fn pipe(&mut self, input: Relation) -> Result<Relation> {
        let input = without_star_select(input);
        if self.at("SELECT") {
            self.select(Some(input))
        } else if self.eat("EXTEND") {
            Ok(input.select([vec![Expr::star()], self.list(Self::select_item)?].concat()))
        } else if self.eat("SET") {
            let assignments = self.list(|parser| {
                let name = parser.name()?;
                parser.expect_token(&Token::Eq)?;
                parser.chain()?;
                Ok((name, parser.expr()?))
            })?;
            // Each assignment sees those before it, and its column must exist.
            Ok(assignments.into_iter().fold(input, |input, (name, value)| {
                let existing = Relation::Rename {
                    input: Box::new(input),
                    names: vec![(name.clone(), name.clone())],
                    strict: true,
                };
                Relation::WithColumns { input: Box::new(existing), columns: vec![(name, value)] }
            }))
        } else if self.eat("DROP") {
            Ok(input.select(vec![Expr::Star(Star { except: self.list(Self::dotted_name)?, ..Star::default() })]))
        } else if self.eat("AS") {
            Ok(input.alias(self.name()?))
        } else if self.eat("WHERE") {
            Ok(input.filter(self.expr()?))
        } else if self.eat("AGGREGATE") {
            self.pipe_aggregate(input)
        } else if self.eat("TABLESAMPLE") {
            self.sample(input)
        } else if self.at_pivot() {
            self.pivot_clause(input)
        } else if self.at_join() {
            self.join(input)
        } else if self.at_set_operator() {
            self.set_operation(input, Self::query_term)
        } else if self.is_any(0, &["ORDER", "SORT", "CLUSTER", "DISTRIBUTE", "LIMIT", "OFFSET"]) {
            self.organization(input)
        } else {
            self.expected("a pipe operator, such as SELECT, WHERE or AGGREGATE")
        }
    }

    fn pipe_aggregate(&mut self, input: Relation) -> Result<Relation> {
        let aggregates = if self.at("GROUP BY") { Vec::new() } else { self.list(Self::select_item)? };
        let keys = self.after("GROUP BY", |parser| parser.measured(|parser| parser.list(Self::select_item)))?;
        let (named_keys, length) = keys.unwrap_or_default();
        self.repeat(length, 1)?;
        if named_keys.iter().any(|key| matches!(key, Expr::Literal(Literal::Int(_)))) {
            return self.refuse("column numbers in a pipe's `GROUP BY`");
        }
        let keys = named_keys.iter().map(|key| match key {
            Expr::Alias { expr, names: _ } => (**expr).clone(),
            key => key.clone(),
        });
        let group_by = (!named_keys.is_empty()).then(|| GroupBy::Keys(keys.collect()));
        Ok(Relation::Select(Box::new(Select { group_by, ..Select::new(input, [named_keys, aggregates].concat()) })))
    }
}

/// A bare `FROM t` keeps its tables' names for the operators after it.
fn without_star_select(relation: Relation) -> Relation {
    match relation {
        Relation::Select(mut select) => {
            let input = std::mem::replace(&mut select.input, Relation::OneRow);
            if *select == Select::new(Relation::OneRow, vec![Expr::star()]) {
                return input;
            }
            Relation::Select(Box::new(Select { input, ..*select }))
        }
        other => other,
    }
}
