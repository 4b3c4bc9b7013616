//! `GROUP BY`, with `ROLLUP`, `CUBE` and `GROUPING SETS` expanded.

use headrace_plan::relation::GroupBy;
use headrace_plan::{Expr, Result};
use sqlparser::tokenizer::Token;

use crate::MAX_GROUPING_SETS;
use crate::parser::Parser;

type Sets = Vec<Vec<Expr>>;

/// The keys met so far, each once, with its text.
type Keys<'a> = Vec<(&'a str, Expr)>;

fn exprs(keys: Keys) -> Vec<Expr> {
    keys.into_iter().map(|(_, key)| key).collect()
}

fn rollup(groups: &[Vec<Expr>]) -> Sets {
    (0..=groups.len()).rev().map(|count| groups[..count].concat()).collect()
}

impl<'a> Parser<'a> {
    pub fn group_by(&mut self) -> Result<GroupBy> {
        let is_alone = !matches!(self.peek(1), Token::Comma | Token::Period | Token::LParen);
        if is_alone && (self.eat("ALL") || self.is_duckdb() && self.eat_token(&Token::Mul)) {
            return Ok(GroupBy::All);
        }
        let mut keys = Vec::new();
        let mut has_sets = false;
        let factors = self.list(|parser| match parser.grouping_analytics(&mut keys)? {
            Some(sets) => {
                has_sets = true;
                Ok(sets)
            }
            None if parser.is_duckdb() => Ok(vec![parser.grouping_set(&mut keys)?]),
            None => Ok(vec![vec![parser.grouping_key(&mut keys)?]]),
        })?;
        let groups = || factors.iter().map(|factor| factor.concat()).collect::<Vec<_>>();
        let sets = if has_sets {
            factors.iter().try_fold(vec![Vec::new()], |sets, factor| self.product(&sets, factor))?
        } else if self.eat("WITH ROLLUP") {
            rollup(&groups())
        } else if self.eat("WITH CUBE") {
            self.cube(&groups())?
        } else if self.at("GROUPING SETS") {
            self.grouping_analytics(&mut keys)?.unwrap_or_default()
        } else if keys.is_empty() {
            vec![Vec::new()]
        } else {
            return Ok(GroupBy::Keys(exprs(keys)));
        };
        Ok(GroupBy::Sets { keys: exprs(keys), sets })
    }

    fn grouping_analytics(&mut self, keys: &mut Keys<'a>) -> Result<Option<Sets>> {
        let Some(form) = self.eat_any(&["ROLLUP (", "CUBE (", "GROUPING SETS ("]) else { return Ok(None) };
        let sets = if form == "GROUPING SETS (" {
            let elements = self.list(|parser| match parser.nested(|parser| parser.grouping_analytics(keys))? {
                Some(sets) => Ok(sets),
                None => Ok(vec![parser.grouping_set(keys)?]),
            })?;
            elements.concat()
        } else {
            let groups = self.list(|parser| parser.grouping_set(keys))?;
            self.check_set_count(groups.len())?;
            if form == "CUBE (" { self.cube(&groups)? } else { rollup(&groups) }
        };
        self.check_set_count(sets.len())?;
        self.close()?;
        Ok(Some(sets))
    }

    fn grouping_set(&mut self, keys: &mut Keys<'a>) -> Result<Vec<Expr>> {
        let next = self.past(0);
        let is_group = self.is_open(0) && !self.at_subquery() && (self.ends_item(next) || self.is_clause(next));
        if !is_group {
            return Ok(vec![self.grouping_key(keys)?]);
        }
        self.skip(1);
        self.list_until(&Token::RParen, |parser| parser.grouping_key(keys))
    }

    fn grouping_key(&mut self, keys: &mut Keys<'a>) -> Result<Expr> {
        let start = self.index();
        let key = self.expr()?;
        let text = self.text_since(start);
        if let Some((_, first)) = keys.iter().find(|(known, _)| *known == text) {
            return Ok(first.clone());
        }
        keys.push((text, key.clone()));
        Ok(key)
    }

    fn cube(&self, groups: &[Vec<Expr>]) -> Result<Sets> {
        groups.iter().try_fold(vec![Vec::new()], |sets, group| self.product(&sets, &[group.clone(), Vec::new()]))
    }

    fn product(&self, left: &[Vec<Expr>], right: &[Vec<Expr>]) -> Result<Sets> {
        self.check_set_count(left.len() * right.len())?;
        Ok(left.iter().flat_map(|first| right.iter().map(move |second| [first.as_slice(), second].concat())).collect())
    }

    fn check_set_count(&self, count: usize) -> Result<()> {
        if count > MAX_GROUPING_SETS {
            self.refuse(format!("more than {MAX_GROUPING_SETS} grouping sets"))
        } else {
            Ok(())
        }
    }
}
