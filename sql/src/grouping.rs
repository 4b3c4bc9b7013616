//! `GROUP BY`, with `ROLLUP`, `CUBE` and `GROUPING SETS` expanded.

use std::collections::HashMap;

use headrace_plan::relation::GroupBy;
use headrace_plan::{Expr, Result};
use sqlparser::tokenizer::Token;

use crate::MAX_GROUPING_SETS;
use crate::parser::Parser;

/// Each key is its place in [`Keys`].
type Sets = Vec<Vec<usize>>;

/// The keys met so far, each once, with its length.
#[derive(Default)]
struct Keys<'a> {
    exprs: Vec<Expr>,
    lengths: Vec<usize>,
    /// By text. A key with a `?` is like no other, so it also goes by where it starts.
    places: HashMap<(&'a str, Option<usize>), usize>,
}

fn key_count(sets: &[Vec<usize>]) -> usize {
    sets.iter().map(Vec::len).sum()
}

impl<'a> Parser<'a> {
    pub fn group_by(&mut self) -> Result<GroupBy> {
        let is_alone = !matches!(self.peek(1), Token::Comma | Token::Period | Token::LParen);
        if is_alone && (self.eat("ALL") || self.is_duckdb() && self.eat_token(&Token::Mul)) {
            return Ok(GroupBy::All);
        }
        let mut keys = Keys::default();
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
            self.rollup(&groups())?
        } else if self.eat("WITH CUBE") {
            self.cube(&groups())?
        } else if self.at("GROUPING SETS") {
            self.grouping_analytics(&mut keys)?.unwrap_or_default()
        } else if keys.exprs.is_empty() {
            vec![Vec::new()]
        } else {
            return Ok(GroupBy::Keys(keys.exprs));
        };
        self.repeat(sets.iter().flatten().map(|key| keys.lengths[*key]).sum(), 1)?;
        let sets = sets.iter().map(|set| set.iter().map(|key| keys.exprs[*key].clone()).collect()).collect();
        Ok(GroupBy::Sets { keys: keys.exprs, sets })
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
            if form == "CUBE (" { self.cube(&groups)? } else { self.rollup(&groups)? }
        };
        self.check_set_count(sets.len())?;
        self.close()?;
        Ok(Some(sets))
    }

    fn grouping_set(&mut self, keys: &mut Keys<'a>) -> Result<Vec<usize>> {
        let next = self.past(0);
        let is_group = self.is_open(0) && !self.at_subquery() && (self.ends_item(next) || self.is_clause(next));
        if !is_group {
            return Ok(vec![self.grouping_key(keys)?]);
        }
        self.skip(1);
        self.list_until(&Token::RParen, |parser| parser.grouping_key(keys))
    }

    fn grouping_key(&mut self, keys: &mut Keys<'a>) -> Result<usize> {
        let (start, markers) = (self.index(), self.markers_passed());
        let (key, length) = self.measured(Self::expr)?;
        let identity = (self.text_since(start), (self.markers_passed() > markers).then_some(start));
        Ok(*keys.places.entry(identity).or_insert_with(|| {
            keys.exprs.push(key);
            keys.lengths.push(length);
            keys.exprs.len() - 1
        }))
    }

    fn rollup(&mut self, groups: &[Vec<usize>]) -> Result<Sets> {
        self.check_set_count(groups.len())?;
        self.repeat(key_count(groups), groups.len() / 2)?;
        Ok((0..=groups.len()).rev().map(|count| groups[..count].concat()).collect())
    }

    fn cube(&mut self, groups: &[Vec<usize>]) -> Result<Sets> {
        groups.iter().try_fold(vec![Vec::new()], |sets, group| self.product(&sets, &[group.clone(), Vec::new()]))
    }

    fn product(&mut self, left: &[Vec<usize>], right: &[Vec<usize>]) -> Result<Sets> {
        self.check_set_count(left.len() * right.len())?;
        self.repeat(key_count(left) * right.len() + key_count(right) * left.len(), 1)?;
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
